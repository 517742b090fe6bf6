//! `sweep.json`: all that a sweep knows. Its other files are made from this.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use orchestrator_store::number::Metrics;
use orchestrator_store::packed::{Pack, PackedReading};
use orchestrator_store::result::{RunResult, Status};
use orchestrator_vocabulary::{Failure, FailureKind, Goal};
use serde::{Deserialize, Serialize};

use crate::sampler::History;
use crate::{Objective, Point, Space, TrialResult, TrialStatus};

type BySplit = BTreeMap<String, Metrics>;

/// Raised when an older program would misread the file. A new field needs a default instead.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub format: u32,
    /// The TOML that the trials were made from, to tell what a resumed sweep changes.
    pub experiment: String,
    pub objective: Objective,
    /// The ranges that were found to take whole numbers only.
    pub integers: BTreeSet<String>,
    #[serde(default)]
    pub data: Option<ProbedData>,
    pub trials: Vec<Trial>,
}

/// The data as the sweep first found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbedData {
    /// Where it was read, since the space may hold keys that change it.
    pub point: Point,
    /// By split.
    pub fingerprints: BTreeMap<String, String>,
    /// Of the user's code, by the key of each plugin's table. The first release kept none.
    #[serde(default)]
    pub digests: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub number: u32,
    pub point: Point,
    /// Its first share's. The same bits need the same threads, so it keeps them.
    pub threads: u32,
    pub status: TrialStatus,
    pub objective: Option<f64>,
    /// Its best value so far at each rung that it has reached.
    pub rungs: Vec<Option<f64>>,
    pub metrics: <BySplit as Pack>::Packed,
    pub failure: Option<Failure>,
}

impl Trial {
    pub fn new(number: u32, point: Point, threads: u32) -> Self {
        Self {
            number,
            point,
            threads,
            status: TrialStatus::Running,
            objective: None,
            rungs: Vec::new(),
            metrics: BTreeMap::new(),
            failure: None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status, TrialStatus::Running | TrialStatus::Interrupted)
    }

    /// Within the sweep's folder.
    pub fn run_dir(&self) -> PathBuf {
        format!("trials/{:04}", self.number).into()
    }

    pub fn fail(&mut self, failure: Failure) {
        (self.status, self.objective, self.failure) = (TrialStatus::Failed, None, Some(failure));
    }

    /// Ends it with this value of `metric`; with none, it has failed.
    pub fn score(&mut self, status: TrialStatus, metric: &str, value: Option<f64>) {
        (self.status, self.objective) = (status, value);
        if value.is_none() {
            self.fail(Failure::new(FailureKind::NonFinite, format!("{metric} was never finite")));
        }
    }

    pub fn conclude(&mut self, result: RunResult, metric: &str) {
        (self.metrics, self.failure) = (result.metrics.pack(), result.failure);
        let value = result.objective.and_then(|objective| objective.value);
        match result.status {
            Status::Completed => self.score(TrialStatus::Completed, metric, value),
            Status::Interrupted => self.status = TrialStatus::Interrupted,
            _ => self.status = TrialStatus::Failed,
        }
    }

    /// Without its large matrices, for what is written again after every trial.
    pub fn brief_result(&self, space: &Space) -> TrialResult {
        let mut brief = self.clone();
        for metrics in brief.metrics.values_mut() {
            metrics.retain(|_, reading| matches!(reading, PackedReading::Plain(_)));
        }
        brief.result(space)
    }

    pub fn result(&self, space: &Space) -> TrialResult {
        let json = |(key, value)| (key, serde_json::to_value(value).unwrap_or_default());
        TrialResult {
            number: self.number,
            params: space.params(&self.point).into_iter().map(json).collect(),
            status: self.status,
            objective: self.objective,
            run_dir: self.run_dir(),
            metrics: BySplit::unpack(&self.metrics).unwrap_or_default(),
            failure: self.failure.clone(),
        }
    }
}

impl State {
    /// The trials with a value, best first: the completed, then the pruned by how far they came.
    fn ranked(&self) -> Vec<&Trial> {
        let sign = if self.objective.goal == Goal::Min { 1.0 } else { -1.0 };
        let reach = |trial: &Trial| match trial.status {
            TrialStatus::Completed => usize::MAX,
            _ => trial.rungs.len(),
        };
        let mut scored: Vec<_> =
            self.trials.iter().filter_map(|trial| Some((trial, sign * trial.objective?))).collect();
        scored.sort_by(|a, b| reach(b.0).cmp(&reach(a.0)).then(a.1.total_cmp(&b.1)));
        scored.into_iter().map(|(trial, _)| trial).collect()
    }

    pub fn best(&self) -> Option<&Trial> {
        self.ranked().first().copied().filter(|trial| trial.status == TrialStatus::Completed)
    }

    pub fn history(&self) -> History<'_> {
        let unranked = self.trials.iter().filter(|trial| trial.objective.is_none());
        History {
            ranked: self.ranked().into_iter().map(|trial| &trial.point).collect(),
            unranked: unranked.map(|trial| &trial.point).collect(),
        }
    }

    /// What trials had at `rung`. One that went on to fail must not get sound ones pruned.
    pub fn values_at(&self, rung: usize) -> Vec<Option<f64>> {
        let sound = self.trials.iter().filter(|trial| trial.status != TrialStatus::Failed);
        sound.filter_map(|trial| trial.rungs.get(rung).copied()).collect()
    }

    /// Why no trial completed: the commonest cause.
    pub fn failure(&self) -> Failure {
        let causes: Vec<_> =
            self.trials.iter().filter_map(|trial| Some((trial, trial.failure.as_ref()?))).collect();
        let alike = |kind| causes.iter().filter(|(_, cause)| cause.kind == kind).count();
        let Some((trial, cause)) = causes.iter().rev().max_by_key(|(_, cause)| alike(cause.kind))
        else {
            return Failure::new(FailureKind::Error, "no trial completed");
        };
        let message = format!(
            "no trial completed; {} of {} ended as trial {} did: {}",
            alike(cause.kind),
            self.trials.len(),
            trial.number,
            cause.message
        );
        Failure::new(cause.kind, message)
    }
}
