//! One command's work, and the result that it comes to.

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_protocol::message::{Job, Plan, Summary};
use orchestrator_store::checkpoint::Origin;
use orchestrator_store::result::{ObjectiveResult, RunResult, Status};
use orchestrator_store::run_dir::{Lock, RunDir};
use orchestrator_vocabulary::{Failure, FailureKind, Invalid, unknown_name};

pub struct Session<'a> {
    pub source: &'a Source,
    pub experiment: Experiment,
    pub run_dir: RunDir,
    pub lock: Option<Lock>,
    pub work: Work,
}

pub enum Work {
    /// With `may_resume`, a checkpoint that only another node holds is continued too.
    Train { is_resumed: bool, may_resume: bool },
    /// A job that saves nothing, and so is never restarted. `origin` is its checkpoint's.
    Once { job: Job, origin: Option<Box<Origin>> },
}

impl Session<'_> {
    pub fn trains(&self) -> bool {
        matches!(self.work, Work::Train { .. })
    }

    /// Whether another attempt could continue this one's work.
    pub fn may_go_on(&self) -> bool {
        self.trains() && self.folder() == self.run_dir
    }

    pub fn restarts(&self) -> u32 {
        if self.may_go_on() { self.experiment.launch.restarts } else { 0 }
    }

    /// Where the run's files go now: `run_dir`, unless that was moved or deleted.
    pub fn folder(&self) -> RunDir {
        self.run_dir.held_with(self.lock.as_ref().map(|lock| &lock.workers))
    }

    fn objective(&self, plan: Option<&Plan>, value: Option<f64>) -> Option<ObjectiveResult> {
        let metric = self.experiment.objective.metric.clone();
        let is_followed = !matches!(self.work, Work::Once { job: Job::Evaluate { .. }, .. });
        plan.filter(|_| is_followed).map(|plan| ObjectiveResult::new(metric, plan.goal, value))
    }

    pub fn complete(&self, result: &mut RunResult, summary: Summary, plan: Option<&Plan>) {
        let store = self.folder().checkpoints();
        if self.trains() {
            result.checkpoints.last = Some(store.path_of(summary.steps));
            result.checkpoints.best = summary.best.map(|(step, _)| store.path_of(step));
        }
        result.objective = self.objective(plan, summary.best.map(|(_, value)| value));
        (result.stop_reason, result.epochs, result.steps, result.metrics) =
            (summary.stop_reason, summary.epochs, summary.steps, summary.metrics);
    }

    /// The result then describes the newest checkpoint.
    pub fn fail(&self, result: &mut RunResult, mut failure: Failure, plan: Option<&Plan>) {
        let is_interrupt = failure.kind == FailureKind::Interrupt;
        result.status = if is_interrupt { Status::Interrupted } else { Status::Failed };
        result.objective = self.objective(plan, None);
        let store = self.folder().checkpoints();
        if let Some(progress) = store.newest_manifest().map(|manifest| manifest.progress) {
            (result.epochs, result.steps) = (progress.position.epoch, progress.position.step);
            result.metrics = progress
                .scores
                .iter()
                .map(|(phase, metrics)| (phase.to_string(), metrics.clone()))
                .collect();
            result.checkpoints.last = Some(store.path_of(result.steps));
            result.checkpoints.best = progress.best.map(|best| store.path_of(best.step));
            failure.saved_step = Some(result.steps);
        }
        result.failure = Some(failure);
    }
}

pub fn check_split(source: &Source, experiment: &Experiment, split: &str) -> Result<(), Refusal> {
    if experiment.data.contains_key(split) {
        return Ok(());
    }
    let message = unknown_name("split", split, &Vec::from_iter(experiment.data.keys()));
    Err(source.explain(&Invalid::new("data", message)))
}
