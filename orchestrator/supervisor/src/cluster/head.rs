//! Node 0 lets the others in, and tells them the result.

use std::cell::RefCell;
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

/// How long an elastic run that has enough nodes waits for more, before it first starts.
const LAST_CALL: Duration = Duration::from_secs(2);

pub struct Head {
    pub options: JoinOptions,
    requests: Receiver<JoinRequest>,
    /// Those that came during an attempt, and are let in after it.
    arrivals: RefCell<Vec<JoinRequest>>,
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
        let (arrivals, members) = Default::default();
        Ok(Self { options, requests, arrivals, members, experiment: run.and_then(read) })
    }

    /// In the order of their nodes.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.members.values().map(|(link, _)| link)
    }

    /// Each node, with what tells it from another that takes its number.
    pub fn instances(&self) -> Vec<(u32, u64)> {
        self.members.iter().map(|(node, (_, instance))| (*node, *instance)).collect()
    }

    /// Each node's answer. All are heard even after an error, or they would meet a later question.
    pub fn hear_all<T>(&self, read: impl Fn(Message) -> Option<T>) -> Result<Vec<T>, StartError> {
        let hear = |link: &Link| {
            let answer = link.receive(|| self.options.unless_signalled())?;
            read(answer).ok_or_else(|| link.out_of_turn())
        };
        Vec::from_iter(self.links().map(hear)).into_iter().collect()
    }

    pub fn gather_first(&mut self, tell: &mut dyn FnMut(Update)) -> Result<(), StartError> {
        self.gather(LAST_CALL, tell)
    }

    /// Returns once every node is there, or enough are and none has come for `last_call`. After a
    /// mismatch it still waits for the rest, to tell them.
    pub fn gather(
        &mut self,
        last_call: Duration,
        tell: &mut dyn FnMut(Update),
    ) -> Result<(), StartError> {
        let (start, mut has_said, mut last_came) = (Instant::now(), false, Instant::now());
        let (mut mismatched, mut refusal) = (BTreeSet::new(), None);
        loop {
            self.options.unless_signalled()?;
            self.members.retain(|_, (link, _)| !link.is_lost());
            let is_missing =
                |node: &u32| !self.members.contains_key(node) && !mismatched.contains(node);
            let missing = Vec::from_iter((1..self.options.layout.nodes).filter(is_missing));
            let is_late = start.elapsed() >= self.options.join_timeout;
            let is_enough = missing.len() <= self.options.layout.optional as usize;
            let is_done =
                is_enough && (missing.is_empty() || is_late || last_came.elapsed() >= last_call);
            let noun = if missing.len() > 1 { "nodes" } else { "node" };
            let who = || format!("{noun} {}", missing.iter().join(", "));
            let wait = if is_done { Duration::ZERO } else { POLL };
            let request = self.arrivals.get_mut().pop();
            match request.or_else(|| self.requests.recv_timeout(wait).ok()).filter(|_| !is_late) {
                Some(request) => match self.screen(request, tell) {
                    Ok(request) => {
                        self.admit(request);
                        last_came = Instant::now();
                    }
                    Err(Some((node, why))) => {
                        mismatched.insert(node);
                        refusal.get_or_insert(why);
                    }
                    Err(None) => {}
                },
                None if is_done || (is_late && refusal.is_some()) => {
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
                None if !has_said && !is_enough && start.elapsed() >= NOTICEABLE => {
                    has_said = true;
                    tell(Update::Note(format!("waiting for {} to join", who())));
                }
                None => {}
            }
        }
    }

    /// A node that waits for the next attempt.
    pub fn arrival(&self, tell: &mut dyn FnMut(Update)) -> Option<u32> {
        let screened = self.requests.try_iter().filter_map(|it| self.screen(it, tell).ok());
        let mut arrivals = self.arrivals.borrow_mut();
        arrivals.extend(screened);
        arrivals.retain(|request| !request.has_left());
        arrivals.first().map(|request| request.hello.node)
    }

    /// Ends the command on those nodes, and goes on without them.
    pub fn dismiss(&mut self, nodes: &[u32], why: &str) {
        let dismissed = Vec::from_iter(nodes.iter().filter_map(|node| self.members.remove(node)));
        let result = RunResult::invalid(FailureKind::Error, why);
        end(&Vec::from_iter(dismissed.iter().map(|(link, _)| link)), &result);
    }

    /// Has the nodes wait for another attempt's beginning, wherever they are in this one's.
    pub fn cancel(&self) {
        self.links().for_each(|link| link.send(Message::Cancel));
    }

    /// Turns it away unless it fits. The error has its number and why, if the run needed that node.
    fn screen(
        &self,
        request: JoinRequest,
        tell: &mut dyn FnMut(Update),
    ) -> Result<JoinRequest, Option<(u32, String)>> {
        if request.has_left() {
            return Err(None);
        }
        let foreign = self.why_foreign(&request.hello);
        let is_needed = foreign.is_none() && !self.options.layout.is_elastic();
        let Some(why) = foreign.or_else(|| self.why_mismatch(&request.hello)) else {
            return Ok(request);
        };
        let _ = write_json(&request.stream, &Greeting::Rejected(why.clone()));
        if !is_needed {
            tell(Update::Warning(format!("a node was turned away: {why}")));
        }
        Err(is_needed.then_some((request.hello.node, why)))
    }

    fn admit(&mut self, JoinRequest { hello, stream }: JoinRequest) {
        let welcomed = write_json(&stream, &Greeting::Welcome(self.experiment.clone()));
        let link =
            welcomed.and_then(|()| Link::open(stream, hello.node, self.options.link.clone()));
        self.members.extend(link.map(|link| (hello.node, (link, hello.instance))));
    }

    /// It belongs to some other run, which must not cost this one.
    fn why_foreign(&self, Hello { job, node, nodes, instance, .. }: &Hello) -> Option<String> {
        let own = &self.options.hello;
        if *job != own.job {
            Some(format!("{} is another job's port", self.options.layout.master))
        } else if *nodes != own.nodes || !(1..own.nodes).contains(node) {
            Some(format!("node {node} expects {nodes} nodes, and node 0 expects {}", own.nodes))
        } else if self
            .members
            .get(node)
            .is_some_and(|(link, known)| known != instance && !link.is_lost())
        {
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

    /// Nodes that came too late to take part get the result too.
    pub fn finish(&mut self, result: &RunResult) {
        if self.options.layout.is_elastic() && self.arrival(&mut |_| {}).is_some() {
            self.arrivals.take().into_iter().for_each(|request| self.admit(request));
        }
        end(&Vec::from_iter(self.links()), result);
    }
}

/// Waits for their answers, since the end of a link might discard what is unsent.
fn end(links: &[&Link], result: &RunResult) {
    let deadline = Instant::now() + NOTICEABLE;
    links.iter().for_each(|link| link.send(Message::End(Box::new(result.clone()))));
    for link in links {
        while Instant::now() < deadline && !link.is_lost() {
            match link.try_receive() {
                Some(Message::Bye) => break,
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}
