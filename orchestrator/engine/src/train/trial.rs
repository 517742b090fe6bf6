//! A trial on a few samples, so that whatever doesn't fit is refused now and not after an epoch.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_config::options::parts::{Binding, LossOptions};
use orchestrator_config::section::type_names;
use orchestrator_loader::Moment;
use orchestrator_store::rows::PREDICTION;
use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::{LOSS, Phase, Task, listing, unknown_name};

use super::Engine;
use super::evaluate::phase_of;
use crate::data::{Batch, Draw};
use crate::measure::{METRIC_ROWS, Pass, Rows, only_tensor};
use crate::plugins::Outputs;
use crate::stop::{Result, Stop};

const SAMPLES: u64 = 2;

pub(super) struct Attempt {
    pub split: String,
    pub phase: Phase,
    pub stage: Option<&'static str>,
    pub batch: Batch,
    pub outputs: Outputs,
}

impl Engine {
    pub(super) fn try_out(&mut self, splits: &[String]) -> Result<()> {
        let attempts = self.attempts(splits)?;
        let in_training = self.outputs_in_training(&attempts);
        self.find_sole_output(attempts.iter().map(|attempt| &attempt.outputs).chain(&in_training));
        self.weights.restore_buffers()?;
        self.load_states(self.subscribers.model())?;
        let has_own_loss = attempts.iter().any(|attempt| !attempt.outputs.losses.is_empty());
        if self.measurer.losses.is_empty() && !has_own_loss {
            self.choose_loss(&attempts);
        }

        self.check_classes(&attempts)?;

        let mut produced: BTreeMap<Phase, BTreeSet<String>> = BTreeMap::new();
        for Attempt { phase, stage, batch, outputs, .. } in &attempts {
            let (pass, mut rows) =
                (Pass { phase: *phase, stage: *stage, prescale: None, seed: 0 }, Rows::at(0));
            let losses = self.measurer.apply_losses(&self.group, pass, (batch, outputs))?;
            let tallies = self.measurer.measure(pass, losses, (batch, outputs), &mut rows)?.tallies;
            let names = produced.entry(*phase).or_default();
            names.extend(self.measurer.scores(&tallies).into_keys());
            names.extend(
                rows.block
                    .fields
                    .keys()
                    .filter_map(|field| field.strip_prefix(METRIC_ROWS))
                    .map(Into::into),
            );
            self.plan.losses.extend(tallies.losses.into_keys());
        }
        self.plan.losses =
            BTreeSet::from_iter(std::mem::take(&mut self.plan.losses)).into_iter().collect();
        self.check_bindings(&attempts, &in_training, &produced)?;
        self.check_gathering(&attempts)?;
        self.find_goals();
        if self.is_sealed { Ok(()) } else { self.check_followed(&produced) }
    }

    fn attempts(&mut self, splits: &[String]) -> Result<Vec<Attempt>> {
        let training = &self.experiment.training;
        let evaluated = splits.iter().filter(|split| self.is_sealed || *split != "train");
        let mut passes: Vec<_> =
            evaluated.map(|split| (split.as_str(), phase_of(split), None)).collect();
        passes.extend(
            self.optimizers.stages.iter().map(|stage| ("train", Phase::Train, stage.name())),
        );
        let _no_grad = tch::no_grad_guard();
        let mut attempts = Vec::new();
        for (split, phase, stage) in passes {
            let indices: Vec<u64> =
                (0..SAMPLES.min(self.feed.len(split)).min(training.batch_size)).collect();
            let batch = self.feed.fetch(
                split,
                &indices,
                Draw { phase, epoch: 0, seed: self.experiment.seed },
                Vec::new,
            )?;
            // A model may differentiate within its own step, as a gradient penalty does.
            let moment = Moment { phase: Some(phase), stage, ..Moment::default() };
            let outputs = if phase == Phase::Train {
                tch::with_grad(|| self.model_step(&moment, &batch))
            } else {
                self.model_step(&moment, &batch)
            }?;
            attempts.push(Attempt { split: split.to_owned(), phase, stage, batch, outputs });
        }
        self.worker.slot().set_ids(&[]);
        Ok(attempts)
    }

    /// Evaluation tries training's mode only if it misses an output, which may come with that mode.
    fn outputs_in_training(&self, attempts: &[Attempt]) -> Vec<Outputs> {
        let Some(Attempt { batch, outputs, .. }) = attempts.first().filter(|_| self.is_sealed)
        else {
            return Vec::new();
        };
        let main = Binding::default();
        let mut bindings =
            self.experiment.metrics.values().map(|metric| &metric.binding).chain([&main]);
        if bindings.all(|binding| self.measurer.bound_output(binding, &outputs.fields).is_some()) {
            return Vec::new();
        }
        let mut stages =
            Vec::from_iter(self.experiment.training.stages.iter().map(|stage| Some(&*stage.name)));
        stages.resize(stages.len().max(1), None);
        let in_stage = |stage| {
            let moment = Moment { phase: Some(Phase::Train), stage, ..Moment::default() };
            tch::with_grad(|| self.model_step(&moment, batch)).ok()
        };
        stages.into_iter().filter_map(in_stage).collect()
    }

    /// Stages differ in their outputs on purpose, so there each is taken by itself.
    fn find_sole_output<'a>(&mut self, modes: impl Iterator<Item = &'a Outputs>) {
        let sole = modes.filter_map(|outputs| only_tensor(&outputs.fields));
        let mut names: BTreeSet<_> = sole.map(|(name, _)| name.clone()).collect();
        if names.len() == 1 && self.experiment.training.stages.is_empty() {
            self.measurer.sole_output = names.pop_first();
        }
    }

    fn choose_loss(&mut self, attempts: &[Attempt]) {
        let (name, kind) = match self.feed.description.task {
            Some(Task::Classification) => {
                ("cross_entropy", LossKind::CrossEntropy(Default::default()))
            }
            Some(Task::Regression) => ("mse", LossKind::Mse(Default::default())),
            Some(Task::Multilabel) => {
                ("bce_with_logits", LossKind::BceWithLogits(Default::default()))
            }
            _ => return,
        };
        let options =
            LossOptions { kind: Some(kind), binding: Binding::default(), scale: 1.0, stage: None };
        if attempts.iter().all(|attempt| {
            self.measurer.bound_output(&options.binding, &attempt.outputs.fields).is_some()
        }) {
            self.measurer.losses.insert(name.into(), options);
        }
    }

    /// A loss or metric is skipped where the model doesn't give its output, but not everywhere.
    fn check_bindings(
        &self,
        attempts: &[Attempt],
        in_training: &[Outputs],
        produced: &BTreeMap<Phase, BTreeSet<String>>,
    ) -> Result<()> {
        let outputs = Vec::from_iter(BTreeSet::from_iter(
            attempts.iter().flat_map(|attempt| attempt.outputs.fields.keys()),
        ));
        let fields = attempts
            .iter()
            .flat_map(|attempt| attempt.batch.fields.keys())
            .chain(outputs.iter().copied());
        let fields = Vec::from_iter(BTreeSet::from_iter(fields));
        let unbound = |key: String, binding: &Binding| match &binding.output {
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
        };
        let is_produced = |name: &String| produced.values().any(|names| names.contains(name));
        // Evaluation alone can't tell what training would give.
        if let Some((name, options)) =
            self.experiment.losses.iter().find(|(name, _)| !is_produced(name) && !self.is_sealed)
        {
            return Err(match options.kind {
                Some(_) => unbound(format!("losses.{name}"), &options.binding),
                None => Stop::invalid(
                    format!("losses.{name}"),
                    unknown_name(
                        "loss",
                        name,
                        &[type_names::<LossKind>(), self.plan.losses.clone()].concat(),
                    ),
                ),
            });
        }
        for (name, options) in self.experiment.metrics.iter().filter(|(name, _)| !is_produced(name))
        {
            let has_it = |outputs: &Outputs| {
                self.measurer.bound_output(&options.binding, &outputs.fields).is_some()
            };
            let is_of_training = in_training.iter().any(has_it)
                && !attempts.iter().any(|each| has_it(&each.outputs));
            if !is_of_training
                && options
                    .phases
                    .as_ref()
                    .is_none_or(|phases| phases.iter().any(|phase| produced.contains_key(phase)))
            {
                return Err(unbound(format!("metrics.{name}"), &options.binding));
            }
        }
        if let Some(name) =
            self.plan.losses.iter().find(|name| self.experiment.metrics.contains_key(*name))
        {
            return Err(Stop::invalid(
                format!("metrics.{name}"),
                "a loss is reported under this name; give one of them another, with its `type`",
            ));
        }
        for Attempt { stage, outputs, .. } in
            attempts.iter().filter(|attempt| attempt.phase == Phase::Train)
        {
            let applies = |loss: &LossOptions| {
                let in_stage = loss.stage.is_none() || loss.stage.as_deref() == *stage;
                loss.kind.is_some()
                    && in_stage
                    && self.measurer.bound_output(&loss.binding, &outputs.fields).is_some()
            };
            if outputs.losses.is_empty() && !self.measurer.losses.values().any(applies) {
                let what = stage.map_or("training".into(), |stage| format!("the stage `{stage}`"));
                return Err(Stop::invalid(
                    "losses",
                    format!(
                        "{what} has no loss: add one, such as [losses.mse], or have the model \
                         return one"
                    ),
                ));
            }
        }
        Ok(())
    }

    fn check_gathering(&self, attempts: &[Attempt]) -> Result<()> {
        for subscriber in self.subscribers.all() {
            for (phase, wanted) in &subscriber.declaration.gather {
                let tried = attempts.iter().filter(|attempt| attempt.phase == *phase);
                let fields: Vec<_> = tried
                    .flat_map(|attempt| {
                        attempt.outputs.fields.keys().chain(attempt.batch.fields.keys())
                    })
                    .collect();
                let is_derived = |field: &str| field == LOSS || field == PREDICTION;
                let is_unknown = |field: &&String| !is_derived(field) && !fields.contains(field);
                if let Some(field) = wanted.iter().find(is_unknown).filter(|_| !fields.is_empty()) {
                    return Err(Stop::invalid(
                        subscriber.key(),
                        format!("in {phase}: {}", unknown_name("output or field", field, &fields)),
                    ));
                }
            }
        }
        Ok(())
    }
}
