use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use orchestrator_abi::topic;
use orchestrator_vocabulary::RunContext;
use serde_json::{Value, json};

use crate::boundary::stand_in::{Offer, Owned};
use crate::{Context, DType, FieldDescription, INPUT, Result, TARGET, Task};

/// What a plugin's constructor is told. At first: no parameters and no data, on the only process,
/// on the CPU, in a run of 10 epochs of 10 steps.
#[derive(Clone, Debug)]
#[must_use]
pub struct TestSetup {
    pub(super) run_context: RunContext,
    parameters: Value,
    variables: BTreeMap<String, Value>,
    run_dir: Arc<Temporary>,
}

impl Default for TestSetup {
    fn default() -> Self {
        Self::new()
    }
}

impl TestSetup {
    pub fn new() -> Self {
        let tag = RandomState::new().hash_one(std::process::id());
        let run_dir = env::temp_dir().join(format!("orchestrator-plugin-test-{tag:016x}"));
        let run_context = RunContext {
            name: "test".into(),
            world_size: 1,
            run_dir: run_dir.clone(),
            base_dir: env::current_dir().unwrap_or_default(),
            objective: "valid.loss".into(),
            total_steps: 100,
            steps_per_epoch: 10,
            ..RunContext::default()
        };
        let run_dir = Arc::new(Temporary(run_dir));
        Self { run_context, parameters: json!({}), variables: BTreeMap::new(), run_dir }
    }

    /// The plugin's table, as in `json!({ "hidden": [64] })`.
    pub fn parameters(self, parameters: Value) -> Self {
        Self { parameters, ..self }
    }

    /// A key of `[variables]`.
    pub fn variable(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.variables.insert(name.to_owned(), value.into());
        self
    }

    /// The data has inputs of `f32`, each of this shape.
    pub fn input(self, shape: &[i64]) -> Self {
        self.field(INPUT, DType::F32, shape)
    }

    /// The data's targets are this many classes, named by their numbers.
    pub fn classes(mut self, count: usize) -> Self {
        self.run_context.data.classes = (0..count).map(|class| class.to_string()).collect();
        self.task(Task::Classification).field(TARGET, DType::I64, &[])
    }

    /// The data has this field; `shape` is one sample's.
    pub fn field(mut self, name: &str, dtype: DType, shape: &[i64]) -> Self {
        let field = FieldDescription::new(dtype, shape.to_vec());
        self.run_context.data.fields.insert(name.to_owned(), field);
        self
    }

    pub fn task(mut self, task: Task) -> Self {
        self.run_context.data.task = Some(task);
        self
    }

    /// The run has this optimizer.
    pub fn learning_rate(mut self, optimizer: &str, rate: f64) -> Self {
        self.run_context.learning_rates.insert(optimizer.to_owned(), rate);
        self
    }

    pub fn stages(mut self, stages: &[&str]) -> Self {
        self.run_context.stages = stages.iter().map(ToString::to_string).collect();
        self
    }

    pub fn steps(mut self, total: u64, per_epoch: u64) -> Self {
        (self.run_context.total_steps, self.run_context.steps_per_epoch) = (total, per_epoch);
        self
    }

    pub fn objective(mut self, metric: &str) -> Self {
        self.run_context.objective = metric.to_owned();
        self
    }

    /// The name of the plugin's table.
    pub fn name(mut self, name: &str) -> Self {
        self.run_context.name = name.to_owned();
        self
    }

    pub fn rank(mut self, rank: u32, world_size: u32) -> Self {
        (self.run_context.rank, self.run_context.world_size) = (rank, world_size);
        self
    }

    pub fn seed(mut self, seed: u64) -> Self {
        self.run_context.seed = seed;
        self
    }

    /// What relative paths start from; at first the working directory.
    pub fn base_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.run_context.base_dir = folder.into();
        self
    }

    /// What [`Setup::experiment`](crate::Setup::experiment) gives.
    pub fn experiment(mut self, experiment: Value) -> Self {
        self.run_context.experiment = experiment;
        self
    }

    /// A temporary folder, which goes when this setup and the plugins made from it do.
    pub fn run_dir(&self) -> &Path {
        &self.run_dir.0
    }

    #[doc(hidden)]
    pub fn run_context(&self) -> &RunContext {
        &self.run_context
    }

    pub(super) fn fill(&self, offer: &mut Offer) -> Result<()> {
        fs::create_dir_all(self.run_dir()).with_context(|| self.run_dir().display().to_string())?;
        for (name, json) in [
            ("parameters", self.parameters.to_string()),
            ("variables", serde_json::to_string(&self.variables)?),
            ("surroundings", serde_json::to_string(&self.run_context)?),
        ] {
            offer.values.entry((topic::SETUP, name.to_owned())).or_insert(Owned::text(json));
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
