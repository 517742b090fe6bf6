//! Node 0 lets the others in, and tells them the result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use itertools::Itertools;
use orchestrator_config::options::units::Span;
use orchestrator_install::StartError;
use orchestrator_store::result::RunResult;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::link::{Link, POLL, write_json};
use super::listener::{self, JoinRequest};
use super::protocol::{Greeting, Hello, Message};
use super::rendezvous::{JoinOptions, NOTICEABLE};
use crate::update::Update;

pub struct Head {
    pub options: JoinOptions,
    requests: Receiver<JoinRequest>,
    /// By node, each with its instance.
    members: BTreeMap<u32, (Link, u64)>,
    experiment: Option<String>,
}

impl Head {
    pub fn open(options: JoinOptions, run: Option<&Path>) -> Result<Self, StartError> {
        let requests = listener::open(&options.layout).map_err(|error| {
            StartError::refused(format!(
                "node 0 can't listen at {}: {error}",
                options.layout.master
            ))
        })?;
        let read = |run| std::fs::read_to_string(RunDir::at(run).ok()?.experiment()).ok();
        Ok(Self { options, requests, members: BTreeMap::new(), experiment: run.and_then(read) })
    }

    /// In the order of their nodes.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.members.values().map(|(link, _)| link)
    }

    pub fn hear(&self, link: &Link) -> Result<Message, StartError> {
        link.receive(|| self.options.unless_signalled())
    }

    /// Returns once every node is there. After a mismatch it still waits for the rest, to tell them.
    pub fn gather(&mut self, tell: &mut dyn FnMut(Update)) -> Result<(), StartError> {
        let (start, mut has_said) = (Instant::now(), false);
        let (mut mismatched, mut refusal) = (BTreeSet::new(), None);
        loop {
            self.options.unless_signalled()?;
            self.members.retain(|_, (link, _)| !link.is_lost());
            let is_missing =
                |node: &u32| !self.members.contains_key(node) && !mismatched.contains(node);
            let missing = Vec::from_iter((1..self.options.layout.nodes).filter(is_missing));
            let is_late = start.elapsed() >= self.options.join_timeout;
            let noun = if missing.len() > 1 { "nodes" } else { "node" };
            let who = || format!("{noun} {}", missing.iter().join(", "));
            let wait = if missing.is_empty() { Duration::ZERO } else { POLL };
            match self.requests.recv_timeout(wait).ok().filter(|_| !is_late) {
                Some(request) if request.has_left() => {}
                Some(JoinRequest { hello, stream }) => {
                    let (foreign, mismatch) = (self.why_foreign(&hello), self.why_mismatch(&hello));
                    if let Some(why) = foreign.as_ref().or(mismatch.as_ref()) {
                        let _ = write_json(&stream, &Greeting::Rejected(why.clone()));
                    }
                    if let Some(why) = foreign {
                        tell(Update::Warning(format!("a node was turned away: {why}")));
                    } else if mismatch.is_some() {
                        mismatched.insert(hello.node);
                        refusal = refusal.or(mismatch);
                    } else if let Ok(link) =
                        write_json(&stream, &Greeting::Welcome(self.experiment.clone())).and_then(
                            |()| Link::open(stream, hello.node, self.options.link.clone()),
                        )
                    {
                        self.members.insert(hello.node, (link, hello.instance));
                    }
                }
                None if missing.is_empty() || (is_late && refusal.is_some()) => {
                    return refusal.map_or(Ok(()), |why| Err(StartError::refused(why)));
                }
                None if is_late => {
                    let message = format!(
                        "{} didn't join within {} (--join-timeout)",
                        who(),
                        Span(self.options.join_timeout)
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
    fn why_foreign(&self, Hello { job, node, nodes, instance, .. }: &Hello) -> Option<String> {
        let own = &self.options.hello;
        if *job != own.job {
            Some(format!("{} is another job's port", self.options.layout.master))
        } else if *nodes != own.nodes || !(1..own.nodes).contains(node) {
            Some(format!("node {node} expects {nodes} nodes, and node 0 expects {}", own.nodes))
        } else if self.members.get(node).is_some_and(|(_, known)| known != instance) {
            Some(format!("there is already a node {node}"))
        } else {
            None
        }
    }

    fn why_mismatch(&self, Hello { orchestrator, command, node, .. }: &Hello) -> Option<String> {
        let own = &self.options.hello;
        if *orchestrator != own.orchestrator {
            let version = &own.orchestrator;
            Some(format!("node {node} has orchestrator {orchestrator}, and node 0 has {version}"))
        } else {
            (*command != own.command)
                .then(|| format!("node {node} is to {command}, and node 0 to {}", own.command))
        }
    }

    /// Waits for their answers, since the end of this process might discard what is unsent.
    pub fn finish(&self, result: &RunResult) {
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
