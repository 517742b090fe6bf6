//! The experiment: read from its file, checked, and written back with everything filled in.

mod changes;
mod checks;
mod differences;
mod extends;
mod file;
mod keys;
mod paths;
mod python;
mod read;
mod schema;

mod source;
mod splits;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use changes::{Change, compare, train_alike};
use orchestrator_vocabulary::Phase;
use orchestrator_vocabulary::plot::PlotOptions;

pub use schema::json_schema;

pub use differences::differences;
pub use file::Refusal;
pub use source::Source;

use crate::options::parts::{
    LossOptions, MetricOptions, ModelOptions, OptimizerOptions, PluginOptions, SplitSource,
    UpdateRule,
};
use crate::options::running::{Checkpointing, Launch, Objective};
use crate::options::sweep::SweepOptions;
use crate::options::training::{TestWith, Training};

#[derive(Clone, Debug, PartialEq)]
pub struct Experiment {
    pub name: String,
    pub seed: u64,
    /// Where relative paths among plugins' parameters start. All other paths are absolute.
    pub base_dir: PathBuf,
    pub model: ModelOptions,
    pub data: BTreeMap<String, SplitSource>,
    /// By the splits of files that have one.
    pub collates: BTreeMap<String, PluginOptions>,
    pub training: Training,
    pub losses: BTreeMap<String, LossOptions>,
    pub metrics: BTreeMap<String, MetricOptions>,
    pub optimizers: BTreeMap<String, OptimizerOptions>,
    /// The file names none, and a Python model may bring its own in place of the default.
    pub model_may_optimize: bool,
    pub handlers: BTreeMap<String, PluginOptions>,
    pub objective: Objective,
    pub checkpoint: Checkpointing,
    pub launch: Launch,
    pub variables: toml::Table,
    /// By a glob over recorded names.
    pub plots: BTreeMap<String, PlotOptions>,
    /// Not part of a run, so it is never written back.
    pub sweep: Option<SweepOptions>,
}

impl Experiment {
    pub fn has_split(&self, phase: Phase) -> bool {
        self.data.contains_key(phase.name())
    }

    /// The objective's phase, and its name within that phase.
    pub fn objective(&self) -> (Phase, &str) {
        Phase::of_metric(&self.objective.metric).unwrap_or((Phase::Train, &self.objective.metric))
    }

    pub fn test_with(&self) -> TestWith {
        let default = if self.has_split(Phase::Valid) { TestWith::Best } else { TestWith::Last };
        self.training.test_with.unwrap_or(default)
    }

    /// The file that a first-party model is loaded from.
    pub fn model_file(&self) -> Option<PathBuf> {
        let PluginOptions { path: None, parameters, .. } = &self.model.plugin else { return None };
        parameters.get("path")?.as_str().map(PathBuf::from)
    }

    pub fn names_python(&self) -> bool {
        self.plugins().values().any(|plugin| plugin.is_python)
    }

    /// Every plugin and every part in Python, by the dotted key of its table.
    pub fn plugins(&self) -> BTreeMap<String, &PluginOptions> {
        let mut plugins = BTreeMap::from([("model".to_owned(), &self.model.plugin)]);
        plugins.extend(
            self.handlers.iter().map(|(name, plugin)| (format!("handlers.{name}"), plugin)),
        );
        for (name, split) in &self.data {
            if let SplitSource::Plugin { plugin, .. } = split {
                plugins.insert(format!("data.{name}"), plugin);
            }
        }
        plugins.extend(self.collates.iter().map(|(name, it)| (format!("data.{name}"), it)));
        for (name, loss) in &self.losses {
            plugins.extend(loss.python.as_ref().map(|python| (format!("losses.{name}"), python)));
        }
        for (name, optimizer) in &self.optimizers {
            if let UpdateRule::Plugin { plugin, .. } = &optimizer.rule {
                plugins.insert(format!("optimizers.{name}"), plugin);
            }
        }
        plugins
    }
}
