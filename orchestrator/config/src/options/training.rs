//! `[training]`

use std::collections::HashSet;

use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::{Period, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Training {
    /// Default: 1, unless `max_steps` or `max_time` ends the run.
    pub epochs: Option<u64>,
    pub max_steps: Option<u64>,
    /// Per invocation: such a run resumes.
    pub max_time: Option<Span>,
    /// Cuts every phase short; `run --quick` sets it.
    pub max_batches: Option<u64>,
    /// Global: split across the processes.
    pub batch_size: u64,
    /// Default: `batch_size`.
    pub eval_batch_size: Option<u64>,
    /// A step sees `batch_size` × `accumulate` samples.
    pub accumulate: u64,
    /// Cuts every batch into this many shards, so that any number of processes up to it gives the
    /// same bits. Default: one for each process.
    pub shards: Option<u32>,
    pub stages: Vec<Stage>,
    pub shuffle: bool,
    /// Fills each batch with this many samples of each of several classes, all drawn equally
    /// often.
    pub samples_per_class: Option<u64>,
    pub drop_last: bool,
    pub precision: Precision,
    pub clip: Option<Clip>,
    pub on_non_finite: OnNonFinite,
    pub validate_every: Period,
    /// In steps.
    pub log_every: u64,
    pub log_grad_norm: GradNorms,
    /// Default: `best` with a valid split, else `last`.
    pub test_with: Option<TestWith>,
    /// The decay of a moving average of the parameters, which evaluation then uses.
    pub ema: Option<f64>,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            epochs: None,
            max_steps: None,
            max_time: None,
            max_batches: None,
            batch_size: 32,
            eval_batch_size: None,
            accumulate: 1,
            shards: None,
            stages: Vec::new(),
            shuffle: true,
            samples_per_class: None,
            drop_last: false,
            precision: Precision::Fp32,
            clip: None,
            on_non_finite: OnNonFinite::Fail,
            validate_every: Period::Epochs(1),
            log_every: 50,
            log_grad_norm: GradNorms::None,
            test_with: None,
            ema: None,
        }
    }
}

/// A stage trains in step `start`, and in every `every`th from there. In the file, a bare name is
/// one that trains in all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub name: String,
    #[serde(default = "one")]
    pub every: u64,
    /// Default: `every`.
    pub start: Option<u64>,
}

fn one() -> u64 {
    1
}

impl Stage {
    pub fn trains_in(&self, step: u64) -> bool {
        step.checked_sub(self.start.unwrap_or(self.every))
            .is_some_and(|since| since.is_multiple_of(self.every))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Fp32,
    Bf16,
    Fp16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Clip {
    pub norm: Option<f64>,
    /// Which norm; default 2, and `inf` is allowed.
    pub p: Option<f64>,
    pub value: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnNonFinite {
    Fail,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GradNorms {
    None,
    Total,
    /// Each parameter's, beside the total.
    Parameters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TestWith {
    Best,
    Last,
}

impl Training {
    /// Keeps every product of these counts far from overflowing.
    const MOST: u64 = 1 << 31;

    pub fn samples_per_step(&self) -> u64 {
        self.batch_size * self.accumulate
    }

    pub fn stage_names(&self) -> Vec<String> {
        self.stages.iter().map(|stage| stage.name.clone()).collect()
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let counts = [
            ("epochs", self.epochs),
            ("max_steps", self.max_steps),
            ("max_batches", self.max_batches),
            ("batch_size", Some(self.batch_size)),
            ("eval_batch_size", self.eval_batch_size),
            ("accumulate", Some(self.accumulate)),
            ("samples_per_class", self.samples_per_class),
            ("log_every", Some(self.log_every)),
        ];
        for (key, count) in counts {
            let fits = count.is_none_or(|count| (1..=Self::MOST).contains(&count));
            Invalid::unless(fits, key, format!("must be from 1 to {}", Self::MOST))?;
        }
        let has_shards = self.shards.is_none_or(|shards| (1..=1024).contains(&shards));
        Invalid::unless(has_shards, "shards", "must be from 1 to 1024")?;
        if let Some(count) = self.samples_per_class {
            let holds_classes = self.batch_size.is_multiple_of(count) && self.batch_size > count;
            let message = format!("must go into `batch_size`, {}, twice or more", self.batch_size);
            Invalid::unless(holds_classes, "samples_per_class", message + ", with nothing left")?;
            Invalid::unless(self.shuffle, "samples_per_class", "needs `shuffle = true`")?;
        }
        let is_counted = matches!(self.validate_every, Period::Epochs(_) | Period::Steps(_));
        Invalid::unless(
            is_counted,
            "validate_every",
            r#"must be in epochs or steps, such as "500 steps""#,
        )?;
        let is_decay = self.ema.is_none_or(|decay| (0.0..1.0).contains(&decay));
        Invalid::unless(is_decay, "ema", "must be a decay from 0 to below 1, such as 0.999")?;
        let mut names = HashSet::new();
        for Stage { name, every, start } in &self.stages {
            Invalid::unless(!name.is_empty(), "stages", "a stage needs a name")?;
            Invalid::unless(names.insert(name), "stages", format!("lists `{name}` twice"))?;
            let message = format!("`every` and `start` of `{name}` must be at least 1");
            Invalid::unless(*every > 0 && *start != Some(0), "stages", message)?;
        }
        self.clip.map_or(Ok(()), Clip::validate).map_err(|invalid| invalid.within("clip"))
    }
}

impl Clip {
    fn validate(self) -> Result<(), Invalid> {
        Invalid::unless(
            self.norm.is_some() != self.value.is_some(),
            "",
            "needs either `norm` or `value`",
        )?;
        Invalid::unless(self.p.is_none() || self.norm.is_some(), "p", "goes with `norm`")?;
        for (key, number) in [("norm", self.norm), ("p", self.p), ("value", self.value)] {
            Invalid::unless(number.is_none_or(|number| number > 0.0), key, "must be above 0")?;
        }
        Ok(())
    }
}
