//! What each input and each tick means, while all goes well. `rescue` has the rest.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use orchestrator_protocol::message::{FromChild, Job, Notice, Plan, ToChild};
use orchestrator_protocol::status::{Activity, Cell, Slot};
use orchestrator_store::files::{naming, replace_file};
use orchestrator_store::metrics_log::{MetricsLog, Record};
use orchestrator_vocabulary::{EventKind, Failure, FailureKind, Phase};

use super::observers::{self, Observer};
use super::{Attempt, Input, Stage, Who, decide};
use crate::{Position, Start, Update};

/// A background handler that takes longer to construct joins the run under way.
const OBSERVER_START: Duration = Duration::from_secs(3);
/// An echo that no death follows within this is the cause itself: the ranks can't join.
const ECHO_AHEAD: Duration = Duration::from_secs(2);
/// Plugins' levels count from 1, the most severe.
const WARNING_LEVEL: u32 = 2;

impl Attempt<'_, '_> {
    pub(super) fn handle(&mut self, input: Input) {
        match input {
            Input::Signal(signal) => self.signalled(signal, None),
            Input::Node(node, event) => self.hear_node(node, event),
            Input::Message(_, FromChild::Log { level, text }) => {
                self.supervisor.tell(if level <= WARNING_LEVEL {
                    Update::Warning(text)
                } else {
                    Update::Note(text)
                });
            }
            Input::Message(who, FromChild::Saved(outcome)) => self.saved(who, outcome),
            Input::Message(Who::Rank(rank), message) => self.hear_rank(rank, message),
            Input::Message(Who::Observer(index), message) => self.hear_observer(index, message),
            Input::Exited(Who::Observer(index), ending) => {
                let observer = &mut self.observers[index];
                observer.child.is_alive = false;
                let died = (ending.code != Some(0) && !observer.has_failed).then(|| {
                    decide::death(&observer.key, ending).message + "; the run goes on without it"
                });
                let missed = (observer.dropped > 0).then(|| {
                    format!(
                        "{} couldn't keep up, and missed {} events",
                        observer.key, observer.dropped
                    )
                });
                died.into_iter()
                    .chain(missed)
                    .for_each(|text| self.supervisor.tell(Update::Warning(text)));
            }
            Input::Exited(who, ending) => self.died(who, ending),
            Input::Message(Who::Rescuer, _) => {}
        }
        if self.stage == Stage::Observing && !self.observers.iter().any(Observer::is_starting) {
            self.go();
        }
    }

    fn hear_rank(&mut self, rank: u32, message: FromChild) {
        match message {
            FromChild::Ready(plan) => self.ready(rank, *plan),
            FromChild::Record { number, record } => self.write(number, &record),
            FromChild::Notice(notice) if notice.media.is_some() => self.keep_media(&notice),
            FromChild::Notice(notice) if self.stage != Stage::Leaving => self.pass_on(&notice),
            FromChild::Checkpointed => self.journal.iter().for_each(|journal| drop(journal.sync())),
            FromChild::Signalled(signal) => self.signalled(signal, Some(rank)),
            FromChild::Stopped => self.halt(),
            FromChild::Failed(cause) => self.failed(rank, cause),
            FromChild::Halted(commit) => {
                self.ranks[rank as usize].answer = Some(commit);
                self.save_once_all_have_answered();
            }
            FromChild::Finished(summary) => {
                self.ranks[rank as usize].has_finished = true;
                self.summary.get_or_insert(summary);
                // A signal that came too late to stop anything doesn't undo the run.
                if self.ranks.iter().all(|rank| rank.has_finished)
                    && matches!(self.stage, Stage::Running | Stage::Interrupting)
                {
                    self.late_signal =
                        self.trouble.take().and_then(|trouble| trouble.failure.signal);
                    self.leave(None);
                }
            }
            _ => {}
        }
    }

    fn hear_observer(&mut self, index: usize, message: FromChild) {
        match message {
            FromChild::Watching(subscriptions) => {
                self.observers[index].subscriptions = Some(subscriptions)
            }
            // Its parameters are wrong. A panic is its own crash, which must not cost the run.
            FromChild::Failed(cause)
                if self.stage == Stage::Observing && cause.kind == FailureKind::Error =>
            {
                self.refuse(cause, 0)
            }
            FromChild::Failed(cause) => {
                self.observers[index].has_failed = true;
                self.supervisor.tell(Update::Warning(format!(
                    "{}; the run goes on without it",
                    cause.message
                )));
            }
            _ => {}
        }
    }

    fn ready(&mut self, rank: u32, plan: Plan) {
        self.ranks[rank as usize].fingerprints = Some(plan.fingerprints.clone());
        if rank == 0 {
            self.plan = Some(plan);
        }
        let Some(plan) = self.plan.as_ref().filter(|_| {
            self.stage == Stage::Starting
                && self.ranks.iter().all(|rank| rank.fingerprints.is_some())
        }) else {
            return;
        };
        if let Err(invalid) = self.compare_data(plan) {
            return self.refuse(invalid.into(), 0);
        }
        for key in &plan.background {
            match self.launcher.observer(self.observers.len(), key, &plan.run_context) {
                Ok(child) => self.observers.push(Observer::new(key.clone(), child)),
                Err(error) => self
                    .supervisor
                    .tell(Update::Warning(format!("{key} can't be started: {error}"))),
            }
        }
        self.enter(Stage::Observing);
    }

    fn go(&mut self) {
        if let Err(error) = self.open_run_dir() {
            return self.give_up(Failure::new(FailureKind::Error, error.to_string()));
        }
        let Some(plan) = &self.plan else { return };
        let session = self.brief.session;
        // Only now is it certain that they can be honoured.
        if let Job::Train { resume: Some(resume), .. } = &self.brief.posting.job {
            resume
                .changes
                .iter()
                .for_each(|change| self.supervisor.tell(Update::Note(change.to_string())));
        }
        plan.notes.iter().for_each(|note| self.supervisor.tell(Update::Note(note.clone())));
        let start = Start {
            experiment: &session.experiment,
            plan,
            run_dir: session.lock.as_ref().map(|_| session.run_dir.path()),
            threads: self.brief.posting.berth.threads,
        };
        self.supervisor.tell(Update::Started(start));
        let watched = observers::watched(&self.observers);
        self.ranks
            .iter()
            .for_each(|rank| rank.child.send(ToChild::Go { watched: watched.clone() }));
        self.enter(Stage::Running);
    }

    /// Only now, since a resumed run that is refused must leave its folder as it was.
    fn open_run_dir(&mut self) -> io::Result<()> {
        let (session, metrics) = (self.brief.session, self.brief.session.run_dir.metrics());
        if self.brief.posting.trains() {
            let held_out = self.plan.as_ref().map(|plan| &plan.held_out);
            if session.folder() != session.run_dir {
                return Err(naming(session.run_dir.path())(io::ErrorKind::NotFound.into()));
            }
            self.brief.posting.keep_model_in(&session.run_dir)?;
            replace_file(&session.run_dir.splits(), &(serde_json::to_string(&held_out)? + "\n"))?;
            session.run_dir.store_experiment(&session.experiment.to_toml())?;
            let _ = std::fs::remove_file(session.run_dir.result());
            self.media.go_back_to(self.launcher.board.slot(0).get(Cell::Step))?;
        }
        let (journal, lost) =
            MetricsLog::open(&metrics, &self.brief.journal).map_err(naming(&metrics))?;
        if lost > 0 {
            self.supervisor.tell(Update::Warning(format!(
                "{} lacks {lost} lines that the checkpoint counts",
                metrics.display()
            )));
        }
        self.journal = Some(journal);
        Ok(())
    }

    fn write(&mut self, number: u64, record: &Record) {
        match self.journal.as_mut().map(|journal| journal.write(number, record)) {
            Some(Ok(true)) => self.supervisor.tell(Update::Record(record)),
            Some(Err(error)) => {
                // What isn't written stays in the checkpoint, and a resumed run adds it.
                self.journal = None;
                let message = naming(&self.brief.session.run_dir.metrics())(error).to_string();
                self.blame(
                    Failure::new(FailureKind::Error, format!("can't write {message}")),
                    String::new(),
                    false,
                );
                self.halt();
            }
            _ => {}
        }
    }

    pub(super) fn pass_on(&mut self, notice: &Arc<Notice>) {
        self.observers.iter_mut().for_each(|observer| observer.pass_on(notice));
    }

    /// Tells background handlers how the run ended, and lets everyone go.
    pub(super) fn leave(&mut self, failure: Option<Failure>) {
        let slot = self.launcher.board.slot(0);
        let step =
            failure.as_ref().and_then(|failure| failure.step).unwrap_or(slot.get(Cell::Step));
        let saved = failure.as_ref().and_then(|failure| failure.saved_step);
        let checkpoint = saved.map(|step| self.brief.session.folder().checkpoints().path_of(step));
        let end = Notice {
            failure: failure.clone(),
            checkpoint,
            ..Notice::bare(EventKind::RunEnd, slot.get(Cell::Epoch), step)
        };
        if let Some(failure) = &failure {
            self.pass_on(&Arc::new(Notice {
                event: EventKind::Exception,
                phase: failure.phase,
                ..end.clone()
            }));
        }
        if !matches!(self.brief.posting.job, Job::Check { .. }) {
            self.pass_on(&Arc::new(end));
        }
        self.children().for_each(|child| child.send(ToChild::Leave { failure: failure.clone() }));
        self.enter(Stage::Leaving);
    }

    pub(super) fn tick(&mut self, passed: Duration) {
        if self.stage == Stage::Starting {
            self.hear_refusals();
        }
        let launch = &self.brief.session.experiment.launch;
        let activities: Vec<_> = self.slots().map(|slot| slot.activity()).collect();
        // A new activity is progress too: the time spent loading must not count against the next.
        let beat = |(slot, now): (Slot, &Activity)| (slot.get(Cell::Heartbeats) << 2) | *now as u64;
        let beats: Vec<_> = self.slots().zip(&activities).map(beat).collect();
        let mut advanced =
            (0..beats.len()).filter(|rank| self.beats.get(*rank) != Some(&beats[*rank]));
        let is_alive = |rank: usize| self.ranks[rank].child.is_alive;
        let is_saving =
            (0..beats.len()).any(|rank| activities[rank] == Activity::Saving && is_alive(rank));
        // A plugin that calls `progress()` can hold off a stall, but not a stop.
        let has_advanced = match self.stage {
            Stage::Starting if self.trouble.is_some() => false,
            Stage::Starting | Stage::Running => advanced.next().is_some(),
            Stage::Halting | Stage::Saving(_) => {
                advanced.any(|rank| activities[rank] == Activity::Saving)
            }
            Stage::Observing | Stage::Interrupting | Stage::Leaving => false,
        };
        self.beats = beats;
        self.waited = if has_advanced { Duration::ZERO } else { self.waited + passed };
        let limit = match self.stage {
            Stage::Starting if self.trouble.is_some() => ECHO_AHEAD,
            Stage::Starting | Stage::Running => {
                decide::stall_limit(&activities, launch.stall_timeout.0)
            }
            Stage::Observing => OBSERVER_START,
            Stage::Interrupting => launch.patience(),
            // The last sync of a large save shows no progress.
            Stage::Halting if is_saving => launch.patience() * 3,
            Stage::Halting => launch.patience(),
            Stage::Saving(_) => (launch.patience() * 3).max(Duration::from_secs(10)),
            Stage::Leaving => launch.patience() + Duration::from_secs(1),
        };
        if self.stage == Stage::Running {
            self.report_progress();
            if let Some(failure) = self.lost_folder() {
                self.blame(failure, String::new(), false);
                return self.halt();
            }
        }
        if self.waited >= limit {
            self.time_out(&activities);
        }
    }

    fn time_out(&mut self, activities: &[Activity]) {
        self.waited = Duration::ZERO;
        match self.stage {
            Stage::Starting if self.trouble.is_some() => self.kill_all(),
            Stage::Starting | Stage::Running => self.stalled(activities),
            Stage::Observing => self.go(),
            Stage::Interrupting => self.halt(),
            Stage::Halting if self.cut_off_the_silent() => {}
            Stage::Halting => self.kill_the_silent(),
            Stage::Saving(who) => self.child(who).into_iter().for_each(|child| child.kill()),
            Stage::Leaving => self.children().for_each(|child| child.kill()),
        }
    }

    fn report_progress(&mut self) {
        let slot = self.launcher.board.slot(0);
        let samples_seen = self.slots().map(|slot| slot.get(Cell::SamplesSeen)).sum();
        self.supervisor.tell(Update::Progress(Position {
            phase: Phase::from_code(slot.get(Cell::Phase) as u32),
            epoch: slot.get(Cell::Epoch),
            step: slot.get(Cell::Step),
            samples_done: slot.get(Cell::SamplesDone),
            samples_in_phase: slot.get(Cell::SamplesInPhase),
            samples_seen,
            loss: f64::from_bits(slot.get(Cell::Loss)),
        }));
        if let Some(written) =
            self.journal.as_ref().map(MetricsLog::count).filter(|count| *count > self.acknowledged)
        {
            self.acknowledged = written;
            self.ranks.iter().for_each(|rank| rank.child.send(ToChild::Written(written)));
        }
    }
}
