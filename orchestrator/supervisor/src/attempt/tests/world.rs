//! One simulated run. It stands in for node 0's `run`, and injects the faults.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use nix::libc::{SIGINT, SIGTERM};
use orchestrator_protocol::message::ToChild;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::events::{Down, Event, Fault, Happening, Request, Up};
use super::node::{Node, PATIENCE};
use super::oracle::Oracle;
use super::schedule::Schedule;
use super::workers::Workers;
use crate::attempt::restart::{self, Decision};
use crate::attempt::{Attempt, Command, Input, Reading, Settings, Status, TICK, Verdict, Who};

/// Far beyond the sum of all timeouts.
const DEADLINE_MS: u64 = 200_000;

enum Head {
    /// For the lost nodes to come back.
    Gathering,
    /// For this many answers.
    Preparing(usize),
    Attempting(Box<Attempt>),
    Done,
}

pub struct World {
    schedule: Schedule,
    nodes: Vec<Node>,
    workers: Workers,
    head: Head,
    /// While node 0 waits for a node's checkpoint, it hears nothing else.
    fetching: Option<(u32, Vec<Input>)>,
    /// Node 0's copies of the other nodes' slots.
    mirror: BTreeMap<u32, Reading>,
    failures: Vec<Failure>,
    oracle: Oracle,
    cases: Vec<&'static str>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut schedule, mut nodes, mut first) = (Schedule::new(seed), Vec::new(), 0);
        for number in 0..schedule.pick(1..4) as u32 {
            let count = schedule.pick(1..3) as u32;
            nodes.push(Node::new(number, first..first + count));
            first += count;
        }
        let (workers, mirror, failures, oracle, cases) = Default::default();
        let (head, fetching) = (Head::Gathering, None);
        Self { schedule, nodes, workers, head, fetching, mirror, failures, oracle, cases }
    }

    /// Gives the notable cases that came up.
    pub fn run(mut self) -> Vec<&'static str> {
        self.nodes.iter().for_each(|node| self.schedule.soon(Event::Tick(node.number)));
        while !matches!(self.head, Head::Done) || self.nodes.iter().any(|it| it.relay.is_some()) {
            assert!(self.schedule.now < DEADLINE_MS, "the run never ends");
            let event = self.schedule.next().unwrap();
            let Self { schedule, workers, nodes, .. } = &mut self;
            match event {
                Event::Tick(node) => {
                    schedule.after(TICK.as_millis() as u64, Event::Tick(node));
                    if node == 0 {
                        self.tick()
                    } else {
                        nodes[node as usize].tick(schedule, workers)
                    }
                }
                Event::Within(attempt, it) if attempt == schedule.attempt => self.happen(it),
                Event::AtHead(node, link, up) if link == nodes[node as usize].link => {
                    self.hear_node(node, up)
                }
                Event::AtNode(node, link, down) if link == nodes[node as usize].link => {
                    nodes[node as usize].hear_head(schedule, workers, down)
                }
                Event::RelayReturns(node, link) if link == nodes[node as usize].link => {
                    nodes[node as usize].end_relay(schedule, workers)
                }
                _ => {}
            }
        }
        assert!(self.workers.are_dead(), "a process is left");
        self.cases.into_iter().chain(self.nodes.into_iter().flat_map(|node| node.cases)).collect()
    }

    fn world_size(&self) -> u32 {
        self.nodes[self.nodes.len() - 1].ranks.end
    }

    fn tick(&mut self) {
        match self.head {
            Head::Gathering => self.gather(),
            _ if self.fetching.is_none() => self.feed(Input::Tick(TICK)),
            _ => {}
        }
    }

    fn happen(&mut self, happening: Happening) {
        let Self { schedule, workers, nodes, .. } = self;
        match happening {
            Happening::Step => {
                workers.step(schedule, nodes.iter().all(|node| node.cut_at.is_none()));
                schedule.plan(25..100, Happening::Step);
            }
            Happening::Reports(who, report) => match (who, workers.all[&who].node) {
                (Who::Rank(rank), node @ 1..) => {
                    nodes[node as usize].hear_rank(schedule, workers, rank, report)
                }
                _ => self.feed(report.from(who)),
            },
            Happening::Fault(fault, rank) if matches!(self.head, Head::Attempting(_)) => {
                self.strike(fault, rank)
            }
            Happening::SecondCtrlC => self.signal(SIGINT),
            other => _ = workers.happen(schedule, other),
        }
    }

    // Between attempts.

    fn gather(&mut self) {
        self.head = Head::Gathering;
        if self.nodes.iter().any(|node| node.is_lost && node.relay.is_some()) {
            return;
        }
        self.nodes.iter_mut().filter(|node| node.is_lost).for_each(Node::come_back);
        for node in &self.nodes[1..] {
            node.down(&mut self.schedule, Down::Request(Request::Prepare));
        }
        self.await_answers(self.nodes.len() - 1);
    }

    fn await_answers(&mut self, missing: usize) {
        self.head = Head::Preparing(missing);
        if missing == 0 {
            self.start_attempt();
        }
    }

    fn start_attempt(&mut self) {
        assert!(self.workers.are_dead(), "a process is left");
        self.schedule.attempt += 1;
        self.head = Head::Attempting(Box::new(Attempt::new(Settings {
            ranks: self.nodes.iter().map(|node| node.ranks.len() as u32).collect(),
            stall_timeout: Duration::from_secs(2),
            patience: PATIENCE,
            is_dry_run: false,
        })));
        (self.oracle, self.mirror) = Default::default();
        let nodes = self.nodes.iter().flat_map(|node| node.ranks.clone().map(|_| node.number));
        self.workers = Workers::new(&mut self.schedule, nodes);
        self.workers.start_ranks(&mut self.schedule, 0, self.nodes[0].ranks.clone());
        for node in &self.nodes[1..] {
            node.down(&mut self.schedule, Down::Request(Request::Start));
        }
        self.schedule.plan(0..50, Happening::Step);
        self.plan_faults();
    }

    fn end_attempt(&mut self) {
        let Head::Attempting(mut attempt) = std::mem::replace(&mut self.head, Head::Done) else {
            unreachable!()
        };
        let verdict = attempt.verdict();
        self.oracle.judge(&verdict, attempt.late_signal(), self.world_size() as usize);
        self.cases.append(&mut self.oracle.cases);
        if let Verdict::Failed { failure, .. } = verdict
            && restart::decide(&failure, &self.failures, 1) == Decision::Restart
            && attempt.late_signal().is_none()
        {
            self.failures.push(failure);
            self.cases.push("restart");
            self.gather();
        }
    }

    // During one.

    fn feed(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            let status = self.status();
            let Head::Attempting(attempt) = &mut self.head else { return };
            if let Some((_, deferred)) = &mut self.fetching {
                return deferred.push(input);
            }
            self.oracle.told(&input, &self.workers);
            attempt.observe(status);
            for command in attempt.handle(input) {
                self.oracle.ordered(&command, &self.workers);
                inputs.extend(self.perform(command));
            }
        }
        if matches!(&self.head, Head::Attempting(attempt) if attempt.is_over()) {
            self.end_attempt();
        }
    }

    fn status(&self) -> Status {
        let read = |rank| match self.nodes[0].ranks.contains(&rank) {
            true => self.workers.all.get(&Who::Rank(rank)).map(|worker| worker.slot.clone()),
            false => self.mirror.get(&rank).cloned(),
        };
        let silence = |node: &Node| node.cut_at.map_or(0, |cut| self.schedule.now - cut);
        let connected = self.nodes[1..].iter().filter(|node| !node.is_lost);
        Status {
            ranks: (0..self.world_size()).map(|rank| read(rank).unwrap_or(Reading::NEW)).collect(),
            snapshot: self.workers.snapshot,
            silences: connected.map(|it| (it.number, Duration::from_millis(silence(it)))).collect(),
        }
    }

    fn perform(&mut self, command: Command) -> Option<Input> {
        match command {
            Command::Send(who, message) => self.order(who, Some(message)),
            Command::Kill(who) => self.order(who, None),
            Command::StartObserver(index, _) => return self.start(Who::Observer(index)),
            Command::StartRescuer => return self.start(Who::Rescuer),
            Command::Open => return Some(Input::Opened(Ok(()))),
            Command::ReleaseClaim => _ = self.workers.claims.remove(&0),
            Command::Collect(Some(node)) if !self.nodes[node as usize].is_lost => {
                self.fetching = Some((node, Vec::new()));
                self.nodes[node as usize].down(&mut self.schedule, Down::Request(Request::Give));
            }
            Command::Collect(_) => return Some(Input::Collected(Ok(()), None)),
            Command::Disconnect(node) => {
                self.nodes[node as usize].up(&mut self.schedule, Up::Lost(FailureKind::Stall))
            }
            Command::Note(_) | Command::Warn(_) => {}
        }
        None
    }

    fn order(&mut self, who: Who, message: Option<ToChild>) {
        let schedule = &mut self.schedule;
        match (who, self.workers.all.get(&who).map(|worker| worker.node)) {
            (Who::Rank(rank), Some(node @ 1..)) => {
                let order = Down::Order(schedule.attempt, rank, message);
                self.nodes[node as usize].down(schedule, order)
            }
            _ => self.workers.order(schedule, who, message),
        }
    }

    fn start(&mut self, who: Who) -> Option<Input> {
        if self.schedule.one_in(20) {
            self.oracle.may_skip_save |= who == Who::Rescuer;
            return Some(Input::Unstartable(who, "no memory".into()));
        }
        self.workers.start_helper(&mut self.schedule, who);
        None
    }

    fn hear_node(&mut self, node: u32, up: Up) {
        let Node { is_lost, cut_at, .. } = self.nodes[node as usize];
        if is_lost || (cut_at.is_some() && !matches!(up, Up::Lost(_))) {
            return;
        }
        match (up, &self.head) {
            (Up::Status(slots), _) => self.mirror.extend(slots),
            (Up::Report(who, report), _) => self.feed(report.from(who)),
            (Up::Signalled, _) => self.feed(Input::NodeSignalled(node, SIGTERM)),
            (Up::Prepared, &Head::Preparing(missing)) => self.await_answers(missing - 1),
            (Up::Prepared, _) => {}
            (Up::Refused, _) => self.feed(Input::NodeRefused(node, "no room".into())),
            (Up::Given, _) => self.end_fetch(node, Ok(())),
            (Up::Lost(kind), head) => {
                if matches!(head, Head::Preparing(_)) {
                    self.head = Head::Done;
                }
                self.nodes[node as usize].is_lost = true;
                self.end_fetch(node, Err("lost".into()));
                self.feed(Input::NodeLost(node, Failure::new(kind, "lost")));
            }
        }
    }

    fn end_fetch(&mut self, node: u32, outcome: Result<(), String>) {
        if let Some((_, deferred)) = self.fetching.take_if(|(from, _)| *from == node) {
            self.feed(Input::Collected(outcome, None));
            deferred.into_iter().for_each(|input| self.feed(input));
        }
    }

    // The faults.

    /// Up to three, mostly close together.
    fn plan_faults(&mut self) {
        use Fault::*;
        let (world_size, schedule) = (self.world_size().into(), &mut self.schedule);
        let latest = if schedule.one_in(5) { 200 } else { 1100 };
        let mut time = schedule.pick(0..latest);
        for _ in 0..schedule.pick(0..4) {
            let common = [Segfault, Segfault, Panic, Hang, Suspend, KillNode, CutLink, CutLink];
            let rare = [SignalWorker, SignalNode, SignalNode, CtrlCTwice, FullDisk, KillObserver];
            let faults = if schedule.one_in(4) { &rare[..] } else { &common[..] };
            let fault =
                Happening::Fault(schedule.one_of(faults), schedule.pick(0..world_size) as u32);
            schedule.plan(time..time + 1, fault);
            let gap = if schedule.one_in(3) { 3000 } else { 100 };
            time += schedule.pick(0..gap);
        }
    }

    fn strike(&mut self, fault: Fault, rank: u32) {
        let Self { schedule, workers, nodes, oracle, .. } = self;
        let node = &mut nodes[workers.all[&Who::Rank(rank)].node as usize];
        let is_linked = node.relay.is_some() && node.cut_at.is_none();
        match fault {
            Fault::SignalNode if is_linked => node.up(schedule, Up::Signalled),
            Fault::SignalNode => self.signal(SIGTERM),
            Fault::CtrlCTwice => {
                oracle.may_skip_save = true;
                schedule.plan(0..500, Happening::SecondCtrlC);
                self.signal(SIGINT);
            }
            Fault::FullDisk if matches!(&self.head, Head::Attempting(it) if it.is_running()) => {
                self.feed(Input::StorageFailed(Failure::new(FailureKind::Error, "disk full")))
            }
            Fault::KillObserver => _ = workers.strike(schedule, Fault::Segfault, Who::Observer(0)),
            Fault::KillNode if is_linked => node.kill(schedule, workers),
            Fault::CutLink if is_linked => {
                node.cut(schedule);
                oracle.stuck.extend(node.ranks.clone());
                oracle.has_cut_link = true;
            }
            _ => {
                let has_struck = workers.strike(schedule, fault, Who::Rank(rank)).is_some();
                if has_struck && matches!(fault, Fault::Hang | Fault::Suspend) {
                    oracle.stuck.insert(rank);
                }
            }
        }
    }

    fn signal(&mut self, signal: i32) {
        self.feed(Input::Signal(signal, Duration::from_millis(self.schedule.now)));
    }
}
