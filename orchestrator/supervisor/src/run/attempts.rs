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
use crate::attempt::regroup::{self, Regroup, Setback};
use crate::attempt::restart::{self, Decision};
use crate::cluster::{Head, Membership, Proposal};
use crate::update::{Outcome, Report, Update};
use crate::{devices, failure};

pub fn supervise(
    context: &mut Context,
    head: Option<&mut Head>,
    session: &Session,
) -> Result<Outcome, Refusal> {
    let (start, mut result, mut plan) = (Instant::now(), RunResult::new(Status::Completed), None);
    let ending = match Resources::find(context, session.source, &session.experiment) {
        Ok(resources) => {
            let (result, plan, start) = (&mut result, &mut plan, Instant::now());
            let (is_first, trained_with) = (true, None);
            Attempts {
                context,
                head,
                session,
                resources,
                start,
                is_first,
                trained_with,
                result,
                plan,
            }
            .until_done()?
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
    super::timing::advice(&result.timing)
        .into_iter()
        .for_each(|text| context.tell(Update::Note(text)));
    Ok(Outcome { result, refusal: None, plan })
}

struct Attempts<'a, 'b> {
    context: &'a mut Context<'b>,
    head: Option<&'a mut Head>,
    session: &'a Session<'a>,
    resources: Resources,
    start: Instant,
    /// Until workers have run, and not been refused.
    is_first: bool,
    /// The other nodes of the last attempt that began to train.
    trained_with: Option<Vec<(u32, u64)>>,
    result: &'a mut RunResult,
    plan: &'a mut Option<Plan>,
}

impl Attempts<'_, '_> {
    fn until_done(mut self) -> Result<Result<Summary, Failure>, Refusal> {
        let mut earlier = Vec::<Failure>::new();
        loop {
            let mut ending = self.attempt();
            if let Ok(Err(report)) = &mut ending {
                fail_if_unsaved(report);
            }
            if self.regroups(&ending) {
                if let Some(interrupt) = self.context.interrupt() {
                    return Ok(Err(interrupt));
                }
                self.context.inbox.discard_kept();
                continue;
            }
            let failure = match ending {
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
                Err(StartError::Refused(refusal)) if self.is_first => return Err(*refusal),
                // The run did train, so it isn't invalid: it has failed, for the reason that it
                // first did.
                Err(error) => {
                    self.context.warn(format!("can't restart: {error}"));
                    let only = || Failure::new(FailureKind::Error, error.to_string());
                    return Ok(Err(earlier.pop().unwrap_or_else(only)));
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

    /// Whether an elastic run goes on with other nodes; if so, it says why.
    fn regroups(&mut self, ending: &Result<Result<Summary, Report>, StartError>) -> bool {
        let may_regroup = self.context.layout.is_elastic() && self.session.may_go_on();
        let Some(head) = self.head.as_deref_mut().filter(|_| may_regroup) else { return false };
        let (failure, message) = match ending {
            // Going on from an earlier checkpoint would lose steps without a word.
            Ok(Ok(_) | Err(Report { save_error: Some(_), .. })) => return false,
            Ok(Err(Report { failure, .. })) => (Some(failure), failure.message.clone()),
            Err(StartError::Failed(failure)) => (Some(&**failure), failure.message.clone()),
            Err(StartError::Refused(refusal)) => (None, refusal.message.clone()),
        };
        let nodes = head.instances();
        if failure.is_some_and(|failure| failure.step.is_some()) {
            self.trained_with = Some(nodes.clone());
        }
        let is_new = |node: &_| self.trained_with.as_ref().is_some_and(|it| !it.contains(node));
        let newcomers = Vec::from_iter(nodes.into_iter().filter(is_new).map(|(node, _)| node));
        let loss = head.links().find(|link| link.is_lost()).map(|link| link.loss().message);
        let (has_lost_a_node, has_newcomers) = (loss.is_some(), !newcomers.is_empty());
        match (regroup::decide(Setback { failure, has_lost_a_node, has_newcomers }), loss) {
            (None, _) => return false,
            (Some(Regroup::WithoutNewcomers), _) => {
                head.dismiss(&newcomers, &message);
                self.context.warn(format!("going on without the nodes that arrived: {message}"));
            }
            (_, Some(loss)) => self.context.warn(format!("{loss}; going on without it")),
            (_, None) => self.context.note(format!("{message}; taking it in")),
        }
        head.cancel();
        true
    }

    fn attempt(&mut self) -> Result<Result<Summary, Report>, StartError> {
        let Session { source, experiment, run_dir, lock, work } = self.session;
        let is_restart = !self.is_first;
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
        let shards = experiment.training.shards;
        let cost = shards.map(|shards| devices::share_shards(shards, members.world_size()));
        let cost = cost.transpose().map_err(|invalid| source.explain(&invalid))?;
        cost.flatten().into_iter().for_each(|cost| self.context.warn(cost));
        let (job, origin, position) = self.job(is_restart)?;
        origin.iter().filter(|_| !is_restart).for_each(|origin| self.warn_of_changed_code(origin));

        // The same bits need the same threads, so a run keeps those it had.
        let before = origin.filter(|it| shards.is_some() || it.world_size == members.world_size());
        let threads =
            experiment.launch.threads.0.map(Into::into).or(before.map(|origin| origin.threads));
        let usual = shards.map_or(members.cores_per_rank, |it| self.resources.machines_cores / it);
        let threads = threads.unwrap_or(usual.max(1));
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
        let ending = dispatcher.run(source, &mut self.result.timing, self.plan)?;
        self.is_first = false;
        Ok(ending)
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
            return Ok((
                Job::Train { resume: None, spent, profile: self.context.profile },
                None,
                LogPosition::default(),
            ));
        };
        let (resume, manifest) =
            (Some(Resume { checkpoint: checkpoint.path, changes }), checkpoint.manifest);
        Ok((
            Job::Train { resume, spent, profile: self.context.profile },
            Some(manifest.origin),
            manifest.progress.metrics_log,
        ))
    }

    fn warn_of_changed_code(&mut self, origin: &Origin) {
        for key in origin.changed_code(&self.resources.digests) {
            let subject = digests::subject(&self.session.experiment, key);
            self.context.warn(format!("{subject} has changed since the checkpoint was saved"));
        }
    }
}

/// A stop for a node's sake is a failure if its checkpoint can't be saved.
fn fail_if_unsaved(report: &mut Report) {
    if let Some(error) = report.save_error.as_ref().filter(|_| failure::is_arrival(&report.failure))
    {
        (report.failure.kind, report.failure.message) = (FailureKind::Error, error.clone());
    }
}
