//! How a node other than 0 joins, answers the head between attempts, and leaves.

use std::thread;
use std::time::{Duration, Instant};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::units::Span;
use orchestrator_install::StartError;
use orchestrator_store::checkpoint::Store;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::checkpoints::give;
use super::link::{Link, POLL};
use super::node_folder::NodeFolder;
use super::protocol::{Event, Greeting, Message, Preparation, Start};
use super::rendezvous::{JoinOptions, NOTICEABLE};
use super::{listener, transfer};
use crate::update::{Outcome, Report, Update};

/// How long node 0 may take from its last word to its exit.
const HEADS_EXIT: Duration = Duration::from_secs(10);

pub struct Follower {
    pub options: JoinOptions,
    pub link: Link,
    pub heads_experiment: Option<String>,
}

impl Follower {
    pub fn join(options: JoinOptions, tell: &mut dyn FnMut(Update)) -> Result<Self, StartError> {
        let (link, heads_experiment) = reach_head(&options, true, tell)?;
        Ok(Self { options, link, heads_experiment })
    }

    /// Unless `is_patient`, it tries once.
    pub fn rejoin(
        &mut self,
        is_patient: bool,
        tell: &mut dyn FnMut(Update),
    ) -> Result<(), StartError> {
        reach_head(&self.options, is_patient, tell).map(|(link, _)| self.link = link)
    }

    /// A signal is node 0's to act on, since a node that left would only fail the others; but it may
    /// leave an elastic run.
    pub fn hear(&self) -> Result<Message, StartError> {
        let mut has_told = false;
        self.link.receive(|| {
            if self.options.layout.is_elastic() {
                return self.options.unless_signalled().inspect_err(|_| self.link.close());
            }
            if let Some(signal) = self.options.signal().filter(|_| !has_told) {
                has_told = true;
                self.link.report(Event::Signalled(signal));
            }
            Ok(())
        })
    }

    /// `store` is where the last attempt saved.
    pub fn await_preparation(&self, store: Option<&Store>) -> Result<Preparation, StartError> {
        loop {
            match (self.hear()?, store) {
                (Message::Prepare(preparation), _) => return Ok(*preparation),
                // The rank that saved may have exited before node 0 asks.
                (Message::Give, Some(store)) => give(&self.link, store)?,
                (Message::Cancel, _) => {}
                _ => return Err(self.link.out_of_turn()),
            }
        }
    }

    /// The job then names this node's copy of its checkpoint. `None` if the attempt is cancelled.
    pub fn await_start(
        &self,
        folder: &mut NodeFolder,
        experiment: &Experiment,
    ) -> Result<Option<Start>, StartError> {
        let (link, store) = (&self.link, folder.run_dir.checkpoints());
        let (mut offer, mut found) = (None, None);
        loop {
            match (self.hear()?, &offer) {
                (Message::Give, _) => give(link, &store)?,
                (Message::Offer { path, manifest }, _) => {
                    found = folder.find(&path, &manifest);
                    link.send(Message::Has(found.is_some()));
                    offer = Some((path, *manifest));
                }
                (Message::Take, Some((path, manifest))) => {
                    found = folder.find(path, manifest);
                    if found.is_none() {
                        transfer::fetch(link, manifest, &store).map_err(StartError::because)?;
                        found = Some(store.path_of(manifest.progress.position.step));
                    }
                    link.send(Message::Done);
                }
                (Message::Start(mut start), _) => {
                    if let Some((path, own)) = start.job.checkpoint_mut().zip(found) {
                        *path = own;
                    }
                    let manifest = offer.as_ref().map(|(_, manifest)| manifest);
                    folder
                        .settle(&start.run_id, manifest, experiment)
                        .map_err(StartError::because)?;
                    return Ok(Some(*start));
                }
                (Message::Cancel, _) => return Ok(None),
                _ => return Err(link.out_of_turn()),
            }
        }
    }

    pub fn leave(&self, own: Outcome, tell: &mut dyn FnMut(Update)) -> Outcome {
        if let Some(refusal) = &own.refusal {
            self.link.send(Message::Refused(refusal.message.clone()));
        }
        while self.link.end().is_none() && !self.link.is_lost() {
            drop(self.hear());
        }
        let Some(result) = self.link.end() else { return own };
        // A launcher puts all its tasks' words in one place, where node 0's are enough.
        let is_by_hand = self.options.layout.launcher.is_none();
        match &result.failure {
            _ if !is_by_hand || own.refusal.is_some() => {}
            Some(failure) => tell(Update::Failed(&Report::bare(failure.clone()))),
            None => tell(Update::Note("completed; node 0 has the result".into())),
        }
        let deadline = Instant::now() + HEADS_EXIT;
        while !self.link.is_lost() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        Outcome { result: result.clone(), refusal: own.refusal.filter(|_| is_by_hand), plan: None }
    }
}

fn reach_head(
    options: &JoinOptions,
    is_patient: bool,
    tell: &mut dyn FnMut(Update),
) -> Result<(Link, Option<String>), StartError> {
    let (start, master, mut has_said) = (Instant::now(), &options.layout.master, false);
    let has_time = || start.elapsed() < options.join_timeout;
    loop {
        let error = match listener::ask_to_join(&options.layout, &options.hello, || {
            has_time() && options.signal().is_none()
        }) {
            Ok((_, Greeting::Rejected(why))) => return Err(StartError::refused(why)),
            Ok((stream, Greeting::Welcome(experiment))) => {
                match Link::open(stream, 0, options.link.clone()) {
                    Ok(link) => return Ok((link, experiment)),
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        options.unless_signalled()?;
        if !has_time() || !is_patient {
            let timeout = Span(options.join_timeout);
            let message = format!(
                "can't reach node 0 at {master} within {timeout} (--join-timeout): {error}"
            );
            return Err(Failure::new(FailureKind::Stall, message).into());
        }
        if start.elapsed() >= NOTICEABLE && !std::mem::replace(&mut has_said, true) {
            tell(Update::Note(format!("waiting for node 0 at {master}: {error}")));
        }
        thread::sleep(if has_said { 10 * POLL } else { POLL });
    }
}
