//! The tables that pick a part by `type`, `plugin` or `python`, and pass their other keys on to it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::metric::MetricKind;
use orchestrator_vocabulary::{Invalid, Phase};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::data::SplitOptions;
use super::optimizer::OptimizerKind;
use super::scheduler::SchedulerOptions;

/// The first-party plugins. Each is a library `liborchestrator_NAME.so` beside the program.
pub const FIRST_PARTY_MODELS: &[&str] = &["mlp", "convnet", "torchscript"];
pub const FIRST_PARTY_HANDLERS: &[&str] =
    &["early_stopping", "hard_examples", "mlflow", "retrieval", "tensorboard", "visdom"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PluginOptions {
    /// `type`: a first-party plugin, or one of several in `path`.
    pub name: Option<String>,
    /// `plugin`: a library or a crate.
    pub path: Option<PathBuf>,
    /// With `is_python`, the whole table: one of those in [`python`](super::python).
    pub parameters: toml::Table,
    pub is_python: bool,
}

/// The files that `hard_examples` handlers keep in the run folder. Where there are several, each
/// names its own after its table.
pub fn hard_example_files(handlers: &BTreeMap<String, PluginOptions>) -> Vec<String> {
    const TYPE: &str = "hard_examples";
    let tables = handlers.iter().filter(|(_, handler)| handler.name.as_deref() == Some(TYPE));
    let mut names: Vec<&str> = tables.map(|(name, _)| name.as_str()).collect();
    if names.len() <= 1 {
        names = vec![TYPE];
    }
    names.into_iter().map(|name| format!("{name}.jsonl")).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelOptions {
    pub plugin: PluginOptions,
    pub weights: Option<Weights>,
}

/// In the file, a bare path is one with nothing skipped or missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    pub path: PathBuf,
    /// Globs over the names that aren't loaded.
    #[serde(default)]
    pub skip: Vec<String>,
    #[serde(default)]
    pub allow_missing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SplitSource {
    Files(Box<SplitOptions>),
    Plugin { plugin: PluginOptions, limit: Option<u64> },
    ShareOfPlugin(Share),
}

impl SplitSource {
    pub fn files(&self) -> Option<&SplitOptions> {
        if let Self::Files(options) = self { Some(options) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Share {
    pub fraction: Option<f64>,
    pub folds: Option<u32>,
    pub fold: Option<u32>,
    #[serde(default)]
    pub split_seed: u64,
    pub limit: Option<u64>,
}

impl Share {
    pub fn portion(&self) -> Option<super::portion::Portion> {
        super::portion::Portion::of(self.fraction, self.folds, self.fold)
    }
}

/// What a loss or metric reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Binding {
    /// Default: the model's only output, or the one called `output`.
    pub output: Option<String>,
    /// An output, or else a field of the batch.
    pub target: String,
    pub class_dim: i64,
}

impl Default for Binding {
    fn default() -> Self {
        Self { output: None, target: orchestrator_vocabulary::TARGET.into(), class_dim: 1 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LossOptions {
    /// With neither of these two, the table only scales a loss that the model returns.
    pub kind: Option<LossKind>,
    pub python: Option<PluginOptions>,
    /// In place of the `weight` of `kind`, until the data is known.
    pub class_weights: Option<super::class_weights::ClassWeights>,
    pub binding: Binding,
    pub scale: f64,
    pub stage: Option<String>,
}

impl LossOptions {
    pub fn new(kind: Option<LossKind>, scale: f64) -> Self {
        Self {
            kind,
            python: None,
            class_weights: None,
            binding: Binding::default(),
            scale,
            stage: None,
        }
    }

    /// Of the class or function, if it is in Python.
    pub fn name_in_python(&self) -> Option<&str> {
        self.python.as_ref()?.parameters.get("python")?.as_str()?.rsplit(':').next()
    }

    /// Whether it takes the output for probabilities, and not for logits.
    pub fn is_bce(&self) -> bool {
        matches!(self.kind, Some(LossKind::Bce(_)))
            || matches!(self.name_in_python(), Some("BCELoss" | "binary_cross_entropy"))
    }

    pub fn only_scales(&self) -> bool {
        self.kind.is_none() && self.python.is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MetricOptions {
    pub kind: MetricKind,
    pub binding: Binding,
    /// Default: every phase in which the model gives its output.
    pub phases: Option<Vec<Phase>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OptimizerOptions {
    pub rule: UpdateRule,
    /// `match`: globs over parameter names.
    pub patterns: Vec<String>,
    pub stage: Option<String>,
    pub scheduler: Option<SchedulerOptions>,
    /// In epochs or steps. Its parameters are frozen until then.
    pub start: Option<super::units::Period>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum UpdateRule {
    BuiltIn(OptimizerKind),
    Plugin { plugin: PluginOptions, lr: f64 },
}

impl UpdateRule {
    pub fn lr(&self) -> f64 {
        match self {
            Self::BuiltIn(kind) => kind.lr(),
            Self::Plugin { lr, .. } => *lr,
        }
    }
}

/// Compiles a pattern over parameter names.
pub fn glob(key: &str, pattern: &str) -> Result<globset::GlobMatcher, Invalid> {
    let glob = globset::Glob::new(pattern).map_err(|error| Invalid::new(key, error.to_string()))?;
    Ok(glob.compile_matcher())
}
