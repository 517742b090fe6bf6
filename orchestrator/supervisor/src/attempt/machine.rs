//! An attempt as node 0 sees it, from its workers' start to their last exit. After a failure it
//! blames, halts, picks who saves, and lets everyone leave.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::libc::{SIGINT, SIGKILL};
use orchestrator_os::Ending;
use orchestrator_protocol::message::{Cause, FromChild, Notice, Plan, Summary, ToChild};
use orchestrator_vocabulary::{EventKind, Failure, FailureKind, Invalid};

use super::interface::{Command, Input, Settings, Status, Verdict, Who};
use super::observers::Observer;
use super::ranks::{self, Rank};
use super::watchdog::{self, Stage, Watchdog};
use crate::failure::{self, CtrlC};

/// Rescue workers that may die in a row before the snapshot is given up.
const MOST_RESCUES: u32 = 5;

struct FirstCause {
    failure: Failure,
    backtrace: String,
    /// It follows from something that happened to another rank, which takes its place once known.
    is_echo: bool,
}

#[derive(Default)]
pub struct Attempt {
    settings: Settings,
    stage: Stage,
    watchdog: Watchdog,
    status: Status,
    ranks: Vec<Rank>,
    /// The keys of the background handlers, until they are started.
    background: Vec<String>,
    observers: Vec<Observer>,
    has_rescuer: bool,
    rescues: u32,
    ctrl_c: CtrlC,
    summary: Option<Box<Summary>>,
    cause: Option<FirstCause>,
    refusal: Option<Verdict>,
    save_error: Option<String>,
    late_signal: Option<i32>,
    commands: Vec<Command>,
}

impl Attempt {
    /// Its ranks have been started.
    pub fn new(settings: Settings) -> Self {
        Self { ranks: ranks::of_nodes(&settings.ranks), settings, ..Self::default() }
    }

    /// Before each input, unless that is a notice.
    pub fn observe(&mut self, status: Status) {
        self.status = status;
    }

    pub fn handle(&mut self, input: Input) -> Vec<Command> {
        match input {
            Input::Tick(passed) => self.tick(passed),
            Input::Message(who, FromChild::Saved(outcome)) => self.saved(who, outcome),
            Input::Message(Who::Rank(rank), message) => self.hear_rank(rank, message),
            Input::Message(Who::Observer(index), message) => self.hear_observer(index, message),
            Input::Message(Who::Rescuer, _) => {}
            Input::Exited(who, ending, rewritten) => self.exited(who, ending, rewritten),
            Input::Signal(signal, at) if self.ctrl_c.is_repeated(signal, at) => {
                self.commands.push(Command::Warn("stopping at once, without saving".into()));
                self.give_up(failure::interrupt(signal));
            }
            Input::Signal(signal, _) => self.signalled(signal, None),
            Input::NodeSignalled(node, signal) => self.signalled(signal, Some(self.first_of(node))),
            Input::NodeRefused(node, why) => self.node_refused(node, why),
            Input::NodeLost(node, failure) => self.node_lost(node, failure),
            Input::NodeArrived(node) if self.is_running() => self.interrupt(failure::arrival(node)),
            Input::NodeArrived(_) => {}
            Input::StorageFailed(failure) => self.fail(failure),
            Input::Unstartable(who, error) => self.unstartable(who, &error),
            Input::Opened(Ok(())) => self.go(),
            Input::Opened(Err(error)) => self.give_up(Failure::new(FailureKind::Error, error)),
            Input::Collected(fetched, newest) => {
                self.save_error = self.save_error.take().or(fetched.err());
                self.leave(newest);
            }
        }
        if self.stage == Stage::Observing && !self.observers.iter().any(Observer::is_starting) {
            self.open();
        }
        std::mem::take(&mut self.commands)
    }

    pub fn is_running(&self) -> bool {
        self.stage == Stage::Running
    }

    /// Whether every process of it is gone.
    pub fn is_over(&self) -> bool {
        self.stage == Stage::Leaving && self.living().is_empty()
    }

    /// One that came after another cause, and still means "stop".
    pub fn late_signal(&self) -> Option<i32> {
        self.late_signal
    }

    /// Once it is over.
    pub fn verdict(&mut self) -> Verdict {
        match (self.refusal.take(), self.cause.take()) {
            (Some(refusal), _) => refusal,
            (None, Some(FirstCause { failure, backtrace, .. })) => {
                Verdict::Failed { failure, backtrace, save_error: self.save_error.take() }
            }
            (None, None) => Verdict::Finished(self.summary.take().unwrap_or_default()),
        }
    }

    // Starting and running.

    fn hear_rank(&mut self, rank: u32, message: FromChild) {
        match message {
            FromChild::Ready(plan) => self.ready(rank, *plan),
            FromChild::Notice(notice) if self.stage != Stage::Leaving => self.notify(&notice),
            FromChild::Signalled(signal) => self.signalled(signal, Some(rank)),
            FromChild::Stopped => self.halt(),
            FromChild::Failed(cause) => self.rank_failed(rank, cause),
            FromChild::Halted(commit) => {
                self.ranks[rank as usize].answer = Some(commit);
                self.save_once_halted();
            }
            FromChild::Finished(summary) => self.finished(rank, summary),
            _ => {}
        }
    }

    fn hear_observer(&mut self, index: usize, message: FromChild) {
        match message {
            FromChild::Watching(wanted) => self.observers[index].subscriptions = Some(wanted),
            // Its parameters are wrong. A panic is its own crash, which must not cost the run.
            FromChild::Failed(cause)
                if self.stage == Stage::Observing && cause.kind == FailureKind::Error =>
            {
                self.refuse(cause, 0)
            }
            FromChild::Failed(cause) => self.drop_observer(index, &cause.message),
            _ => {}
        }
    }

    fn drop_observer(&mut self, index: usize, why: &str) {
        self.observers[index].has_failed = true;
        self.commands.push(Command::Warn(format!("{why}; the run goes on without it")));
    }

    fn ready(&mut self, rank: u32, plan: Plan) {
        self.ranks[rank as usize].fingerprints = Some(plan.fingerprints);
        if rank == 0 {
            self.background = plan.background;
        }
        if self.stage != Stage::Starting || self.ranks.iter().any(|it| it.fingerprints.is_none()) {
            return;
        }
        if let Err(invalid) = ranks::compare_data(&self.ranks) {
            return self.refuse(invalid.into(), 0);
        }
        for key in self.background.drain(..) {
            self.commands.push(Command::StartObserver(self.observers.len(), key.clone()));
            self.observers.push(Observer { key, ..Observer::default() });
        }
        self.enter(Stage::Observing);
    }

    fn unstartable(&mut self, who: Who, error: &str) {
        if let Who::Observer(index) = who {
            let observer = &mut self.observers[index];
            observer.is_gone = true;
            let text = format!("{} can't be started: {error}", observer.key);
            self.commands.push(Command::Warn(text));
        } else {
            self.has_rescuer = false;
            self.save_error = Some(format!("can't start a rescue worker: {error}"));
            self.collect(None);
        }
    }

    /// Only now, since a resumed run that is refused must leave its folder as it was.
    fn open(&mut self) {
        self.commands.push(Command::Open);
        self.enter(Stage::Opening);
    }

    fn go(&mut self) {
        let watched = self.observers.iter().flat_map(Observer::watched).collect();
        self.send_to_ranks(&ToChild::Go { watched });
        self.enter(Stage::Running);
    }

    fn finished(&mut self, rank: u32, summary: Box<Summary>) {
        self.ranks[rank as usize].has_finished = true;
        self.summary.get_or_insert(summary);
        // A signal that came too late to stop anything doesn't undo the run.
        if self.ranks.iter().all(|rank| rank.has_finished) && self.is_training() {
            self.late_signal = self.cause.take().and_then(|cause| cause.failure.signal);
            self.leave(None);
        }
    }

    // What goes wrong.

    fn tick(&mut self, passed: Duration) {
        let readings = &self.status.ranks;
        let any_is = |activity| {
            ranks::living(&self.ranks).any(|it| readings[it.number as usize].activity == activity)
        };
        let limit = watchdog::limit(self.stage, &self.settings, any_is);
        if self.watchdog.tick(passed, self.stage, readings) < limit {
            return;
        }
        self.watchdog.reset();
        match self.stage {
            Stage::Starting | Stage::Running => {
                let mut failure = failure::stall(self.settings.stall_timeout);
                failure.rank = ranks::stalled(&self.ranks, readings, self.has_started());
                self.fail(failure);
            }
            Stage::Observing => self.open(),
            Stage::Interrupting => self.halt(),
            Stage::Halting => self.stop_waiting_for_answers(),
            Stage::Saving(who) => self.commands.push(Command::Kill(who)),
            Stage::AwaitingCause => self.kill_all(),
            Stage::Leaving => self.commands.extend(self.living().into_iter().map(Command::Kill)),
            Stage::Opening | Stage::Collecting => {}
        }
    }

    fn signalled(&mut self, signal: i32, rank: Option<u32>) {
        let mut failure = failure::interrupt(signal);
        failure.rank = rank;
        match self.stage {
            _ if !self.has_started() => self.give_up(failure),
            Stage::Running => {
                let name = failure::signal_name(signal);
                let hint =
                    if signal == SIGINT { "; press Ctrl-C again to stop at once" } else { "" };
                self.commands.push(Command::Note(format!("{name}: saving and stopping{hint}")));
                self.interrupt(failure);
            }
            // Another rank's word that it has stopped overtook this one's word of why.
            Stage::Halting if self.cause.is_none() => self.blame(failure),
            _ if !self.is_interrupted() || self.is_regrouping() => self.late_signal = Some(signal),
            _ => {}
        }
    }

    fn interrupt(&mut self, cause: Failure) {
        self.blame(cause);
        self.send_to_ranks(&ToChild::Interrupt);
        self.enter(Stage::Interrupting);
    }

    fn rank_failed(&mut self, rank: u32, cause: Cause) {
        if !self.has_started() && !cause.is_echo {
            return self.refuse(cause, rank);
        }
        let message = Invalid::new(cause.key.unwrap_or_default(), cause.message).to_string();
        let mut failure = Failure::new(cause.kind, message);
        failure.rank = Some(cause.rank.unwrap_or(rank));
        self.keep_first(FirstCause { failure, backtrace: cause.backtrace, is_echo: cause.is_echo });
        match self.stage {
            Stage::Starting | Stage::AwaitingCause => self.enter(Stage::AwaitingCause),
            _ => self.halt(),
        }
    }

    fn exited(&mut self, who: Who, ending: Ending, rewritten: Option<PathBuf>) {
        match who {
            Who::Rank(rank) => self.ranks[rank as usize].is_gone = true,
            Who::Rescuer => self.has_rescuer = false,
            Who::Observer(index) => {
                let observer = &mut self.observers[index];
                observer.is_gone = true;
                if ending.code != Some(0) && !observer.has_failed {
                    let death = failure::death(&observer.key, ending);
                    self.drop_observer(index, &death.message);
                }
                return;
            }
        }
        match (self.stage, who) {
            (Stage::Saving(saver), _) if saver == who => {
                self.save_again(failure::death("the process that was saving", ending))
            }
            // SIGKILL is then our own doing.
            (Stage::Leaving, _) if ending.signal.is_some_and(|signal| signal != SIGKILL) => {
                let death = failure::death("a worker that was winding up", ending).message;
                let text = format!("{death}; its handlers may not have finished");
                self.commands.push(Command::Warn(text));
            }
            (_, Who::Rank(rank)) => self.fail(failure::death_of_rank(rank, ending, rewritten)),
            _ => {}
        }
    }

    /// It takes part in no restart, so this counts even after another cause, but for a signal.
    fn node_refused(&mut self, node: u32, why: String) {
        self.forget_ranks_of(node);
        if self.refusal.is_none() && !self.is_interrupted() {
            self.refuse(Cause::new(FailureKind::Error, why), self.first_of(node));
        }
    }

    fn node_lost(&mut self, node: u32, mut failure: Failure) {
        let lost = self.forget_ranks_of(node);
        failure.rank = lost.first().copied();
        match self.stage {
            Stage::Saving(Who::Rank(saver)) if lost.contains(&saver) => self.save_again(failure),
            _ if lost.is_empty() => {}
            _ => self.fail(failure),
        }
    }

    /// Gives those that were living.
    fn forget_ranks_of(&mut self, node: u32) -> Vec<u32> {
        let living = self.ranks.iter_mut().filter(|rank| rank.node == node && !rank.is_gone);
        let forget = |rank: &mut Rank| {
            rank.is_gone = true;
            rank.number
        };
        living.map(forget).collect()
    }

    // Blaming.

    fn fail(&mut self, failure: Failure) {
        if !self.has_started() {
            return self.give_up(failure);
        }
        self.blame(failure);
        self.halt();
    }

    fn blame(&mut self, failure: Failure) {
        self.keep_first(FirstCause { failure, backtrace: String::new(), is_echo: false });
    }

    fn keep_first(&mut self, cause: FirstCause) {
        let is_first = self.cause.as_ref().is_none_or(|first| first.is_echo && !cause.is_echo);
        if is_first && self.stage <= Stage::Halting {
            self.cause = Some(cause);
            self.locate_cause();
        }
    }

    /// Where its rank was must be read before the save: a rescue worker reuses rank 0's slot.
    fn locate_cause(&mut self) {
        let has_started = self.has_started();
        let Some(FirstCause { failure, .. }) = &mut self.cause else { return };
        let reading = &self.status.ranks[failure.rank.unwrap_or(0) as usize];
        if has_started {
            (failure.step, failure.phase) = (Some(reading.step), reading.phase);
        }
        if failure.rank.is_some() && failure.kind != FailureKind::Interrupt {
            failure.sample_ids.clone_from(&reading.sample_ids);
        }
    }

    // Halting and saving.

    /// Survivors can't be left to notice: one may wait in a collective for ever.
    fn halt(&mut self) {
        if self.is_training() {
            let at = self.status.ranks.iter().map(|reading| reading.commit).max().unwrap_or(0);
            self.send_to_ranks(&ToChild::Halt { at });
            self.enter(Stage::Halting);
        }
        self.save_once_halted();
    }

    /// Silent nodes go first. A stop can't wait for `--node-timeout`: the grace may be shorter.
    fn stop_waiting_for_answers(&mut self) {
        let long = (self.settings.patience / 2).max(Duration::from_secs(1));
        let nodes = Vec::from_iter(self.status.silences.iter().filter(|(_, time)| *time >= long));
        if !nodes.is_empty() {
            return self.commands.extend(nodes.iter().map(|(node, _)| Command::Disconnect(*node)));
        }
        let silent = ranks::silent(&self.ranks);
        if let Some(FirstCause { failure, is_echo, .. }) = &mut self.cause {
            // Their deaths are our doing, and no cause.
            *is_echo = false;
            if failure.kind == FailureKind::Stall && failure.rank.is_none() {
                failure.rank = silent.first().copied();
                self.locate_cause();
            }
        }
        self.commands.extend(silent.into_iter().map(|rank| Command::Kill(Who::Rank(rank))));
    }

    /// By then no rank is writing in the run folder: each is frozen or reaped.
    fn save_once_halted(&mut self) {
        if self.stage != Stage::Halting || !ranks::silent(&self.ranks).is_empty() {
            return;
        }
        // The ranks went on to the end of their step.
        if self.is_interrupted() {
            self.locate_cause();
        }
        self.save();
    }

    fn save(&mut self) {
        let Some(failure) = self.cause.as_ref().map(|cause| cause.failure.clone()) else {
            let message = "the workers stopped without a cause";
            return self.give_up(Failure::new(FailureKind::Error, message));
        };
        let (who, from_snapshot) = ranks::saver(&self.ranks, self.status.snapshot);
        if who == Who::Rescuer {
            if self.rescues == MOST_RESCUES {
                return self.collect(None);
            }
            (self.rescues, self.has_rescuer) = (self.rescues + 1, true);
            self.commands.push(Command::StartRescuer);
        }
        self.commands.push(Command::ReleaseClaim);
        self.commands.push(Command::Send(who, ToChild::Save { failure, from_snapshot }));
        self.enter(Stage::Saving(who));
    }

    fn save_again(&mut self, end_of_saver: Failure) {
        self.save_error = Some(end_of_saver.message);
        self.save();
    }

    fn saved(&mut self, who: Who, outcome: Result<(), String>) {
        if self.stage == Stage::Saving(who) {
            let node = if let Who::Rank(rank) = who { self.ranks[rank as usize].node } else { 0 };
            // Another node may have saved on a disk of its own.
            self.collect((node > 0 && outcome.is_ok()).then_some(node));
            self.save_error = outcome.err();
        }
    }

    fn collect(&mut self, node: Option<u32>) {
        self.commands.push(Command::Collect(node));
        self.enter(Stage::Collecting);
    }

    // Ending.

    /// Tells background handlers how the run ended, and lets everyone go.
    fn leave(&mut self, newest: Option<(u64, PathBuf)>) {
        let (saved_step, checkpoint) = newest.unzip();
        let mut failure = self.cause.as_ref().map(|cause| cause.failure.clone());
        failure.iter_mut().for_each(|failure| failure.saved_step = saved_step);
        let reading = &self.status.ranks[0];
        let step = failure.as_ref().and_then(|failure| failure.step).unwrap_or(reading.step);
        let bare = Notice::bare(EventKind::RunEnd, reading.epoch, step);
        let end = Notice { failure: failure.clone(), checkpoint, ..bare };
        if let Some(&Failure { phase, .. }) = failure.as_ref() {
            self.notify(&Arc::new(Notice { event: EventKind::Exception, phase, ..end.clone() }));
        }
        if !self.settings.is_dry_run {
            self.notify(&Arc::new(end));
        }
        let leave = |who| Command::Send(who, ToChild::Leave { failure: failure.clone() });
        self.commands.extend(self.living().into_iter().map(leave));
        self.enter(Stage::Leaving);
    }

    /// Nothing has been trained.
    fn refuse(&mut self, mut cause: Cause, rank: u32) {
        let node = self.ranks[rank as usize].node;
        if node > 0 {
            cause.message = format!("on node {node}: {}", cause.message);
        }
        self.refusal = Some(Verdict::Refused(cause, if node > 0 { rank } else { 0 }));
        self.kill_all();
    }

    /// Ends the attempt now, saving nothing.
    fn give_up(&mut self, failure: Failure) {
        if failure.kind == FailureKind::Interrupt && self.cause.is_some() {
            self.late_signal = failure.signal;
        }
        self.blame(failure);
        self.kill_all();
    }

    fn kill_all(&mut self) {
        self.commands.extend(self.living().into_iter().map(Command::Kill));
        self.observers.iter_mut().for_each(|observer| observer.has_failed = true);
        self.enter(Stage::Leaving);
    }

    // Shared by all stages.

    fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.watchdog.reset();
    }

    fn has_started(&self) -> bool {
        self.stage >= Stage::Running
    }

    fn is_training(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Interrupting)
    }

    fn is_interrupted(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.failure.kind == FailureKind::Interrupt)
    }

    fn is_regrouping(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| failure::is_arrival(&cause.failure))
    }

    fn first_of(&self, node: u32) -> u32 {
        self.settings.ranks[..node as usize].iter().sum()
    }

    fn living(&self) -> Vec<Who> {
        let ranks = ranks::living(&self.ranks).map(|rank| Who::Rank(rank.number));
        let observers = (0..self.observers.len()).filter(|index| !self.observers[*index].is_gone);
        let rescuer = self.has_rescuer.then_some(Who::Rescuer);
        ranks.chain(rescuer).chain(observers.map(Who::Observer)).collect()
    }

    fn send_to_ranks(&mut self, message: &ToChild) {
        let send = |rank: &Rank| Command::Send(Who::Rank(rank.number), message.clone());
        self.commands.extend(ranks::living(&self.ranks).map(send));
    }

    fn notify(&mut self, notice: &Arc<Notice>) {
        let wanting = (0..self.observers.len()).filter(|at| self.observers[*at].wants(notice));
        let send = |index| Command::Send(Who::Observer(index), ToChild::Notice(notice.clone()));
        self.commands.extend(wanting.map(send));
    }
}
