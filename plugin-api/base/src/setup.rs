use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orchestrator_vocabulary::{Declaration, Followed, RunContext};
use serde::de::DeserializeOwned;

use crate::{
    Context, DataDescription, EventKind, Goal, Invalid, Phase, Result, Subscription, Task,
};

/// What a plugin is told, and what it declares, while it is being constructed.
pub struct Setup {
    pub(crate) run_context: RunContext,
    pub(crate) variables: BTreeMap<String, serde_json::Value>,
    pub(crate) declaration: Declaration,
}

impl Setup {
    /// The name of its table: `patient` for `[handlers.patient]`, the split's for a dataset.
    pub fn name(&self) -> &str {
        &self.run_context.name
    }

    pub fn rank(&self) -> u32 {
        self.run_context.rank
    }

    pub fn world_size(&self) -> u32 {
        self.run_context.world_size
    }

    pub fn seed(&self) -> u64 {
        self.run_context.seed
    }

    /// The CUDA devices that this process may use; none on CPU. Batches arrive on the first.
    pub fn gpus(&self) -> &[usize] {
        &self.run_context.gpus
    }

    /// Where a plugin's own files belong.
    pub fn run_dir(&self) -> &Path {
        &self.run_context.run_dir
    }

    /// Makes a path among the parameters relative to the experiment file, as all others are.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.run_context.base_dir.join(path)
    }

    /// Empty for a dataset, which is constructed before there is any data.
    pub fn data(&self) -> &DataDescription {
        &self.run_context.data
    }

    /// The shape of one sample's input.
    pub fn input_shape(&self) -> Result<&[i64]> {
        self.data().input_shape().context("the data has no `input` field")
    }

    /// How many numbers one sample's input holds.
    pub fn inputs(&self) -> Result<i64> {
        Ok(self.input_shape()?.iter().product())
    }

    /// How many numbers a model should give per sample.
    pub fn outputs(&self) -> Result<i64> {
        self.data().outputs().context("the data has no target; set `data.target` or `data.labels`")
    }

    /// The metric that the run is judged by, such as `valid.loss`.
    pub fn objective(&self) -> &str {
        &self.run_context.objective
    }

    pub fn stages(&self) -> &[String] {
        &self.run_context.stages
    }

    /// Each optimizer's name, and its learning rate as the experiment sets it.
    pub fn learning_rates(&self) -> &BTreeMap<String, f64> {
        &self.run_context.learning_rates
    }

    /// The steps that the run will take unless it is stopped early; 2^62 if only `max_time` ends it.
    pub fn total_steps(&self) -> u64 {
        self.run_context.total_steps
    }

    pub fn steps_per_epoch(&self) -> u64 {
        self.run_context.steps_per_epoch
    }

    /// False in `evaluate` and `predict`.
    pub fn trains(&self) -> bool {
        self.run_context.steps_per_epoch > 0
    }

    /// The experiment with overrides and defaults filled in, as in
    /// `experiment()["training"]["epochs"]`.
    pub fn experiment(&self) -> &serde_json::Value {
        &self.run_context.experiment
    }

    /// The same as TOML: the text of the run folder's `experiment.toml`.
    pub fn experiment_toml(&self) -> &str {
        &self.run_context.experiment_toml
    }

    /// The experiment's values by dotted key, such as `training.epochs`. A list is one value.
    pub fn settings(&self) -> BTreeMap<String, &serde_json::Value> {
        let (mut settings, mut tables) =
            (BTreeMap::new(), vec![(String::new(), self.experiment())]);
        while let Some((prefix, table)) = tables.pop() {
            for (key, value) in table.as_object().into_iter().flatten() {
                if value.is_object() {
                    tables.push((format!("{prefix}{key}."), value));
                } else {
                    settings.insert(format!("{prefix}{key}"), value);
                }
            }
        }
        settings
    }

    /// A key of `[variables]`, if the experiment sets it.
    pub fn variable<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.variables.get(name).map(T::deserialize).transpose();
        value.with_context(|| format!("`variables.{name}` has the wrong type"))
    }

    /// Asks for an event; narrow it with `.phase(…)` and `.every(…)`.
    pub fn subscribe(&mut self, event: EventKind) -> &mut Subscription {
        let subscriptions = &mut self.declaration.subscriptions;
        subscriptions.push(Subscription::new(event));
        let last = subscriptions.len() - 1;
        &mut subscriptions[last]
    }

    /// Announces a metric or loss of the plugin's own, so that the objective and other plugins can
    /// follow it. `goal` is its better direction, if it has one.
    pub fn declare_metric(&mut self, name: &str, goal: impl Into<Option<Goal>>) {
        self.declaration.metrics.insert(name.to_owned(), goal.into());
    }

    /// Like [`declare_metric`](Self::declare_metric), for one that is recorded in `phase` and not
    /// in every phase.
    pub fn declare_metric_in(&mut self, phase: Phase, name: &str, goal: impl Into<Option<Goal>>) {
        self.declare_metric(&format!("{phase}.{name}"), goal);
    }

    /// Depends on `metric`, such as `valid.accuracy`, which the parameter `key` names: the run is
    /// refused unless something produces it. Gives its phase and its name within that phase.
    /// With `needs_goal` it must have a direction too, which [`Event::goal`](crate::Event::goal)
    /// tells.
    pub fn follow(&mut self, key: &str, metric: &str, needs_goal: bool) -> Result<(Phase, String)> {
        let (phase, name) = Phase::of_metric(metric).ok_or_else(|| {
            Invalid::new(
                key,
                format!("`{metric}` must start with its phase, as in `valid.{metric}`"),
            )
        })?;
        let followed = Followed { metric: metric.to_owned(), needs_goal };
        self.declaration.follows.insert(key.to_owned(), followed);
        Ok((phase, name.to_owned()))
    }

    /// Asks for these outputs or batch fields of every sample of `phase`, in data order, at
    /// [`EventKind::OutputsGathered`]. `loss` is each sample's own.
    pub fn gather<S: AsRef<str>>(&mut self, phase: Phase, fields: &[S]) {
        let wanted = self.declaration.gather.entry(phase).or_default();
        wanted.extend(fields.iter().map(|field| field.as_ref().to_owned()));
        self.subscribe(EventKind::OutputsGathered).phase(phase);
    }

    /// For a dataset: its targets are class numbers, and class k is called `classes[k]`.
    pub fn declare_classes<S: ToString>(&mut self, classes: impl IntoIterator<Item = S>) {
        self.declaration.data.task = Some(Task::Classification);
        self.declaration.data.classes = classes.into_iter().map(|name| name.to_string()).collect();
    }

    #[doc(hidden)]
    pub fn declare_dataset(&mut self, length: u64, reads_ahead: bool) {
        (self.declaration.length, self.declaration.reads_ahead) = (length, reads_ahead);
    }
}
