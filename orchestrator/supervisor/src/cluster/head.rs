//! Node 0 lets the others in, and dismisses them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use orchestrator_config::options::units::Span;
use orchestrator_store::result::RunResult;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::door::{self, Arrival};
use super::link::{Link, write_json};
use super::protocol::{Greeting, Hello, Message};
use super::{POLL, Setback, Terms};
use crate::Update;

/// A wait that lasts this long is mentioned.
pub const NOTICEABLE: Duration = Duration::from_secs(2);

pub struct Head {
    pub(super) terms: Terms,
    arrivals: Receiver<Arrival>,
    /// By node, each with its instance.
    seats: BTreeMap<u32, (Link, u64)>,
    experiment: Option<String>,
}

impl Head {
    pub(super) fn open(terms: Terms, run: Option<&Path>) -> Result<Self, Setback> {
        let arrivals = door::open(&terms.layout).map_err(|error| {
            Setback::refused(format!("node 0 can't listen at {}: {error}", terms.layout.master))
        })?;
        let read = |run| std::fs::read_to_string(RunDir::at(run).ok()?.experiment()).ok();
        Ok(Self { terms, arrivals, seats: BTreeMap::new(), experiment: run.and_then(read) })
    }

    /// In the order of their nodes.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.seats.values().map(|(link, _)| link)
    }

    pub(super) fn hear(&self, link: &Link) -> Result<Message, Setback> {
        link.receive(|| self.terms.unless_signalled())
    }

    /// Returns once every node is there. After a misfit it still waits for the rest, to tell them.
    pub(super) fn gather(&mut self, tell: &mut dyn FnMut(Update)) -> Result<(), Setback> {
        let (start, mut has_said) = (Instant::now(), false);
        let (mut misfits, mut refusal) = (BTreeSet::new(), None);
        loop {
            self.terms.unless_signalled()?;
            self.seats.retain(|_, (link, _)| !link.is_lost());
            let is_missing = |node: &u32| !self.seats.contains_key(node) && !misfits.contains(node);
            let missing = Vec::from_iter((1..self.terms.layout.nodes).filter(is_missing));
            let is_late = start.elapsed() >= self.terms.join_timeout;
            let who = || {
                format!(
                    "node{} {}",
                    if missing.len() > 1 { "s" } else { "" },
                    Vec::from_iter(missing.iter().map(u32::to_string)).join(", ")
                )
            };
            let wait = if missing.is_empty() { Duration::ZERO } else { POLL };
            match self.arrivals.recv_timeout(wait).ok().filter(|_| !is_late) {
                Some(arrival) if arrival.has_left() => {}
                Some(Arrival { hello, stream }) => {
                    let (stray, misfit) = (self.why_stray(&hello), self.why_misfit(&hello));
                    if let Some(why) = stray.as_ref().or(misfit.as_ref()) {
                        let _ = write_json(&stream, &Greeting::Rejected(why.clone()));
                    }
                    if let Some(why) = stray {
                        tell(Update::Warning(format!("a node was turned away: {why}")));
                    } else if misfit.is_some() {
                        misfits.insert(hello.node);
                        refusal = refusal.or(misfit);
                    } else if let Ok(link) =
                        write_json(&stream, &Greeting::Welcome(self.experiment.clone())).and_then(
                            |()| Link::open(stream, hello.node, self.terms.wiring.clone()),
                        )
                    {
                        self.seats.insert(hello.node, (link, hello.instance));
                    }
                }
                None if missing.is_empty() || (is_late && refusal.is_some()) => {
                    return refusal.map_or(Ok(()), |why| Err(Setback::refused(why)));
                }
                None if is_late => {
                    let message = format!(
                        "{} didn't join within {} (--join-timeout)",
                        who(),
                        Span(self.terms.join_timeout)
                    );
                    return Err(Failure::new(FailureKind::Stall, message).into());
                }
                None if !has_said && start.elapsed() >= NOTICEABLE => {
                    has_said = true;
                    tell(Update::Note(format!("waiting for {} to join", who())));
                }
                None => {}
            }
        }
    }

    /// It belongs to some other run, which must not cost this one.
    fn why_stray(&self, Hello { job, node, nodes, instance, .. }: &Hello) -> Option<String> {
        let own = &self.terms.hello;
        if *job != own.job {
            Some(format!("{} is another job's port", self.terms.layout.master))
        } else if *nodes != own.nodes || !(1..own.nodes).contains(node) {
            Some(format!("node {node} expects {nodes} nodes, and node 0 expects {}", own.nodes))
        } else if self.seats.get(node).is_some_and(|(_, seated)| seated != instance) {
            Some(format!("there is already a node {node}"))
        } else {
            None
        }
    }

    fn why_misfit(&self, Hello { orchestrator, command, node, .. }: &Hello) -> Option<String> {
        let own = &self.terms.hello;
        if *orchestrator != own.orchestrator {
            let version = &own.orchestrator;
            Some(format!("node {node} has orchestrator {orchestrator}, and node 0 has {version}"))
        } else {
            (*command != own.command)
                .then(|| format!("node {node} is to {command}, and node 0 to {}", own.command))
        }
    }

    /// Waits for their answers, since the end of this process might discard what is unsent.
    pub(super) fn dismiss(&self, result: &RunResult) {
        let deadline = Instant::now() + NOTICEABLE;
        self.links().for_each(|link| link.send(Message::End(Box::new(result.clone()))));
        for link in self.links() {
            while Instant::now() < deadline && !link.is_lost() {
                match link.try_receive() {
                    Some(Message::Bye) => break,
                    _ => std::thread::sleep(Duration::from_millis(1)),
                }
            }
        }
    }
}
