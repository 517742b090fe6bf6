//! An attempt as a node other than 0 sees it. It passes orders on to its ranks, and decides
//! something only when node 0 is lost.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use orchestrator_protocol::message::ToChild;
use orchestrator_vocabulary::Failure;

use super::interface::TICK;
use crate::failure::CtrlC;

#[derive(Debug)]
pub enum Input {
    /// `None` is to kill it. `commit` is the highest of this node's ranks now.
    Order {
        attempt: u64,
        rank: u32,
        message: Option<ToChild>,
        commit: u64,
    },
    Exited(u32),
    /// With when it came, since the start.
    Signal(i32, Duration),
    HeadLost(Failure),
    /// One may follow the last exit.
    Tick {
        has_save_advanced: bool,
    },
}

#[derive(Debug)]
pub enum Command {
    Send(u32, ToChild),
    Kill(u32),
    /// Write the node's run folder.
    Open,
    ReleaseClaim,
    /// Take node 0's next request, if there is one, as a request for the checkpoint.
    ServeCheckpoint,
}

pub struct Relay {
    attempt: u64,
    first_rank: u32,
    patience: Duration,
    living: BTreeSet<u32>,
    ctrl_c: CtrlC,
    /// Once node 0 is lost: why, and how long the ranks have gone without getting on with a save.
    loss: Option<(Failure, Duration)>,
}

impl Relay {
    pub fn new(attempt: u64, ranks: Range<u32>, patience: Duration) -> Self {
        let (first_rank, living) = (ranks.start, ranks.collect());
        Self { attempt, first_rank, patience, living, ctrl_c: CtrlC::default(), loss: None }
    }

    pub fn handle(&mut self, input: Input) -> Vec<Command> {
        match input {
            // An order may cross its rank's exit, and so outlive its attempt.
            Input::Order { attempt, rank, message, commit } if attempt == self.attempt => {
                self.obey(rank, message, commit)
            }
            Input::Exited(rank) => {
                self.living.remove(&rank);
                Vec::new()
            }
            Input::Signal(signal, at) if self.ctrl_c.is_repeated(signal, at) => self.kill_all(),
            // The ranks then pick who saves among themselves, as when their supervisor is killed.
            Input::HeadLost(failure) if self.loss.is_none() => {
                self.loss = Some((failure.clone(), Duration::ZERO));
                let abandon =
                    |rank: &u32| Command::Send(*rank, ToChild::Abandoned(failure.clone()));
                self.living.iter().map(abandon).collect()
            }
            // Once the last exit is reported, node 0's next request may be the next attempt's.
            Input::Tick { has_save_advanced } if !self.is_over() => self.tick(has_save_advanced),
            _ => Vec::new(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.living.is_empty()
    }

    pub fn loss(self) -> Option<Failure> {
        self.loss.map(|(failure, _)| failure)
    }

    fn obey(&self, rank: u32, message: Option<ToChild>, commit: u64) -> Vec<Command> {
        let send = |message| Command::Send(rank, message);
        match message {
            None => vec![Command::Kill(rank)],
            Some(go @ ToChild::Go { .. }) if rank == self.first_rank => {
                vec![Command::Open, send(go)]
            }
            // Node 0 goes by a status that may be a tick old.
            Some(ToChild::Halt { at }) => vec![send(ToChild::Halt { at: at.max(commit) })],
            Some(save @ ToChild::Save { .. }) => vec![Command::ReleaseClaim, send(save)],
            Some(message) => vec![send(message)],
        }
    }

    fn tick(&mut self, has_save_advanced: bool) -> Vec<Command> {
        let Some((_, waited)) = &mut self.loss else { return vec![Command::ServeCheckpoint] };
        *waited = if has_save_advanced { Duration::ZERO } else { *waited + TICK };
        if *waited > self.patience * 4 { self.kill_all() } else { Vec::new() }
    }

    fn kill_all(&self) -> Vec<Command> {
        self.living.iter().copied().map(Command::Kill).collect()
    }
}
