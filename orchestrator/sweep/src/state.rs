//! `sweep.json`: all that a sweep knows. Its other files are made from this.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_vocabulary::{Failure, FailureKind, Goal};
use serde::{Deserialize, Serialize};

use crate::sampler::History;
use crate::trial::Trial;
use crate::{Objective, Point, TrialStatus};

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
    /// Where it was read, since the space and `repeat` may hold keys that change it.
    pub point: Point,
    /// By split.
    pub fingerprints: BTreeMap<String, String>,
    /// Of the user's code, by the key of each plugin's table. The first release kept none.
    #[serde(default)]
    pub digests: Option<BTreeMap<String, String>>,
}

impl State {
    /// The trials with a value, best first: the completed, then the pruned by how far they came.
    fn ranked(&self) -> Vec<&Trial> {
        let sign = if self.objective.goal == Goal::Min { 1.0 } else { -1.0 };
        let reach = |trial: &Trial| match trial.outcome.status {
            TrialStatus::Completed => usize::MAX,
            _ => trial.rungs.len(),
        };
        let mut scored: Vec<_> = self
            .trials
            .iter()
            .filter_map(|trial| Some((trial, sign * trial.outcome.objective?)))
            .collect();
        scored.sort_by(|a, b| reach(b.0).cmp(&reach(a.0)).then(a.1.total_cmp(&b.1)));
        scored.into_iter().map(|(trial, _)| trial).collect()
    }

    pub fn best(&self) -> Option<&Trial> {
        self.ranked()
            .first()
            .copied()
            .filter(|trial| trial.outcome.status == TrialStatus::Completed)
    }

    pub fn history(&self) -> History<'_> {
        let unranked = self.trials.iter().filter(|trial| trial.outcome.objective.is_none());
        History {
            ranked: self.ranked().into_iter().map(|trial| &trial.point).collect(),
            unranked: unranked.map(|trial| &trial.point).collect(),
        }
    }

    /// What trials had at `rung`. One that went on to fail must not get sound ones pruned.
    pub fn values_at(&self, rung: usize) -> Vec<Option<f64>> {
        let sound = self.trials.iter().filter(|trial| trial.outcome.status != TrialStatus::Failed);
        sound.filter_map(|trial| trial.rungs.get(rung).copied()).collect()
    }

    /// Why no trial completed: the commonest cause.
    pub fn failure(&self) -> Failure {
        let causes: Vec<_> = self
            .trials
            .iter()
            .filter_map(|trial| Some((trial, trial.outcome.failure.as_ref()?)))
            .collect();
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
