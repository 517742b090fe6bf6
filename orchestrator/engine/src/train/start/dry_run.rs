//! A dry run on a few samples, so that whatever doesn't fit is refused now and not after an epoch.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::{Binding, LossOptions};
use orchestrator_config::section::type_names;
use orchestrator_store::rows::PREDICTION;
use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::{LOSS, Phase, Task, listing, unknown_name};

use crate::input::{Input, phase_of};
use crate::measure::{METRIC_ROWS, Measurer, Rows, is_in_phase, is_in_stage, only_tensor};
use crate::optimize::Optimizers;
use crate::parts::{Data, Draw, Forward, GradientSync, Moment, Outputs, Result, Stop};
use crate::plugins::{Plugins, Subscribers, load_states};
use crate::state::State;
use crate::train::Footprint;

const SAMPLES: u64 = 2;

pub struct DryRun<'a> {
    experiment: &'a Experiment,
    is_evaluation: bool,
    /// One for each evaluated split and each stage, with the split's name.
    pub passes: Vec<(String, Forward<'a>)>,
    /// What an evaluated model gives in training's mode, if that had to be tried.
    in_training: Vec<Outputs>,
    pub footprint: Footprint,
}

/// The names that the run will report.
pub struct Produced {
    pub metrics: BTreeMap<Phase, BTreeSet<String>>,
    pub losses: Vec<String>,
}

impl<'a> DryRun<'a> {
    /// Leaves the model's buffers and its own state as they were.
    pub fn new(
        splits: &[String],
        input: &mut Input,
        plugins: &Plugins<'a>,
        state: &State,
        optimizers: &Optimizers<'a>,
        measurer: &Measurer,
    ) -> Result<Self> {
        let (experiment, is_evaluation) = (plugins.experiment, state.is_sealed);
        let evaluated = splits.iter().filter(|split| is_evaluation || *split != "train");
        let evaluated = evaluated.map(|split| (split.as_str(), phase_of(split), None));
        let trained = optimizers.stages.iter().map(|stage| ("train", Phase::Train, stage.name()));
        let _no_grad = tch::no_grad_guard();
        let step = |phase, stage, batch: &_| {
            let moment = Moment { phase: Some(phase), stage, ..Moment::default() };
            let step = || plugins.model_step(state, &moment, batch);
            // A model may differentiate within its own step, as a gradient penalty does.
            if phase == Phase::Train { tch::with_grad(step) } else { step() }
                .map(|given| (moment, given))
        };
        let (mut passes, mut in_training) = (Vec::new(), Vec::new());
        let (samples, mut kept) = (SAMPLES.min(experiment.training.batch_size), 0);
        let allocated = || Footprint::allocated(measurer.gpus.first());
        for (split, phase, stage) in evaluated.chain(trained) {
            let before = allocated();
            let draw = Draw { phase, epoch: 0, seed: experiment.seed };
            let batch = input.first(split, samples, draw)?;
            let (moment, outputs) = step(phase, stage, &batch)?;
            passes.push((split.to_owned(), Forward { moment, shard: 0, batch, outputs }));
            kept = allocated().saturating_sub(before).max(kept);
        }
        state.reporter.status().set_ids(&[]);
        // Evaluation tries training's mode only if it misses an output, which may come with that.
        let (main, stages) = (Binding::default(), &experiment.training.stages);
        let mut bindings = experiment.metrics.values().map(|metric| &metric.binding).chain([&main]);
        if let Some((_, Forward { batch, outputs, .. })) = passes.first().filter(|_| is_evaluation)
            && bindings.any(|binding| measurer.bound_output(binding, &outputs.fields).is_none())
        {
            let names = (0..stages.len().max(1)).map(|at| stages.get(at).map(|stage| &*stage.name));
            in_training
                .extend(names.filter_map(|name| Some(step(Phase::Train, name, batch).ok()?.1)));
        }
        state.weights.restore_buffers()?;
        load_states(state, &plugins.subscribers.model)?;
        let footprint = Footprint::new(kept, samples, &state.weights, &experiment.training);
        Ok(Self { experiment, is_evaluation, passes, in_training, footprint })
    }

    fn forwards(&self) -> impl Iterator<Item = &Forward<'a>> + Clone {
        self.passes.iter().map(|(_, forward)| forward)
    }

    /// Tells `measurer` which output is the main one and, where nothing names a loss, which to use.
    pub fn settle(&self, measurer: &mut Measurer, data: &Data) {
        let given = self.forwards().map(|forward| &forward.outputs);
        let sole =
            given.clone().chain(&self.in_training).filter_map(|each| only_tensor(&each.fields));
        let mut names = BTreeSet::from_iter(sole.map(|(name, _)| name.clone()));
        // Stages differ in their outputs on purpose, so there each is taken by itself.
        if names.len() == 1 && self.experiment.training.stages.is_empty() {
            measurer.sole_output = names.pop_first();
        }
        let (name, kind) = match data.description.task {
            Some(Task::Classification) => {
                ("cross_entropy", LossKind::CrossEntropy(Default::default()))
            }
            Some(Task::Regression) => ("mse", LossKind::Mse(Default::default())),
            Some(Task::Multilabel) => {
                ("bce_with_logits", LossKind::BceWithLogits(Default::default()))
            }
            _ => return,
        };
        let needs_it = |each: &Outputs| {
            each.losses.is_empty()
                && measurer.main_output(&each.fields).is_some_and(|main| main.tensor().is_some())
        };
        if measurer.losses.is_empty() && given.clone().all(needs_it) {
            measurer.losses.insert(name.into(), LossOptions::new(Some(kind), 1.0));
        }
    }

    pub fn measure(&self, measurer: &Measurer, sync: &dyn GradientSync) -> Result<Produced> {
        let (mut metrics, mut losses) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        for forward in self.forwards() {
            let mut rows = Rows::at(0);
            let joined = measurer.join(std::slice::from_ref(forward), sync)?.remove(0);
            let sums = measurer
                .measure(forward, measurer.losses(forward, &joined, None)?, &mut rows)?
                .sums;
            let of_rows =
                rows.block.fields.keys().filter_map(|field| field.strip_prefix(METRIC_ROWS));
            let names = measurer.scores(&sums).into_keys().chain(of_rows.map(Into::into));
            metrics.entry(forward.phase()).or_default().extend(names);
            losses.extend(sums.losses.into_keys());
        }
        Ok(Produced { metrics, losses: losses.into_iter().collect() })
    }

    /// A loss or metric is skipped where the model doesn't give its output, but not everywhere.
    pub fn check(
        &self,
        measurer: &Measurer,
        subscribers: &Subscribers,
        produced: &Produced,
    ) -> Result<()> {
        let Experiment { losses, metrics, .. } = self.experiment;
        let is_missing =
            |name: &String| !produced.metrics.values().any(|names| names.contains(name));
        let gives =
            |outputs: &Outputs, binding| measurer.bound_output(binding, &outputs.fields).is_some();
        // Evaluation alone can't tell what training would give.
        if let Some((name, loss)) =
            losses.iter().find(|(name, _)| is_missing(name) && !self.is_evaluation)
        {
            let known = [type_names::<LossKind>(), produced.losses.clone()].concat();
            return Err(match loss.only_scales() {
                false => self.unbound(format!("losses.{name}"), &loss.binding),
                true => Stop::invalid(format!("losses.{name}"), unknown_name("loss", name, &known)),
            });
        }
        for (name, metric) in metrics.iter().filter(|(name, _)| is_missing(name)) {
            let is_of_training = self.in_training.iter().any(|each| gives(each, &metric.binding))
                && !self.forwards().any(|each| gives(&each.outputs, &metric.binding));
            if !is_of_training && produced.metrics.keys().any(|phase| is_in_phase(metric, *phase)) {
                return Err(self.unbound(format!("metrics.{name}"), &metric.binding));
            }
        }
        if let Some(name) = produced.losses.iter().find(|name| metrics.contains_key(*name)) {
            return Err(Stop::invalid(
                format!("metrics.{name}"),
                "a loss is reported under this name; give one of them another, with its `type`",
            ));
        }
        for Forward { moment, outputs, .. } in
            self.forwards().filter(|each| each.phase() == Phase::Train)
        {
            let mut own = measurer.losses.values().filter(|loss| is_in_stage(loss, moment.stage));
            if outputs.losses.is_empty()
                && !own.any(|loss| !loss.only_scales() && gives(outputs, &loss.binding))
            {
                let what =
                    moment.stage.map_or("training".into(), |name| format!("the stage `{name}`"));
                let advice = "add one, such as [losses.mse], or have the model return one";
                return Err(Stop::invalid("losses", format!("{what} has no loss: {advice}")));
            }
        }
        self.check_gathering(subscribers)
    }

    fn unbound(&self, key: String, binding: &Binding) -> Stop {
        let outputs =
            BTreeSet::from_iter(self.forwards().flat_map(|each| each.outputs.fields.keys()));
        let fields = self.forwards().flat_map(|each| each.batch.fields.keys());
        let fields = Vec::from_iter(&BTreeSet::from_iter(fields) | &outputs);
        let outputs = Vec::from_iter(outputs);
        match &binding.output {
            _ if !fields.contains(&&binding.target) => {
                Stop::invalid(key + ".target", unknown_name("field", &binding.target, &fields))
            }
            Some(output) if !outputs.contains(&output) => {
                Stop::invalid(key + ".output", unknown_name("output", output, &outputs))
            }
            Some(_) => Stop::invalid(
                key,
                "its output and its target never come together, as tensors, where it applies",
            ),
            None => Stop::invalid(
                key,
                format!("needs an `output`; the model gives {}", listing(&outputs)),
            ),
        }
    }

    fn check_gathering(&self, subscribers: &Subscribers) -> Result<()> {
        for subscriber in subscribers.all() {
            for (phase, wanted) in &subscriber.declaration.gather {
                let tried = self.forwards().filter(|each| each.phase() == *phase);
                let fields = tried
                    .flat_map(|each| each.outputs.fields.keys().chain(each.batch.fields.keys()));
                let fields = Vec::from_iter(fields);
                let is_unknown = |field: &&String| {
                    ![LOSS, PREDICTION].contains(&field.as_str()) && !fields.contains(field)
                };
                if let Some(field) = wanted.iter().find(is_unknown).filter(|_| !fields.is_empty()) {
                    let unknown = unknown_name("output or field", field, &fields);
                    return Err(Stop::invalid(&subscriber.key, format!("in {phase}: {unknown}")));
                }
            }
        }
        Ok(())
    }
}
