//! What one attempt must do, judged from outside: by what it was told, what it ordered, and what
//! really happened to its workers.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_protocol::message::{FromChild, ToChild};
use orchestrator_vocabulary::FailureKind;

use super::workers::Workers;
use crate::attempt::{Command, Input, Verdict, Who};

#[derive(Default)]
pub struct Oracle {
    /// The ranks that were made to hang, and those beyond a cut link.
    pub stuck: BTreeSet<u32>,
    pub has_cut_link: bool,
    /// By a second Ctrl-C, or a rescue worker that can't start.
    pub may_skip_save: bool,
    pub cases: Vec<&'static str>,
    /// The first news of a real cause, with its rank.
    first: Option<(FailureKind, Option<u32>)>,
    /// No news counts once a process has been killed over an echo, or asked to save.
    is_settled: bool,
    has_heard_echo: bool,
    is_signalled: bool,
    is_refused: bool,
    is_tick: bool,
    has_gone: bool,
    has_halted: bool,
    /// As far as node 0 has heard.
    gone: BTreeSet<Who>,
    finished: usize,
    savers: Vec<Who>,
    saves: u32,
}

impl Oracle {
    pub fn told(&mut self, input: &Input, workers: &Workers) {
        let ranks_of = |node| workers.all.iter().filter(move |(_, worker)| worker.node == node);
        let first_of = |node| match ranks_of(node).next() {
            Some((Who::Rank(rank), _)) => Some(*rank),
            _ => unreachable!(),
        };
        self.is_tick = matches!(input, Input::Tick(_));
        match input {
            Input::Exited(who, ..) => {
                self.gone.insert(*who);
                if let Who::Rank(rank) = who {
                    self.cause(FailureKind::Signal, Some(*rank));
                }
            }
            Input::NodeLost(node, failure) => {
                self.gone.extend(ranks_of(*node).map(|(who, _)| *who));
                self.cause(failure.kind, first_of(*node));
            }
            Input::NodeRefused(..) => {
                self.cases.extend(self.first.map(|_| "node refuses after another cause"));
                self.is_refused = true;
            }
            Input::Signal(..) => self.signal(None),
            Input::NodeSignalled(node, _) => self.signal(first_of(*node)),
            Input::Message(Who::Rank(rank), FromChild::Signalled(_)) => self.signal(Some(*rank)),
            Input::Message(_, FromChild::Failed(cause)) if cause.is_echo => {
                self.has_heard_echo = true
            }
            Input::Message(Who::Rank(rank), FromChild::Failed(cause)) => {
                self.is_refused |= !self.has_gone && self.first.is_none();
                self.cause(cause.kind, Some(*rank));
            }
            Input::Message(_, FromChild::Finished(_)) => self.finished += 1,
            Input::Message(_, FromChild::Saved(_)) => self.saves += 1,
            Input::StorageFailed(failure) => self.cause(failure.kind, None),
            _ => {}
        }
    }

    fn cause(&mut self, kind: FailureKind, rank: Option<u32>) {
        if self.first.is_none() && !self.is_settled {
            self.cases.extend(self.has_heard_echo.then_some("echo ahead of its cause"));
            self.first = Some((kind, rank));
        }
    }

    /// An echo shows that something else came before it, unless the run ends at once.
    fn signal(&mut self, rank: Option<u32>) {
        self.is_signalled = true;
        if !(self.has_heard_echo && self.has_gone) {
            self.cause(FailureKind::Interrupt, rank);
        }
    }

    pub fn ordered(&mut self, command: &Command, workers: &Workers) {
        match command {
            Command::Send(_, ToChild::Go { .. }) => self.has_gone = true,
            Command::Send(_, ToChild::Halt { .. }) | Command::Kill(_) => {
                if self.is_tick && !self.has_halted && !self.has_heard_echo {
                    self.cause(FailureKind::Stall, None);
                }
                self.has_halted = true;
                self.is_settled |= self.has_heard_echo && matches!(command, Command::Kill(_));
            }
            Command::Send(saver, ToChild::Save { from_snapshot, .. }) => {
                self.check_saver(*saver, *from_snapshot, workers)
            }
            Command::Send(_, ToChild::Leave { .. }) => self.is_settled = true,
            Command::StartRescuer => {
                let is_gone = self.gone.remove(&Who::Rescuer);
                assert!(is_gone || !self.savers.contains(&Who::Rescuer), "two rescue workers");
            }
            Command::Collect(Some(_)) => self.cases.push("fetched from another node"),
            Command::Disconnect(_) => self.cases.push("silent node cut off"),
            _ => {}
        }
    }

    fn check_saver(&mut self, saver: Who, from_snapshot: bool, workers: &Workers) {
        assert_eq!(self.saves, 0, "{saver:?} is to save what has been saved");
        let mut commits = BTreeMap::new();
        let ranks = workers.all.iter().filter(|(who, _)| matches!(who, Who::Rank(_)));
        for (who, worker) in ranks.filter(|(who, _)| !self.gone.contains(who)) {
            assert!(!self.savers.contains(who), "{who:?} and {saver:?} both save");
            commits
                .insert(*who, worker.answer.unwrap_or_else(|| panic!("{who:?} may still write")));
        }
        assert!(!self.gone.contains(&saver), "{saver:?} is gone, and is to save");
        assert!(!from_snapshot || workers.all.get(&saver).is_none_or(|worker| worker.node == 0));
        let saved = if from_snapshot { workers.snapshot } else { commits[&saver] };
        assert_eq!(saved, commits.into_values().fold(workers.snapshot, Ord::max), "steps are lost");
        self.savers.push(saver);
        self.is_settled = true;
    }

    pub fn judge(&mut self, verdict: &Verdict, late_signal: Option<i32>, ranks: usize) {
        let failure = match verdict {
            Verdict::Finished(_) => {
                assert_eq!((self.finished, self.saves), (ranks, 0));
                assert!(matches!(self.first, None | Some((FailureKind::Interrupt, _))));
                return self.cases.push("finished");
            }
            Verdict::Refused(..) => {
                assert!(self.is_refused && !self.has_gone);
                return self.cases.push("refused");
            }
            Verdict::Failed { failure, .. } => failure,
        };
        let is_interrupt = failure.kind == FailureKind::Interrupt;
        assert!(!self.is_signalled || is_interrupt || late_signal.is_some(), "a signal is lost");
        match self.first {
            // Ctrl-C twice doesn't wait to hear what an echo was of.
            _ if is_interrupt && self.has_heard_echo && self.may_skip_save => {}
            Some((FailureKind::Stall, None)) => {
                assert_eq!(failure.kind, FailureKind::Stall);
                assert!(!self.stuck.is_empty(), "nothing has stalled");
                // Across a cut link, a rank may seem to work when it only waits.
                let is_just = failure.rank.is_none_or(|rank| self.stuck.contains(&rank));
                assert!(is_just || self.has_cut_link, "{failure:?}");
                self.cases.push("stall");
            }
            Some(first) => assert_eq!((failure.kind, failure.rank), first, "{failure:?}"),
            None => assert!(self.has_heard_echo && self.has_cut_link, "{failure:?}"),
        }
        self.cases.extend(is_interrupt.then_some("interrupt"));
        if self.has_gone && !self.may_skip_save {
            assert_eq!(self.saves, 1, "of {:?}", self.savers);
            self.cases.push(match self.savers[..] {
                [Who::Rescuer] => "saved by a rescue worker",
                [_] => "saved by a survivor",
                _ => "saved at a second try",
            });
        }
    }
}
