//! Building the loop from its parts, in the order in which they need each other, and refusing what
//! doesn't fit.

mod class_weights;
mod classes;
mod dry_run;
mod goals;
mod restore;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::seed;
use orchestrator_protocol::message::{Assignment, Job, ParameterPlan, Plan};
use orchestrator_protocol::status::Activity;
use orchestrator_store::checkpoint::{FROZEN_FILE, MODEL_FILE, Manifest, Origin, Snapshots};
use orchestrator_store::progress::Progress;
use orchestrator_store::result::StopReason;
use orchestrator_vocabulary::{EventKind, Goal, Phase, RunContext};
use tch::Device;

use super::clock::Clock;
use super::plan::LoopPlan;
use super::{Footprint, Trainer};
use crate::input::{Input, Sampler};
use crate::measure::Measurer;
use crate::optimize::Optimizers;
use crate::parts::{Gpus, GradientSync, Parts, Recorder, Reporter, Result, Shards, Stop};
use crate::plugins::{Plugins, Subscribers, load_states};
use crate::state::{
    CommittedState, FrozenWatch, LazyStates, RunFolder, SAMPLING_FILE, Saver, Schedules,
    Snapshotter, State, Tracked,
};
use dry_run::DryRun;
use restore::Restore;

/// All that the loop is handed.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub experiment: &'a Experiment,
    pub assignment: &'a Assignment,
    pub parts: &'a dyn Parts,
    pub sync: &'a dyn GradientSync,
    pub reporter: &'a dyn Reporter,
    pub folder: &'a RunFolder,
    /// `None` on ranks that take no snapshots.
    pub snapshots: Option<&'a Snapshots>,
    pub saver: &'a Saver,
    /// The loop fills these two, for whoever must save and shut down after a failure.
    pub committed: &'a CommittedState,
    pub subscribers: &'a OnceLock<Subscribers>,
}

impl<'a> Setup<'a> {
    /// Gives a loop whose first state is committed, and what it has found.
    pub fn start(self) -> Result<(Trainer<'a>, Plan)> {
        let Self { experiment, assignment, parts, sync, reporter, .. } = self;
        let (splits, checkpoint): (Vec<_>, _) = match &assignment.job {
            Job::Evaluate { split, checkpoint } | Job::Predict { split, checkpoint, .. } => {
                (vec![split.clone()], checkpoint.as_deref())
            }
            Job::Train { resume, .. } | Job::Replay { resume, .. } => {
                let phases = Phase::ALL.iter().filter(|phase| experiment.has_split(**phase));
                (
                    phases.map(Phase::to_string).collect(),
                    resume.as_ref().map(|from| &*from.checkpoint),
                )
            }
            _ => (experiment.data.keys().cloned().collect(), None),
        };
        let manifest = checkpoint.map(Manifest::read).transpose().map_err(Stop::error)?;
        let mut trainer = if let Job::Replay { origin, .. } = &assignment.job {
            restore::check_code(origin, assignment)?;
            let trainer = self.construct(&splits, Some(origin))?;
            restore::check_training_data(origin, &trainer.input.data).map(|()| trainer)?
        } else {
            self.construct(&splits, manifest.as_ref().map(|saved| &saved.origin))?
        };
        let Trainer { plan, state, input, plugins, measurer, optimizers, .. } = &mut trainer;
        let (status, subscribers) = (reporter.status(), plugins.subscribers);

        let is_fresh = checkpoint.is_none();
        status.during(Activity::Loading, || restore::first_state(state, plugins, is_fresh))?;
        if let Some(train) = input.data.splits.get("train").filter(|_| !state.is_sealed) {
            let is_weighted = measurer.gather.contains_key(&Phase::Train)
                || manifest.as_ref().is_some_and(|saved| saved.has_file(SAMPLING_FILE));
            input.sampler = Sampler::new(&**train, is_weighted, experiment, sync, reporter)?;
            *optimizers = Optimizers::new(experiment, parts, &state.weights, &subscribers.context)?;
            state.schedules =
                Schedules::new(experiment, optimizers.names(), plan.length, reporter)?;
            state.lazy = LazyStates::new(optimizers.lazy_states());
        }
        if let Some((folder, manifest)) = checkpoint.zip(manifest.as_ref()) {
            let restore =
                Restore { folder, manifest, experiment, job: &assignment.job, input, plan, sync };
            status
                .during(Activity::Loading, || restore.into_state(state, optimizers, subscribers))?;
        }
        state.weights.keep_buffers();

        state.save_lazy_states()?;
        let frozen = FrozenWatch::new(&state.weights);
        let dry_run = DryRun::new(&splits, input, plugins, state, optimizers, measurer)?;
        let changes_frozen = frozen.has_changed(None);
        // A model that changes its frozen parameters must not get an extra turn with each resume.
        if let Some(folder) = checkpoint.filter(|_| !state.is_sealed && changes_frozen) {
            restore::load_model(folder, &state.weights)?;
        }
        dry_run.settle(measurer, &input.data);
        classes::check(&dry_run.passes, measurer, &input.data, state.reporter)?;
        class_weights::resolve(&dry_run.passes, measurer, &input.data)?;
        let produced = dry_run.measure(measurer, sync)?;
        load_states(state, subscribers.of_losses())?;
        dry_run.check(measurer, subscribers, &produced)?;
        plugins.goals = goals::find(experiment, subscribers, &produced.losses);
        if !state.is_sealed {
            goals::check_followed(plugins, &state.schedules, &produced.metrics)?;
        }
        trainer.footprint = dry_run.footprint;
        let before = manifest.as_ref();
        let plan = self.first_commit(&mut trainer, produced.losses, changes_frozen, before)?;
        Ok((trainer, plan))
    }

    /// The data, and then the model and the handlers, which may size themselves by it.
    fn construct(self, splits: &[String], origin: Option<&Origin>) -> Result<Trainer<'a>> {
        let Self { experiment, assignment, parts, sync, reporter, folder, committed, .. } = self;
        let (job, gpus) = (&assignment.job, &assignment.placement.gpus);
        let is_sealed = matches!(job, Job::Evaluate { .. } | Job::Predict { .. });
        let rates = experiment.optimizers.iter().map(|(name, each)| (name.clone(), each.rule.lr()));
        let mut context = RunContext {
            rank: sync.rank(),
            world_size: sync.world_size(),
            gpus: gpus.iter().map(|gpu| *gpu as usize).collect(),
            seed: experiment.seed,
            run_dir: folder.now().path().to_owned(),
            base_dir: experiment.base_dir.clone(),
            objective: experiment.objective.metric.clone(),
            stages: experiment.training.stage_names(),
            learning_rates: rates.collect(),
            ..RunContext::default()
        };
        tch::manual_seed(seed::derive(experiment.seed, "data", &[]) as i64);
        let data = class_weights::with_counts(self, splits, origin, &context)?;
        let samples = if is_sealed { 0 } else { data.samples("train") };
        let plan =
            LoopPlan::new(&experiment.training, samples, experiment.has_split(Phase::Valid))?;
        context.data = data.description.clone();
        (context.total_steps, context.steps_per_epoch) =
            (plan.length.total_steps, plan.length.steps_per_epoch);

        tch::manual_seed(seed::derive(experiment.seed, "model", &[]) as i64);
        let (subscribers, weights) = Subscribers::build(experiment, parts, &context)?;
        let subscribers = self.subscribers.get_or_init(|| subscribers);
        subscribers.compare_across_ranks(sync)?;
        let mut measurer = Measurer::new(experiment, &data, Gpus::new(gpus));
        for (name, _) in experiment.losses.iter().filter(|(_, loss)| loss.python.is_some()) {
            measurer.user_losses.insert(name.clone(), parts.loss(&format!("losses.{name}"))?);
        }
        for (phase, fields) in subscribers.all().flat_map(|each| &each.declaration.gather) {
            measurer.gather.entry(*phase).or_default().extend(fields.iter().cloned());
        }
        if matches!(job, Job::Predict { .. }) {
            measurer.keep_outputs();
        }
        let state = State {
            progress: Progress::default(),
            rows: folder.new_rows(),
            weights,
            schedules: Schedules::default(),
            frozen: FrozenWatch::default(),
            lazy: LazyStates::default(),
            replacements: None,
            snapshotter: Snapshotter::new(committed, self.snapshots, reporter),
            saver: self.saver,
            is_sealed,
            committed,
            folder,
            reporter,
        };
        let plugins = Plugins {
            goals: BTreeMap::new(),
            watched: Vec::new(),
            shards: Shards::new(experiment.training.shards, sync.rank(), sync.world_size()),
            recorder: Recorder::new(experiment, reporter),
            device: context.gpus.first().map_or(Device::Cpu, |gpu| Device::Cuda(*gpu)),
            subscribers,
            experiment,
            sync,
        };
        let input = Input::new(data, gpus.first().copied(), reporter);
        let (optimizers, clock) = (Optimizers::default(), Clock::start(experiment, job));
        Ok(Trainer {
            experiment,
            plan,
            state,
            input,
            plugins,
            measurer,
            optimizers,
            sync,
            reporter,
            clock,
            profile: Default::default(),
            has_other_nodes: assignment.rank.has_other_nodes,
            has_drifted: false,
            findings: None,
            footprint: Footprint::default(),
        })
    }

    fn first_commit(
        self,
        trainer: &mut Trainer,
        losses: Vec<String>,
        changes_frozen: bool,
        before: Option<&Manifest>,
    ) -> Result<Plan> {
        let Trainer { state, input: Input { data, sampler, .. }, plugins, optimizers, .. } =
            trainer;
        let (assignment, subscribers) = (self.assignment, plugins.subscribers);
        let fingerprints = data.fingerprints();
        // Between steps, a model's hook may change its parameters and then fail.
        let in_step = [EventKind::BatchStart, EventKind::BatchEnd, EventKind::GradientsReady];
        let mut hooks = subscribers.model.iter().flat_map(|model| &model.declaration.subscriptions);
        let is_hooked = hooks.any(|subscription| !in_step.contains(&subscription.event));
        let is_python = self.experiment.model.plugin.is_python;
        let mut origin = Origin {
            experiment: assignment.experiment.clone(),
            world_size: self.sync.world_size(),
            threads: assignment.threads,
            fingerprints: fingerprints.clone(),
            digests: assignment.digests.clone(),
            data: data.description.clone(),
            fitted: serde_json::to_value(&data.fitted)?,
            since: state.progress.position.step,
            class_counts: data.class_counts.clone(),
        };
        let was_restarted = |before: &Manifest| {
            let stop = before.progress.stop.filter(|stop| *stop != StopReason::MaxTime);
            stop.is_some() && state.progress.stop.is_none()
        };
        if let Some(before) =
            before.filter(|it| it.origin.trains_like(&origin) && !was_restarted(it))
        {
            origin.since = before.origin.since;
        }
        let is_watched = !matches!(assignment.job, Job::Replay { .. });
        state.first_commit(Tracked {
            origin,
            optimizer_state: optimizers.state().collect(),
            sampling_weights: sampler.weights.as_ref(),
            copy_parameters: optimizers.can_fail_midway() || is_hooked,
            copy_optimizer_state: optimizers.can_fail_midway(),
            // Every LightningModule has hooks, and a copy of a large frozen base might not fit.
            copy_frozen: changes_frozen || (is_hooked && !is_python),
            frozen_file: if is_python { FROZEN_FILE } else { MODEL_FILE },
        });
        let parameters = state.weights.parameters.iter().map(|(name, parameter)| ParameterPlan {
            name: name.clone(),
            shape: parameter.size(),
            optimizers: optimizers.owners(name),
        });
        Ok(Plan {
            run_context: subscribers.context.clone(),
            goal: plugins
                .goals
                .get(&self.experiment.objective.metric)
                .copied()
                .unwrap_or(Goal::Min),
            splits: data.splits.keys().map(|name| (name.clone(), data.samples(name))).collect(),
            digests: assignment.digests.clone(),
            held_out: if self.sync.rank() == 0 { data.held_out.clone() } else { BTreeMap::new() },
            parameters: parameters.collect(),
            background: if is_watched { subscribers.background.clone() } else { Vec::new() },
            notes: data.notes.clone(),
            fingerprints,
            losses,
        })
    }
}
