//! An attempt on a node other than 0: orders go to its ranks, and their words and posts to node 0.

use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use orchestrator_protocol::message::{FromChild, ToChild};
use orchestrator_protocol::status::{Activity, Cell, SlotCopy};
use orchestrator_vocabulary::{Failure, Phase};

use super::child::Child;
use super::launch::{Launcher, Posting};
use super::rescue::SAME_INTERRUPT;
use super::{Input, TICK, Who};
use crate::cluster::{self, Event, Link, Message, Setback};
use crate::{Supervisor, Update};

struct Relay<'a> {
    link: &'a Link,
    posting: &'a Posting<'a>,
    launcher: Launcher<'a>,
    children: Vec<Child>,
    posted: Vec<SlotCopy>,
    /// Once node 0 is lost: why, and how long the ranks have gone without getting on with a save.
    loss: Option<(Failure, Duration)>,
    first_sigint: Option<Instant>,
}

/// Returns once every rank has exited; with an error if node 0 was lost before. `on_go` is called
/// when all ranks are ready.
pub fn relay(
    supervisor: &mut Supervisor,
    link: &Link,
    posting: &Posting,
    on_go: &mut dyn FnMut() -> io::Result<()>,
) -> Result<(), Setback> {
    let launcher = Launcher::new(posting, supervisor).map_err(super::unstartable)?;
    let children = launcher.workers(None).map_err(super::unstartable)?;
    let posted = vec![SlotCopy::default(); children.len()];
    let mut relay =
        Relay { link, posting, launcher, children, posted, loss: None, first_sigint: None };
    let mut last_tick = Instant::now();
    while relay.has_ranks() {
        if let Ok(input) = supervisor.inputs.recv_timeout(TICK.saturating_sub(last_tick.elapsed()))
        {
            let is_go = relay.is_go(&input);
            if let Some(Err(error)) = is_go.then(&mut *on_go) {
                supervisor.tell(Update::Warning(format!("can't write {error}")));
            }
            relay.handle(input);
        }
        if last_tick.elapsed() >= TICK {
            relay.tick();
            last_tick = Instant::now();
        }
    }
    let Some((mut failure, _)) = relay.loss else { return Ok(()) };
    if posting.trains() {
        let newest = posting.folder().checkpoints().newest_manifest();
        failure.saved_step = newest.map(|manifest| manifest.progress.position.step);
    }
    Err(failure.into())
}

impl Relay<'_> {
    fn has_ranks(&self) -> bool {
        self.children.iter().any(|child| child.is_alive)
    }

    fn is_go(&self, input: &Input) -> bool {
        let Input::Node(_, Event::Order { rank, message, .. }) = input else { return false };
        *rank == self.posting.berth.first_rank && matches!(message, Some(ToChild::Go { .. }))
    }

    fn handle(&mut self, input: Input) {
        let first = self.posting.berth.first_rank;
        match input {
            Input::Node(_, Event::Order { attempt, rank, message })
                if attempt == self.posting.berth.attempt =>
            {
                self.obey(rank - first, message)
            }
            Input::Message(Who::Rank(rank), message) => {
                if !matches!(message, FromChild::Record { .. } | FromChild::Log { .. }) {
                    self.describe(rank);
                }
                self.link.report(Event::Said { rank, message });
            }
            Input::Exited(Who::Rank(rank), ending) => {
                self.children[(rank - first) as usize].is_alive = false;
                self.describe(rank);
                let orchestrator_os::Ending { code, signal, peak_memory_bytes } = ending;
                self.link.report(Event::Exited { rank, code, signal, peak_memory_bytes });
            }
            Input::Signal(signal) => {
                self.link.report(Event::Signalled(signal));
                if signal == Signal::SIGINT as i32
                    && self.first_sigint.get_or_insert_with(Instant::now).elapsed() > SAME_INTERRUPT
                {
                    self.children.iter().for_each(Child::kill);
                }
            }
            _ => {}
        }
    }

    fn obey(&self, slot: u32, message: Option<ToChild>) {
        let (child, board) = (&self.children[slot as usize], &self.launcher.board);
        match message {
            None => child.kill(),
            // Node 0 goes by posts that may be a tick old.
            Some(ToChild::Halt { at }) => {
                child.send(ToChild::Halt { at: at.max(board.highest_commit()) })
            }
            Some(save @ ToChild::Save { .. }) => {
                board.slot(0).set(Cell::Claimed, 0);
                child.send(save);
            }
            Some(message) => child.send(message),
        }
    }

    /// Ahead of news that node 0 may blame the rank for.
    fn describe(&mut self, rank: u32) {
        self.post();
        let child = &self.children[(rank - self.posting.berth.first_rank) as usize];
        if let Some((path, _)) = child.log() {
            self.link.report(Event::LogTail { rank, path, tail: child.log_tail() });
        }
    }

    /// Gives whether a save has advanced.
    fn post(&mut self) -> bool {
        let (mut changed, mut is_saving) = (Vec::new(), false);
        let slots = self.launcher.board.slots().zip(&mut self.posted);
        for (rank, (slot, posted)) in (self.posting.berth.first_rank..).zip(slots) {
            let post = slot.copy();
            if post != *posted {
                is_saving |= slot.activity() == Activity::Saving;
                posted.clone_from(&post);
                changed.push((rank, post));
            }
        }
        if !changed.is_empty() {
            self.link.report(Event::Posts(changed));
        }
        is_saving
    }

    fn tick(&mut self) {
        let is_saving = self.post();
        // Once the last rank's exit is reported, what comes may belong to the next attempt.
        if self.has_ranks() && matches!(self.link.try_receive(), Some(Message::Give)) {
            let _ = cluster::give(self.link, &self.posting.folder().checkpoints());
        }
        match &mut self.loss {
            None if self.link.is_lost() => self.abandon(),
            None => {}
            Some((_, waited)) if is_saving => *waited = Duration::ZERO,
            Some((_, waited)) => {
                *waited += TICK;
                if *waited > self.posting.experiment.launch.patience() * 4 {
                    self.children.iter().for_each(Child::kill);
                }
            }
        }
    }

    /// The ranks then pick who saves among themselves, as when their supervisor is killed.
    fn abandon(&mut self) {
        let (mut failure, slot) = (self.link.loss(), self.launcher.board.slot(0));
        failure.step = Some(slot.get(Cell::Step));
        failure.phase = Phase::from_code(slot.get(Cell::Phase) as u32);
        self.children.iter().for_each(|child| child.send(ToChild::Abandoned(failure.clone())));
        self.loss = Some((failure, Duration::ZERO));
    }
}
