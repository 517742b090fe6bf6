//! One command's attempts, from the first to its result.

use std::time::Instant;

use orchestrator_config::experiment::Refusal;
use orchestrator_install::{Host, StartError};
use orchestrator_protocol::message::{Job, Plan, Resume, Summary};
use orchestrator_store::checkpoint::Origin;
use orchestrator_store::metrics_log::LogPosition;
use orchestrator_store::result::{RunResult, Status};
use orchestrator_vocabulary::{Failure, FailureKind};

use super::context::Context;
use super::digests;
use super::dispatch::Dispatcher;
use super::launch::LaunchSpec;
use super::outputs::Outputs;
use super::resources::Resources;
use super::resume::starting_point;
use super::session::{Session, Work};
use crate::attempt::restart::{self, Decision};
use crate::cluster::{Head, Membership, Proposal};
use crate::update::{Outcome, Report, Update};

pub fn supervise(
    context: &mut Context,
    head: Option<&mut Head>,
    session: &Session,
) -> Result<Outcome, Refusal> {
    let (start, mut result, mut plan) = (Instant::now(), RunResult::new(Status::Completed), None);
    let ending = match Resources::find(context, session.source, &session.experiment) {
        Ok(resources) => {
            let (result, plan, start) = (&mut result, &mut plan, Instant::now());
            Attempts { context, head, session, resources, start, result, plan }.until_done()?
        }
        Err(StartError::Failed(failure)) => Err(*failure),
        Err(StartError::Refused(refusal)) => return Err(*refusal),
    };
    match ending {
        Ok(summary) => session.complete(&mut result, summary, plan.as_ref()),
        Err(failure) => session.fail(&mut result, failure, plan.as_ref()),
    }
    result.run_dir = Some(session.folder().path().to_owned());
    result.timing.total_s = start.elapsed().as_secs_f64();
    Ok(Outcome { result, refusal: None, plan })
}

struct Attempts<'a, 'b> {
    context: &'a mut Context<'b>,
    head: Option<&'a mut Head>,
    session: &'a Session<'a>,
    resources: Resources,
    start: Instant,
    result: &'a mut RunResult,
    plan: &'a mut Option<Plan>,
}

impl Attempts<'_, '_> {
    fn until_done(mut self) -> Result<Result<Summary, Failure>, Refusal> {
        let mut earlier = Vec::<Failure>::new();
        loop {
            let failure = match self.attempt() {
                Ok(Ok(summary)) => return Ok(Ok(summary)),
                Ok(Err(report)) => {
                    self.context.tell(Update::Failed(&report));
                    report.failure
                }
                Err(StartError::Failed(failure))
                    if earlier.is_empty() || failure.kind == FailureKind::Interrupt =>
                {
                    self.context.tell(Update::Failed(&Report::bare((*failure).clone())));
                    return Ok(Err(*failure));
                }
                Err(StartError::Refused(refusal)) if earlier.is_empty() => return Err(*refusal),
                // The run did train, so it isn't invalid: it has failed, for the reason that it
                // first did.
                Err(error) => {
                    self.context.warn(format!("can't restart: {error}"));
                    return Ok(Err(earlier.swap_remove(earlier.len() - 1)));
                }
            };
            let budget = self.session.restarts();
            if let Decision::GiveUp(reason) = restart::decide(&failure, &earlier, budget) {
                reason.into_iter().for_each(|reason| self.context.warn(reason));
                return Ok(Err(failure));
            }
            // A signal that came while the failure was being dealt with still means "stop".
            if let Some(interrupt) = self.context.interrupt() {
                return Ok(Err(interrupt));
            }
            self.context.inbox.discard_kept();
            earlier.push(failure);
            self.result.restarts += 1;
            self.context.note(format!("restarting ({} of {budget})", self.result.restarts));
        }
    }

    fn attempt(&mut self) -> Result<Result<Summary, Report>, StartError> {
        let Session { source, experiment, run_dir, lock, work } = self.session;
        let is_restart = self.result.restarts > 0;
        let proposal = Proposal {
            source,
            experiment,
            run_dir,
            trains: self.session.trains(),
            may_resume: is_restart || matches!(work, Work::Train { may_resume: true, .. }),
            may_restart: self.result.restarts < self.session.restarts(),
        };
        let (head, own) = (self.head.as_deref_mut(), self.resources.readiness(experiment));
        let members = Membership::agree(head, &proposal, &own, &mut *self.context.watcher)?;
        self.result.world_size = members.world_size();
        let (job, origin, position) = self.job(is_restart)?;
        origin.iter().filter(|_| !is_restart).for_each(|origin| self.warn_of_changed_code(origin));

        // The same bits need the same threads, so a run keeps those it had.
        let before = origin.filter(|origin| origin.world_size == members.world_size());
        let threads =
            experiment.launch.threads.0.map(Into::into).or(before.map(|origin| origin.threads));
        let threads = threads.unwrap_or(members.cores_per_rank.max(1));
        let head = self.head.as_deref();
        let (assignment, listener) = members.assign_head(head, &self.context.layout, threads)?;
        if let Some(head) = head {
            members.start_others(head, &proposal, &job, &assignment, &mut *self.context.watcher)?;
        }

        let (lock, resources) = (lock.as_ref().map(|lock| &lock.workers), &self.resources);
        let spec = LaunchSpec { experiment, run_dir, lock, resources, job, assignment };
        let outputs = Outputs::new(&spec, position);
        let dispatcher =
            Dispatcher::start(self.context, head, &members.ranks, &spec, outputs, listener)?;
        Ok(dispatcher.run(source, &mut self.result.timing, self.plan)?)
    }

    /// With what its state was made with, and how much of `metrics.jsonl` it has behind it.
    fn job(&mut self, is_restart: bool) -> Result<(Job, Option<Origin>, LogPosition), Refusal> {
        let Session { source, experiment, run_dir, work, .. } = self.session;
        let goes_on = match work {
            Work::Once { job, origin } => {
                return Ok((job.clone(), origin.as_deref().cloned(), LogPosition::default()));
            }
            Work::Train { is_resumed, .. } => {
                *is_resumed || is_restart || !run_dir.checkpoints().steps().is_empty()
            }
        };
        let point = goes_on.then(|| starting_point(self.context, run_dir, source, experiment));
        let (point, spent) = (point.transpose()?.flatten(), self.start.elapsed());
        let Some((checkpoint, changes)) = point else {
            if goes_on {
                let text = "the run has no checkpoint yet, so it starts from its beginning";
                self.context.note(text.into());
            }
            return Ok((Job::Train { resume: None, spent }, None, LogPosition::default()));
        };
        let (resume, manifest) =
            (Some(Resume { checkpoint: checkpoint.path, changes }), checkpoint.manifest);
        Ok((Job::Train { resume, spent }, Some(manifest.origin), manifest.progress.metrics_log))
    }

    fn warn_of_changed_code(&mut self, origin: &Origin) {
        for (key, then) in &origin.digests {
            if self.resources.digests.get(key).is_some_and(|now| now != then) {
                let subject = digests::subject(&self.session.experiment, key);
                self.context.warn(format!("{subject} has changed since the checkpoint was saved"));
            }
        }
    }
}
