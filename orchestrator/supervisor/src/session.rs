//! One command's attempts, from the first to its result.

use std::time::Instant;

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_protocol::message::{Job, Plan, Resume, Summary};
use orchestrator_store::checkpoint::Origin;
use orchestrator_store::metrics_log::LogPosition;
use orchestrator_store::result::{ObjectiveResult, RunResult, Status};
use orchestrator_store::run_dir::{Lock, RunDir};
use orchestrator_vocabulary::{Failure, FailureKind};

use crate::attempt::{self, Brief, Ending, Input, Posting, interrupt_failure};
use crate::cluster::Setback;
use crate::equipment::Equipment;
use crate::restart::{self, Decision};
use crate::{Outcome, Report, Supervisor, Update, digests};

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

impl Supervisor<'_> {
    pub(crate) fn supervise(&mut self, session: &Session) -> Result<Outcome, Refusal> {
        let (start, experiment) = (Instant::now(), &session.experiment);
        let mut result = RunResult::new(Status::Completed);

        let mut plan = None;
        let ending = match self.equip(session.source, experiment) {
            Ok(equipment) => {
                self.attempt_until_done(session, &equipment, &mut result, &mut plan)?
            }
            Err(Setback::Failed(failure)) => Err(*failure),
            Err(Setback::Refused(refusal)) => return Err(*refusal),
        };
        match ending {
            Ok(summary) => complete(&mut result, session, summary, plan.as_ref()),
            Err(failure) => fail(&mut result, session, failure, plan.as_ref()),
        }
        result.run_dir = Some(session.folder().path().to_owned());
        result.timing.total_s = start.elapsed().as_secs_f64();
        Ok(Outcome { result, refusal: None, plan })
    }

    fn attempt_until_done(
        &mut self,
        session: &Session,
        equipment: &Equipment,
        result: &mut RunResult,
        plan: &mut Option<Plan>,
    ) -> Result<Result<Summary, Failure>, Refusal> {
        let (start, mut earlier) = (Instant::now(), Vec::<Failure>::new());
        loop {
            let failure = match self.attempt(session, equipment, start, result, plan) {
                Ok(Ending::Finished(summary)) => return Ok(Ok(*summary)),
                Ok(Ending::Failed(report)) => {
                    self.tell(Update::Failed(&report));
                    report.failure
                }
                Err(Setback::Failed(failure))
                    if earlier.is_empty() || failure.kind == FailureKind::Interrupt =>
                {
                    self.tell(Update::Failed(&Report::bare((*failure).clone())));
                    return Ok(Err(*failure));
                }
                Err(Setback::Refused(refusal)) if earlier.is_empty() => return Err(*refusal),
                // The run did train, so it isn't invalid: it has failed, for the reason that it
                // first did.
                Err(setback) => {
                    self.tell(Update::Warning(format!("can't restart: {setback}")));
                    return Ok(Err(earlier.swap_remove(earlier.len() - 1)));
                }
            };
            let budget = session.restarts();
            if let Decision::GiveUp(reason) = restart::decide(&failure, &earlier, budget) {
                reason.into_iter().for_each(|reason| self.tell(Update::Warning(reason)));
                return Ok(Err(failure));
            }
            // A signal that came while the failure was being dealt with still means "stop".
            if let Some(Input::Signal(signal)) =
                self.inputs.try_iter().find(|input| matches!(input, Input::Signal(_)))
            {
                return Ok(Err(interrupt_failure(signal)));
            }
            earlier.push(failure);
            result.restarts += 1;
            self.tell(Update::Note(format!("restarting ({} of {budget})", result.restarts)));
        }
    }

    fn attempt(
        &mut self,
        session: &Session,
        equipment: &Equipment,
        start: Instant,
        result: &mut RunResult,
        plan: &mut Option<Plan>,
    ) -> Result<Ending, Setback> {
        let (experiment, is_restart) = (&session.experiment, result.restarts > 0);
        let crew = self.convene(session, equipment, is_restart)?;
        result.world_size = crew.world_size();
        let (job, origin, journal) = self.brief(session, is_restart, start)?;
        for (key, then) in origin.iter().filter(|_| !is_restart).flat_map(|origin| &origin.digests)
        {
            if equipment.digests.get(key).is_some_and(|now| now != then) {
                let subject = digests::subject(experiment, key);
                self.tell(Update::Warning(format!(
                    "{subject} has changed since the checkpoint was saved"
                )));
            }
        }
        // The same bits need the same threads, so a run keeps those it had.
        let before = origin.filter(|origin| origin.world_size == result.world_size);
        let threads =
            experiment.launch.threads.0.map(Into::into).or(before.map(|origin| origin.threads));
        let threads = threads.unwrap_or(crew.cores_per_rank.max(1));
        let may_restart = result.restarts < session.restarts();
        let (berth, listener) = self.embark(session, &crew, &job, threads, may_restart)?;
        let lock = session.lock.as_ref().map(|lock| &lock.workers);
        let posting =
            Posting { experiment, run_dir: &session.run_dir, lock, equipment, job, berth };
        let brief = Brief { session, posting, journal, ranks: &crew.ranks };
        Ok(attempt::run(self, &brief, listener, &mut result.timing, plan)?)
    }

    /// The job, what its state was made with, and how much of `metrics.jsonl` it has behind it.
    fn brief(
        &mut self,
        session: &Session,
        is_restart: bool,
        start: Instant,
    ) -> Result<(Job, Option<Origin>, LogPosition), Refusal> {
        let goes_on = match &session.work {
            Work::Once { job, origin } => {
                return Ok((job.clone(), origin.as_deref().cloned(), LogPosition::default()));
            }
            Work::Train { is_resumed, .. } => {
                *is_resumed || is_restart || !session.run_dir.checkpoints().steps().is_empty()
            }
        };
        let point = if goes_on {
            self.starting_point(&session.run_dir, session.source, &session.experiment)?
        } else {
            None
        };
        let Some((checkpoint, changes)) = point else {
            if goes_on {
                self.tell(Update::Note(
                    "the run has no checkpoint yet, so it starts from its beginning".into(),
                ));
            }
            return Ok((
                Job::Train { resume: None, spent: start.elapsed() },
                None,
                LogPosition::default(),
            ));
        };
        let job = Job::Train {
            resume: Some(Resume { checkpoint: checkpoint.path, changes }),
            spent: start.elapsed(),
        };
        Ok((job, Some(checkpoint.manifest.origin), checkpoint.manifest.progress.metrics_log))
    }
}

impl Session<'_> {
    fn restarts(&self) -> u32 {
        let may_restart = matches!(self.work, Work::Train { .. }) && self.folder() == self.run_dir;
        if may_restart { self.experiment.launch.restarts } else { 0 }
    }

    /// Where the run's files go now: `run_dir`, unless that was moved or deleted.
    pub fn folder(&self) -> RunDir {
        self.run_dir.held_with(self.lock.as_ref().map(|lock| &lock.workers))
    }
}

pub fn status_after(failure: &Failure) -> Status {
    if failure.kind == FailureKind::Interrupt { Status::Interrupted } else { Status::Failed }
}

fn objective(
    session: &Session,
    plan: Option<&Plan>,
    value: Option<f64>,
) -> Option<ObjectiveResult> {
    let metric = session.experiment.objective.metric.clone();
    let is_followed = !matches!(session.work, Work::Once { job: Job::Evaluate { .. }, .. });
    plan.filter(|_| is_followed).map(|plan| ObjectiveResult::new(metric, plan.goal, value))
}

fn complete(result: &mut RunResult, session: &Session, summary: Summary, plan: Option<&Plan>) {
    let store = session.folder().checkpoints();
    if matches!(session.work, Work::Train { .. }) {
        result.checkpoints.last = Some(store.path_of(summary.steps));
        result.checkpoints.best = summary.best.map(|(step, _)| store.path_of(step));
    }
    result.objective = objective(session, plan, summary.best.map(|(_, value)| value));
    (result.stop_reason, result.epochs, result.steps, result.metrics) =
        (summary.stop_reason, summary.epochs, summary.steps, summary.metrics);
}

/// The result then describes the newest checkpoint.
fn fail(result: &mut RunResult, session: &Session, mut failure: Failure, plan: Option<&Plan>) {
    result.status = status_after(&failure);
    result.objective = objective(session, plan, None);
    let store = session.folder().checkpoints();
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
