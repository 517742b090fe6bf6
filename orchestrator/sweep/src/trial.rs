//! A trial, and how its outcome follows from those of its runs.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_store::packed::{Pack, PackedReading};
use orchestrator_store::result::{RunResult, Status};
use orchestrator_vocabulary::{Failure, FailureKind};
use serde::{Deserialize, Serialize};

use crate::definition::Definition;
use crate::statistics::{self, BySplit, Statistic, deviation, mean};
use crate::{Point, RepeatResult, Space, TrialResult, TrialStatus};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub number: u32,
    pub point: Point,
    /// Its first share's. The same bits need the same threads, so it keeps them.
    pub threads: u32,
    /// At each rung that it has reached, the mean of its runs' best values so far.
    pub rungs: Vec<Option<f64>>,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// A lone run isn't stored, since its outcome is the trial's.
    #[serde(default, skip_serializing_if = "is_lone")]
    pub runs: Vec<Outcome>,
}

fn is_lone(runs: &[Outcome]) -> bool {
    runs.len() <= 1
}

/// How a run or a trial stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub status: TrialStatus,
    pub objective: Option<f64>,
    pub metrics: <BySplit as Pack>::Packed,
    pub failure: Option<Failure>,
}

impl Outcome {
    pub fn new(status: TrialStatus) -> Self {
        Self { status, objective: None, metrics: BTreeMap::new(), failure: None }
    }

    pub fn is_open(&self) -> bool {
        use TrialStatus::{Interrupted, Running, Unstarted};
        matches!(self.status, Unstarted | Running | Interrupted)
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

    fn unpacked(&self) -> BySplit {
        BySplit::unpack(&self.metrics).unwrap_or_default()
    }
}

impl Trial {
    pub fn new(number: u32, point: Point, threads: u32, runs: usize) -> Self {
        let runs = vec![Outcome::new(TrialStatus::Unstarted); runs];
        let outcome = Outcome::new(TrialStatus::Running);
        Self { number, point, threads, rungs: Vec::new(), outcome, runs }
    }

    pub fn restore_lone_run(&mut self) {
        if self.runs.is_empty() {
            self.runs.push(self.outcome.clone());
        }
    }

    pub fn is_open(&self) -> bool {
        self.outcome.is_open()
    }

    /// Leaves it for a later command, or for later in this one.
    pub fn suspend(&mut self) {
        let running = self.runs.iter_mut().filter(|run| run.status == TrialStatus::Running);
        running.for_each(|run| run.status = TrialStatus::Interrupted);
        self.update(TrialStatus::Interrupted);
    }

    /// Brings its outcome up to date with its runs'. It has the status `otherwise` unless they
    /// have ended it.
    pub fn update(&mut self, otherwise: TrialStatus) {
        use TrialStatus::{Completed, Failed, Interrupted, Pruned};
        let any = |status| self.runs.iter().any(|run| run.status == status);
        let ended = [Failed, Pruned].into_iter().find(|status| any(*status));
        let is_complete = self.runs.iter().all(|run| run.status == Completed);
        let status = ended.unwrap_or(if is_complete { Completed } else { otherwise });
        self.outcome.status = status;

        let mut numbered = self.runs.iter().zip(1..);
        let cause = numbered.find_map(|(run, number)| {
            let is_cause = run.status == status && matches!(status, Failed | Interrupted);
            Some((run.failure.clone().filter(|_| is_cause)?, number))
        });
        self.outcome.failure = cause.map(|(mut failure, number)| {
            if !is_lone(&self.runs) {
                failure.message.insert_str(0, &format!("run {number}: "));
            }
            failure
        });
        self.outcome.objective = self.objective(mean);
        self.outcome.metrics = self.metrics(mean).pack();
    }

    fn objective(&self, statistic: Statistic) -> Option<f64> {
        statistics::of_numbers(self.runs.iter().map(|run| run.objective), statistic)
    }

    /// Nothing while only some of several runs have a score: those may be the lucky ones.
    fn metrics(&self, statistic: Statistic) -> BySplit {
        if !is_lone(&self.runs) && self.outcome.objective.is_none() {
            return BySplit::new();
        }
        statistics::of_metrics(&Vec::from_iter(self.runs.iter().map(Outcome::unpacked)), statistic)
    }

    /// Without its large matrices, for what is written again after every run.
    pub fn brief_result(&self, definition: &Definition) -> TrialResult {
        let mut brief = self.clone();
        let outcomes = brief.runs.iter_mut().chain([&mut brief.outcome]);
        for metrics in outcomes.flat_map(|outcome| outcome.metrics.values_mut()) {
            metrics.retain(|_, reading| matches!(reading, PackedReading::Plain(_)));
        }
        brief.result(definition)
    }

    pub fn result(&self, definition: &Definition) -> TrialResult {
        let params = |space: &Space, point: &Point| {
            let json = |(key, value)| (key, serde_json::to_value(value).unwrap_or_default());
            space.params(point).into_iter().map(json).collect()
        };
        let of_run = |(index, run): (usize, &Outcome)| RepeatResult {
            params: params(&definition.repeat, &definition.repeat.nth(index as u64)),
            status: run.status,
            objective: run.objective,
            run_dir: definition.folder_of(self, Some(index)),
            metrics: run.unpacked(),
            failure: run.failure.clone(),
        };
        let is_repeated = definition.is_repeated();
        TrialResult {
            number: self.number,
            params: params(&definition.space, &self.point),
            status: self.outcome.status,
            objective: self.outcome.objective,
            objective_std: self.objective(deviation),
            run_dir: definition.folder_of(self, None),
            metrics: self.outcome.unpacked(),
            std: is_repeated.then(|| self.metrics(deviation)),
            runs: self.runs.iter().enumerate().filter(|_| is_repeated).map(of_run).collect(),
            failure: self.outcome.failure.clone(),
        }
    }
}

impl Definition<'_> {
    /// The point of `varied` at which a trial's run with this index is.
    pub fn point_of(&self, trial: &Trial, run: usize) -> Point {
        [trial.point.clone(), self.repeat.nth(run as u64)].concat()
    }

    /// A trial's folder within the sweep's, or that of one of its runs.
    pub fn folder_of(&self, trial: &Trial, run: Option<usize>) -> PathBuf {
        let mut folder = PathBuf::from(format!("trials/{:04}", trial.number));
        let digits = self.runs_per_trial().to_string().len();
        let run = run.filter(|_| self.is_repeated());
        folder.extend(run.map(|run| format!("run-{:0digits$}", run + 1)));
        folder
    }

    pub fn experiment_of(&self, trial: &Trial, run: usize) -> Result<Experiment, Refusal> {
        let mut experiment = self.experiment_at(&self.point_of(trial, run))?;
        let launch = &mut experiment.launch;
        let each = trial.threads / launch.processes.0.map_or(1, Into::into);
        launch.threads.0.get_or_insert(NonZeroU32::new(each).unwrap_or(NonZeroU32::MIN));
        Ok(experiment)
    }
}
