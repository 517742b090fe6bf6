//! Building the engine's parts, in the order in which they need each other.

use std::collections::BTreeMap;
use std::time::Instant;

use orchestrator_config::seed;
use orchestrator_plugin::boundary::LIBTORCH;
use orchestrator_protocol::message::{Job, ParameterPlan, Plan};
use orchestrator_protocol::status::{Activity, Cell};
use orchestrator_store::checkpoint::{EMA_FILE, MODEL_FILE, Manifest, OPTIMIZER_FILE, Origin};
use orchestrator_store::progress::Progress;
use orchestrator_store::rows::RowLog;
use orchestrator_vocabulary::{EventKind, Goal, Phase, RunContext};
use tch::Tensor;

use super::order::{SAMPLING_FILE, Sampler};
use super::{Course, Engine};
use crate::data::Feed;
use crate::gpus;
use crate::measure::Measurer;
use crate::optimize::Optimizers;
use crate::plugins::{Recorder, Subscribers};
use crate::process::Worker;
use crate::reduce::Group;
use crate::state::{Collector, Committed, Held, Snapshotter, Weights};
use crate::stop::{Result, Stop};

impl Engine {
    pub fn assemble(worker: &'static Worker) -> Result<Self> {
        let experiment = &worker.experiment;
        let phases = Phase::ALL.iter().filter(|phase| experiment.has_split(**phase));
        let (splits, checkpoint): (Vec<_>, _) = match &worker.assignment.job {
            Job::Evaluate { split, checkpoint } | Job::Predict { split, checkpoint, .. } => {
                (vec![split.clone()], checkpoint.as_deref())
            }
            Job::Train { resume, .. } => (
                phases.map(Phase::to_string).collect(),
                resume.as_ref().map(|resume| &*resume.checkpoint),
            ),
            _ => (experiment.data.keys().cloned().collect(), None),
        };
        let is_prediction = matches!(worker.assignment.job, Job::Predict { .. });
        let is_evaluation = is_prediction || matches!(worker.assignment.job, Job::Evaluate { .. });
        let manifest = checkpoint.map(Manifest::read).transpose().map_err(Stop::error)?;
        orchestrator_loader::check_libtorch(LIBTORCH)?;
        gpus::start(worker)?;
        let group = Group::join(worker)?;
        worker.slot().set(Cell::Activity, Activity::Working as u64);

        let mut run_context = RunContext {
            rank: worker.rank,
            world_size: worker.world_size,
            gpus: worker.assignment.placement.gpus.iter().map(|gpu| *gpu as usize).collect(),
            seed: experiment.seed,
            run_dir: worker.run_dir().path().to_owned(),
            base_dir: experiment.base_dir.clone(),
            objective: experiment.objective.metric.clone(),
            stages: experiment.training.stage_names(),
            learning_rates: experiment
                .optimizers
                .iter()
                .map(|(name, each)| (name.clone(), each.rule.lr()))
                .collect(),
            ..RunContext::default()
        };
        tch::manual_seed(seed::derive(experiment.seed, "data", &[]) as i64);
        let origin = manifest.as_ref().map(|manifest| &manifest.origin);
        let feed = Feed::open(worker, &splits, origin, &run_context)?;
        let course = Course::new(
            &experiment.training,
            if is_evaluation { 0 } else { feed.len("train") },
            experiment.has_split(Phase::Valid),
        )?;
        run_context.data = feed.description.clone();
        (run_context.total_steps, run_context.steps_per_epoch) =
            (course.length.total_steps, course.length.steps_per_epoch);

        tch::manual_seed(seed::derive(experiment.seed, "model", &[]) as i64);
        let mut collector = Collector::default();
        let subscribers = Subscribers::build(worker, &run_context, &mut collector)?;
        let (subscribers, weights) =
            (worker.subscribers.get_or_init(|| subscribers), collector.into_weights());
        compare_demands(&group.exchange(subscribers.demands())?)?;
        let mut measurer = Measurer::new(
            experiment,
            feed.description.clone(),
            feed.fitted.as_ref().and_then(|fitted| fitted.target_scale()),
        );
        for (phase, fields) in
            subscribers.all().flat_map(|subscriber| &subscriber.declaration.gather)
        {
            measurer.gather.entry(*phase).or_default().extend(fields.iter().cloned());
        }
        measurer.ignored_labels = feed.ignored_labels();
        measurer.renumber_ignored(&feed.ignored_classes);
        if is_prediction {
            measurer.keep_outputs();
        }
        let plan = Plan {
            goal: Goal::Min,
            splits: feed.lengths(),
            fingerprints: feed.fingerprints(),
            digests: worker.assignment.digests.clone(),
            held_out: if worker.rank == 0 { feed.held_out.clone() } else { BTreeMap::new() },
            parameters: Vec::new(),
            losses: Vec::new(),
            background: subscribers.background.clone(),
            notes: feed.notes.clone(),
            run_context,
        };
        let mut engine = Self {
            plan,
            worker,
            experiment,
            subscribers,
            group,
            feed,
            course,
            weights,
            measurer,
            optimizers: Optimizers::default(),
            recorder: Recorder::new(worker),
            snapshotter: Snapshotter::new(worker),
            goals: BTreeMap::new(),
            watched: Vec::new(),
            progress: Progress::default(),
            rows: RowLog::new(worker.run_dir().path()),
            sampler: Sampler::default(),
            ahead: None,
            is_sealed: is_evaluation,
            started: Instant::now(),
            last_save: Instant::now(),
        };

        let loading =
            |load: &mut dyn FnMut() -> Result<()>| worker.slot().during(Activity::Loading, load);
        loading(&mut || engine.start_weights(checkpoint.is_none()))?;
        if !is_evaluation {
            engine.start_sampler(
                manifest.as_ref().is_some_and(|saved| saved.has_file(SAMPLING_FILE)),
            )?;
            engine.optimizers =
                Optimizers::new(worker, &engine.weights, course.length, &engine.plan.run_context)?;
        }
        if let Some((folder, manifest)) = checkpoint.zip(manifest) {
            loading(&mut || engine.restore(folder, &manifest))?;
        }
        engine.weights.keep_buffers();
        engine.try_out(&splits)?;
        engine.plan.parameters =
            engine.weights.parameters.iter().map(|parameter| engine.describe(parameter)).collect();
        engine.fill_vault()?;
        Ok(engine)
    }

    fn describe(&self, (name, parameter): &(String, Tensor)) -> ParameterPlan {
        ParameterPlan {
            name: name.clone(),
            shape: parameter.size(),
            optimizers: self.optimizers.owners(name),
        }
    }

    fn fill_vault(&mut self) -> Result<()> {
        let Weights { parameters, buffers, aliases, committed_buffers, averaged, .. } =
            &self.weights;
        let is_fragile = self.optimizers.can_fail_midway();
        // Between steps, a model's hook may change its parameters and then fail.
        let in_step = [EventKind::BatchStart, EventKind::BatchEnd, EventKind::GradientsReady];
        let mut subscriptions =
            self.subscribers.model().iter().flat_map(|model| &model.declaration.subscriptions);
        let is_hooked = subscriptions.any(|subscription| !in_step.contains(&subscription.event));
        let with_buffers = |parameters: &[(String, Tensor)], as_copy| {
            let buffers = buffers
                .iter()
                .zip(committed_buffers)
                .map(|(buffer, copy)| Held::with_copy(buffer, copy));
            parameters
                .iter()
                .map(|parameter| Held::new(parameter, as_copy))
                .chain(buffers)
                .collect()
        };
        let mut files = BTreeMap::from([
            (MODEL_FILE, with_buffers(parameters, is_fragile || is_hooked)),
            (
                OPTIMIZER_FILE,
                self.optimizers.state().map(|state| Held::new(state, is_fragile)).collect(),
            ),
        ]);
        if !averaged.is_empty() {
            files.insert(EMA_FILE, with_buffers(averaged, false));
        }
        if let Some(weights) = &self.sampler.weights {
            files.insert(SAMPLING_FILE, vec![Held::new(weights, false)]);
        }
        let origin = Origin {
            experiment: self.worker.assignment.experiment.clone(),
            world_size: self.worker.world_size,
            threads: self.worker.assignment.threads,
            fingerprints: self.feed.fingerprints(),
            digests: self.worker.assignment.digests.clone(),
            data: self.feed.description.clone(),
            fitted: serde_json::to_value(&self.feed.fitted)?,
        };
        self.worker.vault.fill(Committed {
            progress: self.progress.clone(),
            origin,
            rows: self.rows.clone(),
            files,
            aliases: aliases.clone(),
        });
        self.worker.slot().set(Cell::Commit, self.progress.commit);
        self.post(None, self.progress.position.step);
        self.snapshotter.start(self.progress.commit);
        Ok(())
    }
}

/// Ranks that differ in these would enter different collectives.
fn compare_demands(ranks: &[BTreeMap<String, Vec<String>>]) -> Result<()> {
    for (rank, other) in (1..ranks.len()).flat_map(|rank| [(0, rank), (rank, 0)]) {
        for (key, demands) in &ranks[rank] {
            let is_shared = |demand| ranks[other].get(key).is_some_and(|all| all.contains(demand));
            if let Some(demand) = demands.iter().find(|demand| !is_shared(demand)) {
                let message = format!(
                    "it {demand} on rank {rank}, and not on rank {other}; declare the same on \
                     every rank, and ask `is_leader()` in the event"
                );
                return Err(Stop::invalid(key, message));
            }
        }
    }
    Ok(())
}
