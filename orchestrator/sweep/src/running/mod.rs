//! One dispatcher owns the sweep's state; signals and runs' ends reach it through one channel.
//!
//! A decision is saved before it is acted on, and depends on what a run reported, never on when.
//! So a sweep that is killed and resumed has the trials of one that never stopped.

mod blame;
mod curve;
mod drift;
mod ending;
mod process;
mod publish;
mod rungs;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::time::Duration;

use curve::Curve;
use nix::sys::signal::Signal;
use orchestrator_config::experiment::Experiment;
use orchestrator_store::files::naming;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::{Failure, FailureKind};
use process::Process;

use crate::prepare::Prepared;
use crate::trial::{Outcome, Trial};
use crate::{SweepResult, Sweeper, TrialStatus, sampler};

/// How often the running trials' metrics are read, where they may be pruned.
const TICK: Duration = Duration::from_millis(20);

pub enum Input {
    Signal(i32),
    Ended { slot: usize, printed: String },
}

/// Indices: among the state's trials, and among that trial's runs.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RunId {
    trial: usize,
    run: usize,
}

/// A run of a trial that this command has begun.
struct Run {
    experiment: Experiment,
    folder: RunDir,
    curve: Curve,
    /// How it stood at each rung that it has reached. Its log has these, so the state needn't.
    rungs: Vec<Outcome>,
}

/// A run that has a process.
struct Active {
    id: RunId,
    process: Process,
    /// It has stopped the sweep once for that, and would stop every `resume`.
    was_too_large: bool,
    /// It was told to stop, because its trial is over or it waits at a rung.
    is_stopped: bool,
}

struct Dispatcher<'a> {
    sweeper: &'a Sweeper<'a>,
    sweep: Prepared<'a>,
    /// What runs on each share of the machine.
    slots: Vec<Option<Active>>,
    /// The trials that an earlier command left unfinished.
    unfinished: VecDeque<usize>,
    /// The runs of the trials that have begun and not ended.
    begun: BTreeMap<usize, Vec<Run>>,
    /// Why no more runs are started.
    stop: Option<Failure>,
    /// What background handlers have warned of.
    told: BTreeSet<String>,
}

/// Returns once every run's process is reaped.
pub fn run(sweeper: &Sweeper, mut sweep: Prepared) -> SweepResult {
    let mut unfinished = VecDeque::new();
    for (index, trial) in sweep.state.trials.iter_mut().enumerate() {
        // A run that the machine failed gets another try. The first release took any for failed.
        let is_spared = |run: &Outcome| run.failure.as_ref().is_some_and(blame::names_the_machine);
        if trial.is_open() || is_spared(&trial.outcome) {
            let spared = trial.runs.iter_mut().filter(|run| is_spared(run));
            spared.for_each(|run| run.status = TrialStatus::Interrupted);
            trial.suspend();
            unfinished.push_back(index);
        }
    }
    let slots = sweep.shares.iter().map(|_| None).collect();
    let mut dispatcher = Dispatcher {
        sweeper,
        sweep,
        slots,
        unfinished,
        begun: BTreeMap::new(),
        stop: None,
        told: BTreeSet::new(),
    };
    loop {
        match dispatcher.step() {
            Ok(true) => {}
            Ok(false) => return dispatcher.conclude(),
            Err(error) => dispatcher
                .halt(Failure::new(FailureKind::Error, error.to_string()), Signal::SIGTERM),
        }
    }
}

impl Dispatcher<'_> {
    /// Whether there is more to do.
    fn step(&mut self) -> io::Result<bool> {
        let inputs = &self.sweeper.inputs;
        let free = self.slots.iter().position(Option::is_none).filter(|_| self.stop.is_none());
        if let Ok(input) = inputs.try_recv() {
            self.handle(input)?;
        } else if let Some((slot, id)) = free.and_then(|slot| Some((slot, self.next_run()?))) {
            self.start(slot, id)?;
        } else if let Some(index) = free.and_then(|slot| self.next_trial(slot)) {
            self.begin(index)?;
        } else if self.slots.iter().all(Option::is_none) {
            return Ok(false);
        } else {
            match if self.prunes() { inputs.recv_timeout(TICK).ok() } else { inputs.recv().ok() } {
                Some(input) => self.handle(input)?,
                None => self.tick()?,
            }
        }
        Ok(true)
    }

    fn handle(&mut self, input: Input) -> io::Result<()> {
        match input {
            Input::Signal(number) => {
                let signal = Signal::try_from(number)?;
                let mut failure =
                    Failure::new(FailureKind::Interrupt, format!("interrupted by {signal}"));
                failure.signal = Some(number);
                self.halt(failure, signal);
                Ok(())
            }
            Input::Ended { slot, printed } => self.finish(slot, &printed),
        }
    }

    fn tick(&mut self) -> io::Result<()> {
        for id in Vec::from_iter(self.active()) {
            self.follow(id);
            self.judge(id.trial)?;
            self.stop_needless_runs(id.trial);
        }
        Ok(())
    }

    /// Every signal is passed on, so a second SIGINT stops the trials at once, as it does any run.
    fn halt(&mut self, cause: Failure, signal: Signal) {
        if self.stop.is_none() {
            self.sweeper.note(format!("{}; the running trials save and stop", cause.message));
            self.stop = Some(cause);
        }
        self.slots.iter().flatten().for_each(|active| active.process.signal(signal));
    }

    fn active(&self) -> impl Iterator<Item = RunId> {
        self.slots.iter().flatten().map(|active| active.id)
    }

    /// The runs of earlier trials go first, so that the sampler hears of those soon.
    fn next_run(&self) -> Option<RunId> {
        self.begun.keys().find_map(|trial| self.next_run_of(*trial))
    }

    /// The first of a trial's runs that lacks only a slot.
    fn next_run_of(&self, index: usize) -> Option<RunId> {
        let trial = &self.sweep.state.trials[index];
        let mut ids = (0..trial.runs.len()).map(|run| RunId { trial: index, run });
        ids.find(|id| {
            trial.outcome.status == TrialStatus::Running
                && trial.runs[id.run].is_open()
                && self.active().all(|active| active != *id)
                && !self.waits_at_rung(*id)
        })
    }

    fn next_trial(&mut self, slot: usize) -> Option<usize> {
        if let Some(index) = self.unfinished.pop_front() {
            return Some(index);
        }
        let Prepared { definition, state, planned, seed, shares, .. } = &mut self.sweep;
        let index = Some(state.trials.len()).filter(|index| *index < *planned as usize)?;
        let point =
            sampler::suggest(definition.search.sampler, &definition.space, *seed, &state.history());
        let (threads, runs) = (shares[slot].threads, definition.runs_per_trial());
        state.trials.push(Trial::new(index as u32 + 1, point, threads, runs));
        Some(index)
    }

    /// Reads its runs' experiments, and how far an earlier command took them.
    fn begin(&mut self, index: usize) -> io::Result<()> {
        let Prepared { definition, state, folder, .. } = &mut self.sweep;
        let (trial, mut runs) = (&mut state.trials[index], Vec::new());
        for run in 0..trial.runs.len() {
            let folder = RunDir::at(&folder.path().join(definition.folder_of(trial, Some(run))))?;
            let experiment = match definition.experiment_of(trial, run) {
                Ok(experiment) => experiment,
                Err(refusal) => {
                    trial.runs[run].fail(Failure::new(refusal.kind, refusal.message));
                    trial.update(TrialStatus::Failed);
                    self.settle(index)?;
                    return std::fs::create_dir_all(folder.path()).map_err(naming(folder.path()));
                }
            };
            let curve = Curve::new(folder.metrics(), &experiment, state.objective.goal);
            runs.push(Run { experiment, folder, curve, rungs: Vec::new() });
        }
        trial.update(TrialStatus::Running);
        let count = runs.len();
        self.begun.insert(index, runs);
        (0..count).for_each(|run| self.follow(RunId { trial: index, run }));
        self.judge(index)?;
        if self.sweep.state.trials[index].is_open() { Ok(()) } else { self.settle(index) }
    }

    fn start(&mut self, slot: usize, id: RunId) -> io::Result<()> {
        let outcome = &mut self.sweep.state.trials[id.trial].runs[id.run];
        let was_too_large = outcome.failure.take().as_ref().is_some_and(blame::is_too_large);
        outcome.status = TrialStatus::Running;
        self.publish()?;
        let Run { experiment, folder, .. } = &self.begun[&id.trial][id.run];
        let (share, lock) = (&self.sweep.shares[slot], self.sweep.folder.lock_for_trials());
        let inputs = self.sweeper.sender.clone();
        let on_end = move |printed| drop(inputs.send(Input::Ended { slot, printed }));
        let process = Process::start(experiment, folder.path(), share, lock, on_end)?;
        self.slots[slot] = Some(Active { id, process, was_too_large, is_stopped: false });
        Ok(())
    }

    /// Stops the runs of a trial that is over, and those that wait at a rung while another of its
    /// runs lacks a slot.
    fn stop_needless_runs(&mut self, index: usize) {
        let is_over = self.sweep.state.trials[index].outcome.status != TrialStatus::Running;
        let is_needless = |id: &RunId| {
            id.trial == index
                && (is_over || (self.waits_at_rung(*id) && self.next_run_of(index).is_some()))
        };
        let needless = Vec::from_iter(self.active().filter(is_needless));
        for active in self.slots.iter_mut().flatten() {
            if needless.contains(&active.id) && !active.is_stopped {
                active.is_stopped = true;
                active.process.signal(Signal::SIGTERM);
            }
        }
    }
}
