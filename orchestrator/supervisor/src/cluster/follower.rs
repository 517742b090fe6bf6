//! A node other than 0: it does as the head says, and saves by itself only when that one is lost.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_config::options::units::Span;
use orchestrator_protocol::message::Job;
use orchestrator_store::checkpoint::Store;
use orchestrator_store::result::Status;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::head::NOTICEABLE;
use super::lodging::Lodging;
use super::protocol::{Event, Greeting, Message, Preparation, Readiness, Start};
use super::{Link, POLL, Role, Setback, Terms, agreement, door, give, transfer};
use crate::attempt::{self, Posting};
use crate::equipment::Equipment;
use crate::{Outcome, Report, Supervisor, Update};

/// How long node 0 may take from its last word to its exit.
const HEADS_EXIT: Duration = Duration::from_secs(10);

pub struct Follower {
    terms: Terms,
    link: Link,
    pub(super) heads_experiment: Option<String>,
}

/// One command, across its attempts.
struct Stay<'a> {
    source: &'a Source,
    run_dir: Option<&'a Path>,
    equipment: Option<Equipment>,
    may_restart: bool,
    /// Where the last attempt saved.
    store: Option<Store>,
}

impl Follower {
    pub(super) fn join(terms: Terms, tell: &mut dyn FnMut(Update)) -> Result<Self, Setback> {
        let (link, heads_experiment) = reach_head(&terms, tell)?;
        Ok(Self { terms, link, heads_experiment })
    }

    /// A signal is node 0's to act on: a node that left by itself would only fail the others.
    fn hear(&self) -> Result<Message, Setback> {
        let mut has_told = false;
        self.link.receive(|| {
            if let Some(signal) = self.terms.signal().filter(|_| !has_told) {
                has_told = true;
                self.link.report(Event::Signalled(signal));
            }
            Ok(())
        })
    }

    pub(super) fn part(&self, own: Outcome, tell: &mut dyn FnMut(Update)) -> Outcome {
        if let Some(refusal) = &own.refusal {
            self.link.send(Message::Refused(refusal.message.clone()));
        }
        while self.link.end().is_none() && !self.link.is_lost() {
            drop(self.hear());
        }
        let Some(result) = self.link.end() else { return own };
        // A launcher puts all its tasks' words in one place, where node 0's are enough.
        let is_by_hand = self.terms.layout.launcher.is_none();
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
    terms: &Terms,
    tell: &mut dyn FnMut(Update),
) -> Result<(Link, Option<String>), Setback> {
    let (start, master, mut has_said) = (Instant::now(), &terms.layout.master, false);
    let has_time = || start.elapsed() < terms.join_timeout;
    loop {
        let error = match door::knock(&terms.layout, &terms.hello, || {
            has_time() && terms.signal().is_none()
        }) {
            Ok((_, Greeting::Rejected(why))) => return Err(Setback::refused(why)),
            Ok((stream, Greeting::Welcome(experiment))) => {
                match Link::open(stream, 0, terms.wiring.clone()) {
                    Ok(link) => return Ok((link, experiment)),
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        terms.unless_signalled()?;
        if !has_time() {
            let timeout = Span(terms.join_timeout);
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

impl Supervisor<'_> {
    /// Stands in for any command. `run_dir` is this node's own choice, if it made one.
    pub(crate) fn follow(
        &mut self,
        source: &Source,
        run_dir: Option<&Path>,
    ) -> Result<Outcome, Refusal> {
        let Role::Follower(mut follower) = std::mem::take(&mut self.role) else {
            return Err(Refusal::new("this node hasn't joined the others"));
        };
        let mut stay = Stay { source, run_dir, equipment: None, may_restart: false, store: None };
        let outcome = loop {
            let Err(setback) = self.serve_attempt(&follower, &mut stay) else { continue };
            if let Some(result) = follower.link.end() {
                break Outcome { result: result.clone(), refusal: None, plan: None };
            }
            let outcome = self.set_back(setback);
            let saved = outcome.result.failure.as_ref().and_then(|failure| failure.saved_step);
            saved.into_iter().for_each(|step| {
                self.tell(Update::Warning(format!(
                    "this node has saved step {step}; `resume` finds it here"
                )))
            });
            if outcome.result.status == Status::Invalid {
                break outcome;
            }
            follower.link.close();
            if !stay.may_restart || follower.terms.signal().is_some() {
                break outcome;
            }
            self.tell(Update::Note("waiting for node 0 to restart the run".into()));
            match reach_head(&follower.terms, &mut *self.listener) {
                Ok((link, _)) => follower.link = link,
                Err(setback) => break self.set_back(setback),
            }
        };
        self.role = Role::Follower(follower);
        Ok(outcome)
    }

    fn serve_attempt(&mut self, follower: &Follower, stay: &mut Stay) -> Result<(), Setback> {
        let link = &follower.link;
        let preparation = loop {
            match (follower.hear()?, &stay.store) {
                (Message::Prepare(preparation), _) => break preparation,
                // The rank that saved may have exited before node 0 asks.
                (Message::Give, Some(store)) => give(link, store)?,
                _ => return Err(link.out_of_turn()),
            }
        };
        let experiment = own_experiment(stay.source, &preparation)?;
        let equipment = match stay.equipment.take() {
            Some(equipment) => equipment,
            None => match self.equip(stay.source, &experiment) {
                // Node 0 ends the command when it hears of the signal.
                Err(Setback::Failed(_)) => return follower.hear().map(drop),
                other => other?,
            },
        };
        let equipment = &*stay.equipment.insert(equipment);
        let mut lodging = Lodging::new(&preparation, stay.run_dir)?;
        link.send(Message::Prepared(Box::new(Readiness {
            ranks: equipment.placements.len() as u32,
            cores: equipment.cores,
            traits: agreement::traits(&experiment, equipment),
            holding: lodging.holding(&experiment),
        })));

        let Start { job, berth, may_restart, .. } =
            follower.await_start(&mut lodging, &experiment)?;
        stay.may_restart = may_restart;
        let run_dir = lodging.run_dir.clone();

        let lock = matches!(job, Job::Train { .. }).then(|| run_dir.hold_as_node()).flatten();
        let posting = Posting {
            experiment: &experiment,
            run_dir: &run_dir,
            lock: lock.as_ref(),
            equipment,
            job,
            berth,
        };
        let mut record =
            || lodging.record(&experiment).and_then(|()| posting.keep_model_in(&run_dir));
        let relayed = attempt::relay(self, link, &posting, &mut record);
        stay.store = Some(posting.folder().checkpoints());
        relayed
    }
}

impl Follower {
    /// The job then names this node's copy of its checkpoint.
    fn await_start(
        &self,
        lodging: &mut Lodging,
        experiment: &Experiment,
    ) -> Result<Start, Setback> {
        let (link, store) = (&self.link, lodging.run_dir.checkpoints());
        let (mut offer, mut found) = (None, None);
        loop {
            match (self.hear()?, &offer) {
                (Message::Give, _) => give(link, &store)?,
                (Message::Offer { path, manifest }, _) => {
                    found = lodging.find(&path, &manifest);
                    link.send(Message::Has(found.is_some()));
                    offer = Some((path, *manifest));
                }
                (Message::Take, Some((path, manifest))) => {
                    found = lodging.find(path, manifest);
                    if found.is_none() {
                        transfer::fetch(link, manifest, &store).map_err(Setback::because)?;
                        found = Some(store.path_of(manifest.progress.position.step));
                    }
                    link.send(Message::Done);
                }
                (Message::Start(mut start), _) => {
                    if let Some((path, own)) = start.job.checkpoint_mut().zip(found) {
                        *path = own;
                    }
                    let manifest = offer.as_ref().map(|(_, manifest)| manifest);
                    lodging
                        .settle(&start.run_id, manifest, experiment)
                        .map_err(Setback::because)?;
                    return Ok(*start);
                }
                _ => return Err(link.out_of_turn()),
            }
        }
    }
}

fn own_experiment(source: &Source, preparation: &Preparation) -> Result<Experiment, Setback> {
    let own = source.experiment()?.to_table();
    let parse = |text: &str| text.parse::<toml::Table>().map_err(Setback::because);
    let differences = agreement::differences(&parse(&preparation.as_read)?, &own, &[]);
    if !differences.is_empty() {
        return Err(Setback::refused(format!(
            "the experiment differs: {}",
            differences.join("; ")
        )));
    }
    let mut to_run = parse(&preparation.to_run)?;
    agreement::localize(&mut to_run, &own, &[]);
    Experiment::from_toml(&to_run.to_string()).map_err(Setback::because)
}
