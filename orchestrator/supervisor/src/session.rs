//! One command's attempts, from the first to its result.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use orchestrator_core::checkpoint::Origin;
use orchestrator_core::experiment::{Experiment, Refusal, Source};
use orchestrator_core::journal::Journal;
use orchestrator_core::message::{Job, Placement, Plan, Resume, Summary};

use orchestrator_core::result::{Checkpoints, ObjectiveResult, RunResult, Status};
use orchestrator_core::run_dir::{Lock, RunDir};
use orchestrator_vocabulary::{Failure, FailureKind};

use crate::attempt::{self, Brief, Ending, Input, interrupt_failure};
use crate::devices::{self, LocalRanks};
use crate::installation::Installation;
use crate::plugins::Unavailable;
use crate::restart::{self, Decision};
use crate::{Outcome, Supervisor, Update};

pub struct Session<'a> {
    pub source: &'a Source,
    pub experiment: Experiment,
    pub run_dir: RunDir,
    pub lock: Option<Lock>,
    pub work: Work,
}

pub enum Work {
    Train {
        is_resumed: bool,
    },
    /// A job that saves nothing, and so is never restarted. `origin` is its checkpoint's.
    Once {
        job: Job,
        origin: Option<Box<Origin>>,
    },
}

impl Supervisor<'_> {
    pub(crate) fn supervise(&mut self, session: &Session) -> Result<Outcome, Refusal> {
        let (start, experiment) = (Instant::now(), &session.experiment);
        let available = devices::available(&experiment.launch);
        let world_size = devices::processes(&experiment.launch, &available);
        let placements = devices::assign(
            &experiment.launch,
            &available,
            &LocalRanks::all(world_size),
            world_size,
        )
        .map_err(|invalid| session.source.explain(&invalid))?;
        available.shortfall.into_iter().for_each(|cause| self.tell(Update::Warning(cause)));
        let installation = self.installation(!placements[0].gpus.is_empty())?;
        let mut result = RunResult::new(Status::Completed);
        result.run_dir = Some(session.run_dir.path().to_owned());
        result.world_size = world_size;
        let mut plan = None;
        let ending = match self.libraries(experiment, &installation) {
            Ok(libraries) => self.attempt_until_done(
                session,
                &installation,
                &libraries,
                &placements,
                &mut result,
                &mut plan,
            )?,
            Err(Unavailable::Interrupted(signal)) => Err(interrupt_failure(signal)),
            Err(Unavailable::Invalid(invalid)) => return Err(session.source.explain(&invalid)),
        };
        match ending {
            Ok(summary) => complete(&mut result, session, summary, plan.as_ref()),
            Err(failure) => fail(&mut result, session, failure, plan.as_ref()),
        }
        result.timing.total_s = start.elapsed().as_secs_f64();
        Ok(Outcome { result, refusal: None, plan })
    }

    fn attempt_until_done(
        &mut self,
        session: &Session,
        installation: &Installation,
        libraries: &BTreeMap<String, PathBuf>,
        placements: &[Placement],
        result: &mut RunResult,
        plan: &mut Option<Plan>,
    ) -> Result<Result<Summary, Failure>, Refusal> {
        let (start, mut earlier) = (Instant::now(), Vec::<Failure>::new());
        loop {
            let attempted = self.brief(session, !earlier.is_empty(), start).and_then(
                |(job, origin, journal)| {
                    let threads = threads(&session.experiment, result.world_size, origin.as_ref());
                    let brief = Brief {
                        session,
                        installation,
                        libraries,
                        placements,
                        job,
                        journal,
                        threads,
                        world_size: result.world_size,
                    };
                    attempt::run(self, &brief, &mut result.timing, plan)
                },
            );
            let failure = match attempted {
                Ok(Ending::Finished(summary)) => return Ok(Ok(*summary)),
                Ok(Ending::Failed(report)) => {
                    self.tell(Update::Failed(&report));
                    report.failure
                }
                // The run did train, so it isn't invalid: it has failed, for the reason that it
                // first did.
                Err(refusal) if !earlier.is_empty() => {
                    self.tell(Update::Warning(format!("can't restart: {refusal}")));
                    return Ok(Err(earlier.swap_remove(earlier.len() - 1)));
                }
                Err(refusal) => return Err(refusal),
            };
            let budget = if matches!(session.work, Work::Train { .. }) {
                session.experiment.launch.restarts
            } else {
                0
            };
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

    /// The job, what its state was made with, and how much of `metrics.jsonl` it has behind it.
    fn brief(
        &mut self,
        session: &Session,
        is_restart: bool,
        start: Instant,
    ) -> Result<(Job, Option<Origin>, Journal), Refusal> {
        let goes_on = match &session.work {
            Work::Once { job, origin } => {
                return Ok((job.clone(), origin.as_deref().cloned(), Journal::default()));
            }
            Work::Train { is_resumed } => *is_resumed || is_restart,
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
                Journal::default(),
            ));
        };
        let job = Job::Train {
            resume: Some(Resume { checkpoint: checkpoint.path, changes }),
            spent: start.elapsed(),
        };
        Ok((job, Some(checkpoint.manifest.origin), checkpoint.manifest.progress.journal))
    }
}

/// The same bits need the same threads, so a run keeps those it had.
fn threads(experiment: &Experiment, world_size: u32, origin: Option<&Origin>) -> u32 {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let before =
        origin.filter(|origin| origin.world_size == world_size).map(|origin| origin.threads);
    experiment.launch.threads.0.map(Into::into).or(before).unwrap_or((cores / world_size).max(1))
}

fn objective(
    session: &Session,
    plan: Option<&Plan>,
    value: Option<f64>,
) -> Option<ObjectiveResult> {
    let metric = session.experiment.objective.metric.clone();
    let is_followed = !matches!(session.work, Work::Once { job: Job::Evaluate { .. }, .. });
    plan.filter(|_| is_followed).map(|plan| ObjectiveResult { metric, goal: plan.goal, value })
}

fn complete(result: &mut RunResult, session: &Session, summary: Summary, plan: Option<&Plan>) {
    let store = session.run_dir.checkpoints();
    if matches!(session.work, Work::Train { .. }) {
        result.checkpoints = Checkpoints {
            last: Some(store.path_of(summary.steps)),
            best: summary.best.map(|(step, _)| store.path_of(step)),
        };
    }
    result.objective = objective(session, plan, summary.best.map(|(_, value)| value));
    (result.stop_reason, result.epochs, result.steps, result.metrics) =
        (summary.stop_reason, summary.epochs, summary.steps, summary.metrics);
}

/// The result then describes the newest checkpoint.
fn fail(result: &mut RunResult, session: &Session, mut failure: Failure, plan: Option<&Plan>) {
    result.status =
        if failure.kind == FailureKind::Interrupt { Status::Interrupted } else { Status::Failed };
    result.objective = objective(session, plan, None);
    let store = session.run_dir.checkpoints();
    if let Some(progress) = store.newest_manifest().map(|manifest| manifest.progress) {
        (result.epochs, result.steps) = (progress.position.epoch, progress.position.step);
        result.metrics = progress
            .scores
            .iter()
            .map(|(phase, metrics)| (phase.to_string(), metrics.clone()))
            .collect();
        result.checkpoints = Checkpoints {
            last: Some(store.path_of(result.steps)),
            best: progress.best.map(|best| store.path_of(best.step)),
        };
        failure.saved_step = Some(result.steps);
    }
    result.failure = Some(failure);
}
