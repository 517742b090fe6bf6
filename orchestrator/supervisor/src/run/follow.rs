//! What a node other than 0 does in place of any command: it serves node 0's attempts.

use std::path::Path;

use orchestrator_config::experiment::Source;
use orchestrator_install::{Host, StartError};
use orchestrator_protocol::message::Job;
use orchestrator_store::checkpoint::Store;
use orchestrator_store::result::Status;

use super::context::Context;
use super::launch::LaunchSpec;
use super::relay::relay;
use super::resources::Resources;
use crate::cluster::{Follower, Message, NodeFolder, Readiness, Start, own_experiment};
use crate::update::Outcome;

/// One command, across its attempts.
struct Following<'a> {
    source: &'a Source,
    run_dir: Option<&'a Path>,
    resources: Option<Resources>,
    may_restart: bool,
    /// Where the last attempt saved.
    store: Option<Store>,
}

/// `run_dir` is this node's own choice, if it made one.
pub fn follow(
    context: &mut Context,
    follower: &mut Follower,
    source: &Source,
    run_dir: Option<&Path>,
) -> Outcome {
    let mut state = Following { source, run_dir, resources: None, may_restart: false, store: None };
    loop {
        let Err(error) = state.serve_attempt(context, follower) else { continue };
        if let Some(result) = follower.link.end() {
            return result.clone().into();
        }
        let outcome = context.fail_with(error);
        if let Some(step) = outcome.result.failure.as_ref().and_then(|failure| failure.saved_step) {
            context.warn(format!("this node has saved step {step}; `resume` finds it here"));
        }
        if outcome.result.status == Status::Invalid {
            return outcome;
        }
        follower.link.close();
        let is_elastic = follower.options.layout.is_elastic();
        let is_signalled = follower.options.signal().is_some()
            || (is_elastic && outcome.result.status == Status::Interrupted);
        if !(state.may_restart || is_elastic) || is_signalled {
            return outcome;
        }
        // After a silence, it may be this node that was cut off from a run that goes on.
        let is_patient = state.may_restart || follower.link.silence().as_secs() > 0;
        if is_patient {
            let what = if is_elastic { "take this node in again" } else { "restart the run" };
            context.note(format!("waiting for node 0 to {what}"));
        }
        if let Err(error) = follower.rejoin(is_patient, &mut *context.watcher) {
            return if is_patient { context.fail_with(error) } else { outcome };
        }
    }
}

impl Following<'_> {
    fn serve_attempt(
        &mut self,
        context: &mut Context,
        follower: &Follower,
    ) -> Result<(), StartError> {
        let preparation = follower.await_preparation(self.store.as_ref())?;
        let experiment = &own_experiment(self.source, &preparation)?;
        let found = self.resources.take().map(Ok);
        let resources =
            match found.unwrap_or_else(|| Resources::find(context, self.source, experiment)) {
                // Node 0 ends the command when it hears of the signal.
                Err(StartError::Failed(_)) => return follower.hear().map(drop),
                found => &*self.resources.insert(found?),
            };
        let mut folder = NodeFolder::new(&preparation, self.run_dir)?;
        let local_run = folder.local_run(experiment);
        let readiness = Readiness { local_run, ..resources.readiness(experiment) };
        follower.link.send(Message::Prepared(Box::new(readiness)));

        let start = follower.await_start(&mut folder, experiment)?;
        let Some(Start { job, assignment, may_restart, .. }) = start else { return Ok(()) };
        self.may_restart = may_restart;
        let run_dir = &folder.run_dir.clone();
        let lock = matches!(job, Job::Train { .. }).then(|| run_dir.hold_as_node()).flatten();
        let spec =
            LaunchSpec { experiment, run_dir, lock: lock.as_ref(), resources, job, assignment };
        let mut open = || folder.record(experiment).and_then(|()| spec.keep_model_in(run_dir));
        let relayed = relay(context, &follower.link, &spec, &mut open);
        self.store = Some(spec.folder().checkpoints());
        relayed
    }
}
