//! The pretended processes of one attempt, on all nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use nix::libc::{SIGKILL, SIGSEGV, SIGTERM};
use orchestrator_os::Ending;
use orchestrator_protocol::message::{Cause, FromChild, Plan, ToChild};
use orchestrator_protocol::status::Activity;
use orchestrator_vocabulary::{FailureKind, Goal};

use super::events::{Event, Fault, Happening, Report};
use super::schedule::{Channel, Schedule};
use crate::attempt::{Reading, Who};

const STEPS: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
enum State {
    Loading,
    Ready,
    Training,
    /// Its loop hangs, has failed or has ended; its control thread still answers.
    Idle,
    Halted,
    Saving,
    Leaving,
    Dead,
}

pub struct Worker {
    pub node: u32,
    state: State,
    /// As by SIGSTOP: it does nothing more until it is killed.
    is_suspended: bool,
    is_interrupted: bool,
    /// Once halted: the commit that it can save.
    pub answer: Option<Option<u64>>,
    pub slot: Reading,
}

impl Worker {
    fn new(node: u32) -> Self {
        let (state, slot) = (State::Loading, Reading::NEW);
        Self { node, state, is_suspended: false, is_interrupted: false, answer: None, slot }
    }

    fn is(&self, state: State) -> bool {
        self.state == state && !self.is_suspended
    }

    fn is_awake(&self) -> bool {
        self.state != State::Dead && !self.is_suspended
    }
}

#[derive(Default)]
pub struct Workers {
    pub all: BTreeMap<Who, Worker>,
    pub snapshot: Option<u64>,
    /// The nodes where some rank has taken on a save.
    pub claims: BTreeSet<u32>,
    /// Whether the ranks have a dead peer to notice.
    has_death: bool,
    /// So that a save is struck only so often.
    faults_for_savers: u64,
}

impl Workers {
    /// None has been started. `nodes` has each rank's.
    pub fn new(schedule: &mut Schedule, nodes: impl Iterator<Item = u32>) -> Self {
        let unborn = nodes.map(|node| Worker { state: State::Dead, ..Worker::new(node) });
        Self {
            all: (0..).map(Who::Rank).zip(unborn).collect(),
            snapshot: schedule.one_in(2).then_some(0),
            faults_for_savers: schedule.one_of(&[0, 0, 0, 0, 1, 2]),
            ..Self::default()
        }
    }

    pub fn are_dead(&self) -> bool {
        self.all.values().all(|worker| worker.state == State::Dead)
    }

    pub fn start_ranks(&mut self, schedule: &mut Schedule, node: u32, ranks: Range<u32>) {
        for who in ranks.map(Who::Rank) {
            self.all.insert(who, Worker::new(node));
            schedule.plan(0..200, Happening::Loaded(who));
        }
    }

    pub fn start_helper(&mut self, schedule: &mut Schedule, who: Who) {
        self.all.insert(who, Worker::new(0));
        if who != Who::Rescuer {
            let longest = if schedule.one_in(10) { 5000 } else { 50 };
            schedule.plan(0..longest, Happening::Loaded(who));
        }
    }

    /// `None` is to kill it.
    pub fn order(&mut self, schedule: &mut Schedule, who: Who, message: Option<ToChild>) {
        let Some(message) = message else { return self.exit(schedule, who, Some(SIGKILL)) };
        let event = Event::Within(schedule.attempt, Happening::Receives(who, message));
        schedule.send(Channel::ToProcess(who), event);
    }

    /// They go with their supervisor, so nobody hears of their exits.
    pub fn kill_node(&mut self, node: u32) {
        self.has_death = true;
        let on_it = self.all.values_mut().filter(|worker| worker.node == node);
        on_it.for_each(|worker| worker.state = State::Dead);
    }

    /// `None` where the process is in no state for it.
    pub fn happen(&mut self, schedule: &mut Schedule, happening: Happening) -> Option<()> {
        match happening {
            Happening::Loaded(who) => {
                self.awake(who).filter(|worker| worker.is(State::Loading))?.state = State::Ready;
                let message = match who {
                    Who::Observer(_) => FromChild::Watching(Vec::new()),
                    _ if self.has_death && schedule.one_in(2) => echo(),
                    _ => ready(schedule.one_of(&[0, 0, 1])),
                };
                say(schedule, who, message);
            }
            Happening::Receives(who, message) => self.receive(schedule, who, message)?,
            Happening::Saves(who) => {
                self.awake(who).filter(|worker| worker.is(State::Saving))?.state = State::Leaving;
                say(schedule, who, FromChild::Saved(Ok(())));
                schedule.plan(0..50, Happening::Exits(who));
            }
            Happening::Exits(who) if self.awake(who).is_some() => self.exit(schedule, who, None),
            _ => return None,
        }
        Some(())
    }

    /// A collective: all ranks make it, or those that still run wait for the others.
    pub fn step(&mut self, schedule: &mut Schedule, are_connected: bool) {
        let ranks = || self.all.iter().filter(|(who, _)| matches!(who, Who::Rank(_)));
        let is_whole = are_connected && ranks().all(|(_, worker)| worker.is(State::Training));
        let is_last = ranks().any(|(_, worker)| worker.is_interrupted);
        if is_whole && self.snapshot.is_some() && schedule.one_in(3) {
            self.snapshot = Some(self.all[&Who::Rank(0)].slot.commit + 1);
        }
        for (who, worker) in self.all.iter_mut().filter(|(_, it)| it.is(State::Training)) {
            worker.slot.activity = if is_whole { Activity::Working } else { Activity::Waiting };
            let echoes = !is_whole && self.has_death && schedule.one_in(2);
            // A rank may get its sum from a peer that dies before the others get theirs.
            worker.slot.commit += u64::from(is_whole || (echoes && schedule.one_in(4)));
            worker.slot.heartbeats += u64::from(is_whole);
            let message = match is_whole {
                true if worker.slot.commit == STEPS => FromChild::Finished(Box::default()),
                true if is_last => FromChild::Stopped,
                false if echoes => echo(),
                _ => continue,
            };
            worker.state = State::Idle;
            say(schedule, *who, message);
        }
    }

    pub fn strike(&mut self, schedule: &mut Schedule, fault: Fault, who: Who) -> Option<()> {
        let worker = self.awake(who)?;
        let is_looping = worker.state < State::Idle;
        match fault {
            Fault::Segfault => {
                self.has_death |= matches!(who, Who::Rank(_));
                self.exit(schedule, who, Some(SIGSEGV));
            }
            Fault::Suspend => worker.is_suspended = true,
            Fault::Panic if is_looping => {
                worker.state = State::Idle;
                say(schedule, who, FromChild::Failed(Cause::new(FailureKind::Panic, "boom")));
            }
            Fault::Hang if is_looping => {
                (worker.state, worker.slot.activity) = (State::Idle, Activity::Working)
            }
            Fault::SignalWorker if is_looping => {
                worker.is_interrupted = true;
                say(schedule, who, FromChild::Signalled(SIGTERM));
            }
            _ => return None,
        }
        Some(())
    }

    fn receive(&mut self, schedule: &mut Schedule, who: Who, message: ToChild) -> Option<()> {
        let worker = self.awake(who)?;
        match message {
            ToChild::Go { .. } if worker.is(State::Ready) => worker.state = State::Training,
            ToChild::Interrupt => worker.is_interrupted = true,
            ToChild::Halt { .. } => {
                // It may be stuck in the middle of an update.
                let commit = Some(worker.slot.commit).filter(|_| !schedule.one_in(8));
                (worker.state, worker.answer) = (State::Halted, Some(commit));
                say(schedule, who, FromChild::Halted(commit));
            }
            ToChild::Save { .. } => {
                worker.state = State::Saving;
                let node = worker.node;
                assert!(self.claims.insert(node), "{who:?} finds a claim, and won't save");
                schedule.plan(20..200, Happening::Saves(who));
                self.strike_saver(schedule, who);
            }
            ToChild::Leave { .. } | ToChild::Abandoned(_) if !worker.is(State::Leaving) => {
                worker.state = State::Leaving;
                // A handler may hang as it winds up.
                (!schedule.one_in(30)).then(|| schedule.plan(0..50, Happening::Exits(who)));
            }
            _ => {}
        }
        Some(())
    }

    fn strike_saver(&mut self, schedule: &mut Schedule, who: Who) {
        use Fault::*;
        let Some(left) = self.faults_for_savers.checked_sub(1) else { return };
        self.faults_for_savers = left;
        let fault = schedule.one_of(&[Segfault, Segfault, Suspend, KillNode, CutLink]);
        match who {
            Who::Rank(rank) => schedule.plan(0..250, Happening::Fault(fault, rank)),
            _ => self.exit(schedule, who, Some(SIGSEGV)),
        }
    }

    fn exit(&mut self, schedule: &mut Schedule, who: Who, signal: Option<i32>) {
        if let Some(worker) = self.all.get_mut(&who).filter(|it| it.state != State::Dead) {
            worker.state = State::Dead;
            let ending =
                Ending { signal, code: signal.is_none().then_some(0), ..Ending::default() };
            report(schedule, who, Report::Exited(ending));
        }
    }

    fn awake(&mut self, who: Who) -> Option<&mut Worker> {
        self.all.get_mut(&who).filter(|worker| worker.is_awake())
    }
}

fn report(schedule: &mut Schedule, who: Who, report: Report) {
    let event = Event::Within(schedule.attempt, Happening::Reports(who, report));
    schedule.send(Channel::FromProcess(who), event);
}

fn say(schedule: &mut Schedule, who: Who, message: FromChild) {
    report(schedule, who, Report::Message(message));
}

fn ready(observers: u64) -> FromChild {
    FromChild::Ready(Box::new(Plan {
        run_context: Default::default(),
        goal: Goal::Min,
        splits: Default::default(),
        fingerprints: Default::default(),
        digests: Default::default(),
        held_out: Default::default(),
        parameters: Vec::new(),
        losses: Vec::new(),
        background: (0..observers).map(|index| format!("handlers.{index}")).collect(),
        notes: Vec::new(),
    }))
}

fn echo() -> FromChild {
    let cause = Cause::new(FailureKind::Error, "lost touch with another rank");
    FromChild::Failed(Cause { is_echo: true, ..cause })
}
