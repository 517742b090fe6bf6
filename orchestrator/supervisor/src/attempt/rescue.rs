//! From the first sign of trouble to a saved checkpoint: blame, halt, pick who saves, leave.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use orchestrator_config::experiment::Refusal;
use orchestrator_protocol::message::{Cause, ToChild};
use orchestrator_protocol::status::{Activity, Cell};
use orchestrator_vocabulary::{Failure, FailureKind, Invalid, Phase};

use super::child::Child;
use super::decide::{self, Saver};
use super::{Attempt, Stage, Trouble, Who};
use crate::Update;

/// Rescue workers that may die in a row before the snapshot is given up.
const MOST_RESCUES: u32 = 5;
/// `timeout` and some shells send one interrupt twice: to the process, and to its group.
pub(super) const SAME_INTERRUPT: Duration = Duration::from_millis(25);

impl Attempt<'_, '_> {
    pub(super) fn child(&self, who: Who) -> Option<&Child> {
        match who {
            Who::Rank(rank) => Some(&self.ranks[rank as usize].child),
            Who::Rescuer => self.rescuer.as_ref(),
            Who::Observer(index) => Some(&self.observers[index].child),
        }
    }

    fn has_started(&self) -> bool {
        !matches!(self.stage, Stage::Starting | Stage::Observing)
    }

    /// Keeps the first cause. Where its rank was is read now: a rescue worker reuses the board.
    pub(super) fn blame(&mut self, mut failure: Failure, backtrace: String, is_echo: bool) {
        let is_settled = matches!(self.stage, Stage::Saving(_) | Stage::Leaving);
        if is_settled || self.trouble.as_ref().is_some_and(|first| is_echo || !first.is_echo) {
            return;
        }
        self.locate(&mut failure);
        self.trouble = Some(Trouble { failure, backtrace, is_echo });
    }

    fn locate(&self, failure: &mut Failure) {
        let slot = self.slot(failure.rank.unwrap_or(0));
        if self.has_started() {
            failure.step = Some(slot.get(Cell::Step));
            failure.phase = Phase::from_code(slot.get(Cell::Phase) as u32);
        }
        if failure.rank.is_some() && failure.kind != FailureKind::Interrupt {
            failure.sample_ids = slot.ids();
        }
    }

    pub(super) fn signalled(&mut self, signal: i32, rank: Option<u32>) {
        if signal == Signal::SIGINT as i32
            && rank.is_none()
            && self.first_sigint.get_or_insert_with(Instant::now).elapsed() > SAME_INTERRUPT
        {
            self.supervisor.tell(Update::Warning("stopping at once, without saving".into()));
            return self.give_up(decide::interrupt_failure(signal));
        }
        let mut failure = decide::interrupt_failure(signal);
        failure.rank = rank;
        if !self.has_started() {
            self.give_up(failure);
        } else if self.stage == Stage::Running {
            let hint = if signal == Signal::SIGINT as i32 {
                "; press Ctrl-C again to stop at once"
            } else {
                ""
            };
            self.supervisor.tell(Update::Note(format!(
                "{}: saving and stopping{hint}",
                decide::signal_name(signal)
            )));
            self.blame(failure, String::new(), false);
            self.ranks.iter().for_each(|rank| rank.child.send(ToChild::Interrupt));
            self.enter(Stage::Interrupting);
        } else if self.stage == Stage::Halting && self.trouble.is_none() {
            // Another rank's word that it has stopped overtook this one's word of why.
            self.blame(failure, String::new(), false);
        } else if self
            .trouble
            .as_ref()
            .is_none_or(|trouble| trouble.failure.kind != FailureKind::Interrupt)
        {
            self.late_signal = Some(signal);
        }
    }

    pub(super) fn failed(&mut self, rank: u32, cause: Cause) {
        if !self.has_started() && !cause.is_echo {
            return self.refuse(cause, rank);
        }
        let message = Invalid::new(cause.key.unwrap_or_default(), cause.message).to_string();
        let mut failure = Failure::new(cause.kind, message);
        failure.rank = Some(cause.rank.unwrap_or(rank));
        self.blame(failure, cause.backtrace, cause.is_echo);
        // Before the start there is nothing to halt, and the death that this echoes is waited for.
        if self.has_started() {
            self.halt();
        } else {
            self.waited = Duration::ZERO;
        }
    }

    /// Something is wrong with the experiment, its plugins or its data, and nothing has been
    /// trained.
    pub(super) fn refuse(&mut self, mut cause: Cause, rank: u32) {
        let node = self.ranks[rank as usize].node;
        if node > 0 {
            cause.message = format!("on node {node}: {}", cause.message);
        }
        let mut refusal = match cause.key {
            Some(key) => self.brief.session.source.explain(&Invalid::new(key, cause.message)),
            None => Refusal::new(cause.message),
        };
        (refusal.kind, refusal.backtrace) = (cause.kind, cause.backtrace);
        refusal.log_tail = self.ranks[if node > 0 { rank as usize } else { 0 }].child.log_tail();
        self.refusal = Some(refusal);
        self.kill_all();
    }

    pub(super) fn died(&mut self, who: Who, ending: orchestrator_os::Ending) {
        match who {
            Who::Rank(rank) => self.ranks[rank as usize].child.is_alive = false,
            _ => self.rescuer = None,
        }
        match (self.stage, who) {
            (Stage::Saving(saver), _) if saver == who => {
                self.save_error =
                    Some(decide::death("the process that was saving", ending).message);
                self.save();
            }
            // SIGKILL is then our own doing.
            (Stage::Leaving, _)
                if ending.signal.is_some_and(|signal| signal != Signal::SIGKILL as i32) =>
            {
                let death = decide::death("a worker that was winding up", ending).message;
                self.supervisor
                    .tell(Update::Warning(format!("{death}; its handlers may not have finished")));
            }
            (Stage::Saving(_) | Stage::Leaving, _) => {}
            (_, Who::Rank(rank)) => {
                let mut failure = decide::death(&format!("rank {rank}"), ending);
                let is_bus_error = ending.signal == Some(Signal::SIGBUS as i32);
                if let Some(file) = self.mapped.rewritten().next().filter(|_| is_bus_error) {
                    failure.message = format!(
                        "rank {rank} was killed by SIGBUS: {} is read in place, and was cut short \
                         or rewritten during the run",
                        file.display()
                    );
                }
                failure.rank = Some(rank);
                if !self.has_started() {
                    return self.give_up(failure);
                }
                self.blame(failure, String::new(), false);
                self.halt();
            }
            _ => {}
        }
    }

    pub(super) fn stalled(&mut self, activities: &[Activity]) {
        // A rank that has finished waits for the others as much as one in a collective does.
        let waits = |(rank, activity): (&super::Rank, &Activity)| {
            if rank.has_finished || (rank.fingerprints.is_some() && !self.has_started()) {
                Activity::Waiting
            } else {
                *activity
            }
        };
        let activities: Vec<_> = self.ranks.iter().zip(activities).map(waits).collect();
        let timeout = self.brief.session.experiment.launch.stall_timeout;
        let message = format!(
            "no progress for {timeout}; raise `launch.stall_timeout`, or have a slow plugin call \
             `progress()`"
        );
        let mut failure = Failure::new(FailureKind::Stall, message);
        failure.rank = decide::stalled_rank(&activities);
        if !self.has_started() {
            return self.give_up(failure);
        }
        self.blame(failure, String::new(), false);
        self.halt();
    }

    /// Survivors can't be left to notice: one may wait in a collective for ever.
    pub(super) fn halt(&mut self) {
        if matches!(self.stage, Stage::Running | Stage::Interrupting) {
            let at = self.slots().map(|slot| slot.get(Cell::Commit)).max().unwrap_or(0);
            self.ranks.iter().for_each(|rank| rank.child.send(ToChild::Halt { at }));
            self.enter(Stage::Halting);
        }
        self.save_once_all_have_answered();
    }

    pub(super) fn kill_the_silent(&mut self) {
        let silent: Vec<u32> = (0..)
            .zip(&self.ranks)
            .filter(|(_, rank)| rank.child.is_alive && rank.answer.is_none())
            .map(|(rank, _)| rank)
            .collect();
        if let Some(mut trouble) = self.trouble.take() {
            if trouble.failure.kind == FailureKind::Stall && trouble.failure.rank.is_none() {
                trouble.failure.rank = silent.first().copied();
                self.locate(&mut trouble.failure);
            }
            // Their deaths are our doing, and no cause.
            self.trouble = Some(Trouble { is_echo: false, ..trouble });
        }
        silent.into_iter().for_each(|rank| self.ranks[rank as usize].child.kill());
    }

    /// By then no rank is writing in the run folder: each is frozen or reaped.
    pub(super) fn save_once_all_have_answered(&mut self) {
        if self.stage != Stage::Halting
            || self.ranks.iter().any(|rank| rank.child.is_alive && rank.answer.is_none())
        {
            return;
        }
        if let Some(mut trouble) =
            self.trouble.take_if(|trouble| trouble.failure.kind == FailureKind::Interrupt)
        {
            self.locate(&mut trouble.failure);
            self.trouble = Some(trouble);
        }
        self.save();
    }

    pub(super) fn save(&mut self) {
        let Some(failure) = self.trouble.as_ref().map(|trouble| trouble.failure.clone()) else {
            return self
                .give_up(Failure::new(FailureKind::Error, "the workers stopped without a cause"));
        };
        let living = (0..).zip(&self.ranks).filter(|(_, rank)| rank.child.is_alive);
        let survivors: Vec<_> =
            living.map(|(number, rank)| (number, rank.answer.flatten())).collect();
        let snapshot =
            self.launcher.snapshots.as_ref().and_then(|snapshots| snapshots.newest_commit());
        let (who, from_snapshot) =
            match (decide::saver(&survivors, snapshot, self.brief.ranks[0]), &self.plan) {
                (Saver::Survivor { rank, from_snapshot }, _) => (Who::Rank(rank), from_snapshot),
                (Saver::Rescuer, Some(plan)) if self.rescues < MOST_RESCUES => {
                    self.rescues += 1;
                    match self.launcher.rescuer(&plan.run_context) {
                        Ok(rescuer) => self.rescuer = Some(rescuer),
                        Err(error) => {
                            return self
                                .after_save(Some(format!("can't start a rescue worker: {error}")));
                        }
                    }
                    (Who::Rescuer, true)
                }
                (Saver::Rescuer, _) => return self.after_save(self.save_error.clone()),
            };
        // A saver that died left its claim behind, and the ranks go by it if we are killed.
        self.launcher.board.slot(0).set(Cell::Claimed, 0);
        self.child(who).into_iter().for_each(|child| {
            child.send(ToChild::Save { failure: failure.clone(), from_snapshot })
        });
        self.enter(Stage::Saving(who));
    }

    pub(super) fn saved(&mut self, who: Who, outcome: Result<(), String>) {
        if self.stage == Stage::Saving(who) {
            let outcome = outcome.and_then(|()| self.fetch_from(who));
            self.after_save(outcome.err());
        }
    }

    fn after_save(&mut self, error: Option<String>) {
        self.save_error = error;
        self.journal.iter().for_each(|journal| drop(journal.sync()));
        let newest = self.brief.session.folder().checkpoints().newest_manifest();
        let mut failure = self.trouble.as_ref().map(|trouble| trouble.failure.clone());
        failure.iter_mut().for_each(|failure| {
            failure.saved_step = newest.as_ref().map(|manifest| manifest.progress.position.step)
        });
        self.leave(failure);
    }

    /// Ends the attempt now, saving nothing.
    pub(super) fn give_up(&mut self, failure: Failure) {
        if failure.kind == FailureKind::Interrupt && self.trouble.is_some() {
            self.late_signal = failure.signal;
        }
        self.blame(failure, String::new(), false);
        self.kill_all();
    }

    pub(super) fn kill_all(&mut self) {
        self.children().for_each(Child::kill);
        self.observers.iter_mut().for_each(|observer| observer.has_failed = true);
        self.enter(Stage::Leaving);
    }
}
