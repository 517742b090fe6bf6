//! One dispatcher owns the sweep's state; signals and trials' ends reach it through one channel.
//!
//! A decision is saved before it is acted on, and depends on what a trial reported, never on when.
//! So a sweep that is killed and resumed has the trials of one that never stopped.

mod blame;
mod curve;
mod drift;
mod process;
mod publish;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use curve::Curve;
use nix::sys::signal::Signal;
use orchestrator_config::options::sweep::Pruner;
use orchestrator_store::files::naming;
use orchestrator_store::packed::Pack;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::{Failure, FailureKind};
use process::Process;

use crate::prepare::Prepared;
use crate::state::Trial;
use crate::{SweepResult, Sweeper, TrialStatus, asha, sampler};

/// How often the running trials' metrics are read, where they may be pruned.
const TICK: Duration = Duration::from_millis(20);

pub enum Input {
    Signal(i32),
    Ended { slot: usize, printed: String },
}

struct Active {
    /// Among the state's trials.
    index: usize,
    process: Process,
    curve: Curve,
    /// It has stopped the sweep once for that, and would stop every `resume`.
    was_too_large: bool,
}

struct Dispatcher<'a> {
    sweeper: &'a Sweeper<'a>,
    sweep: Prepared<'a>,
    /// What runs on each share of the machine.
    slots: Vec<Option<Active>>,
    /// The trials that an earlier command left unfinished.
    unfinished: VecDeque<usize>,
    /// Why no more trials are started.
    stop: Option<Failure>,
}

/// Returns once every trial's process is reaped.
pub fn run(sweeper: &Sweeper, mut sweep: Prepared) -> SweepResult {
    let open = sweep.state.trials.iter_mut().enumerate();
    // The first release took such a trial for failed.
    let open = open.filter(|(_, trial)| {
        trial.is_open() || trial.failure.as_ref().is_some_and(blame::names_the_machine)
    });
    let suspend = |(index, trial): (usize, &mut Trial)| {
        trial.status = TrialStatus::Interrupted;
        index
    };
    let unfinished = open.map(suspend).collect();
    let slots = sweep.shares.iter().map(|_| None).collect();
    let mut dispatcher = Dispatcher { sweeper, sweep, slots, unfinished, stop: None };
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
        if let Ok(input) = inputs.try_recv() {
            self.handle(input)?;
        } else if let Some((slot, index)) = self.next_trial() {
            self.start(slot, index)?;
        } else if self.slots.iter().all(Option::is_none) {
            return Ok(false);
        } else {
            let prunes = self.sweep.definition.search.pruner != Pruner::None;
            match if prunes { inputs.recv_timeout(TICK).ok() } else { inputs.recv().ok() } {
                Some(input) => self.handle(input)?,
                None => (0..self.slots.len()).try_for_each(|slot| self.judge(slot))?,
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

    /// Every signal is passed on, so a second SIGINT stops the trials at once, as it does any run.
    fn halt(&mut self, cause: Failure, signal: Signal) {
        if self.stop.is_none() {
            self.sweeper.note(format!("{}; the running trials save and stop", cause.message));
            self.stop = Some(cause);
        }
        self.slots.iter().flatten().for_each(|active| active.process.signal(signal));
    }

    /// A free slot, and the trial to run there.
    fn next_trial(&mut self) -> Option<(usize, usize)> {
        let slot = self.slots.iter().position(Option::is_none).filter(|_| self.stop.is_none())?;
        if let Some(index) = self.unfinished.pop_front() {
            return Some((slot, index));
        }
        let Prepared { definition, state, planned, seed, shares, .. } = &mut self.sweep;
        let index = Some(state.trials.len()).filter(|index| *index < *planned as usize)?;
        let point =
            sampler::suggest(definition.search.sampler, &definition.space, *seed, &state.history());
        state.trials.push(Trial::new(index as u32 + 1, point, shares[slot].threads));
        Some((slot, index))
    }

    fn start(&mut self, slot: usize, index: usize) -> io::Result<()> {
        let trial = &mut self.sweep.state.trials[index];
        let was_too_large = trial.failure.take().as_ref().is_some_and(blame::is_too_large);
        trial.status = TrialStatus::Running;
        let run_dir = RunDir::at(&self.sweep.folder.path().join(trial.run_dir()))?;
        let experiment = match self.sweep.definition.experiment_of(trial) {
            Ok(experiment) => experiment,
            Err(refusal) => {
                trial.fail(Failure::new(refusal.kind, refusal.message));
                self.report(index)?;
                return std::fs::create_dir_all(run_dir.path()).map_err(naming(run_dir.path()));
            }
        };
        self.publish()?;
        let (share, lock) = (&self.sweep.shares[slot], self.sweep.folder.lock_for_trials());
        let inputs = self.sweeper.sender.clone();
        let on_end = move |printed| drop(inputs.send(Input::Ended { slot, printed }));
        let process = Process::start(&experiment, run_dir.path(), share, lock, on_end)?;
        let curve = Curve::new(run_dir.metrics(), &experiment, self.sweep.state.objective.goal);
        self.slots[slot] = Some(Active { index, process, curve, was_too_large });
        Ok(())
    }

    /// Takes a trial through the rungs that it has newly reached, and prunes it at the first it
    /// loses.
    fn judge(&mut self, slot: usize) -> io::Result<()> {
        let Prepared { definition, state, folder, .. } = &mut self.sweep;
        let (options, prunes) = (definition.search.asha, definition.search.pruner == Pruner::Asha);
        let Some(active) = self.slots[slot].as_mut().filter(|_| prunes) else { return Ok(()) };
        for standing in active.curve.advance() {
            let trial = &state.trials[active.index];
            let is_next = asha::rung(options, standing.validations) == Some(trial.rungs.len());
            if !is_next || standing.is_last || !trial.is_open() {
                continue;
            }
            let others = state.values_at(trial.rungs.len());
            let goes_on = asha::goes_on(options, state.objective.goal, standing.best, &others);
            let trial = &mut state.trials[active.index];
            trial.rungs.push(standing.best);
            if !goes_on {
                trial.metrics = [(active.curve.phase.to_string(), standing.metrics.pack())].into();
                trial.score(TrialStatus::Pruned, &state.objective.metric, standing.best);
            }
            folder.save(state)?;
            if !goes_on {
                active.process.signal(Signal::SIGTERM);
            }
        }
        Ok(())
    }

    fn finish(&mut self, slot: usize, printed: &str) -> io::Result<()> {
        // A trial that outran the pruner is judged as if it hadn't.
        let judged = self.judge(slot);
        let Some(Active { index, process, was_too_large, .. }) = self.slots[slot].take() else {
            return judged;
        };
        let ending = process.finish(printed);
        let trial @ Trial { number, point, .. } = &self.sweep.state.trials[index];
        for change in ending.iter().flat_map(|result| drift::of_trial(point, result, &self.sweep)) {
            self.sweeper.warn(format!(
                "trial {number} {change} than the sweep began with, so the trials may not be \
                 comparable"
            ));
        }
        let is_spared =
            |result: &&_| trial.is_open() && blame::is_the_machines(result, &self.sweep);
        let cause =
            ending.as_ref().ok().filter(is_spared).and_then(|result| result.failure.as_ref());
        if let Some(cause) = cause.filter(|cause| !(was_too_large && blame::is_too_large(cause))) {
            let trial = &mut self.sweep.state.trials[index];
            (trial.status, trial.failure) = (TrialStatus::Interrupted, Some(cause.clone()));
            let message = format!(
                "the machine failed trial {}, which `resume` takes up again: {}",
                trial.number, cause.message
            );
            self.halt(Failure::new(FailureKind::Error, message), Signal::SIGTERM);
            return self.report(index).and(judged);
        }
        let state = &mut self.sweep.state;
        let trial = &mut state.trials[index];
        match ending {
            _ if !trial.is_open() => {}
            Ok(result) => trial.conclude(result, &state.objective.metric),
            // A scheduler that ends the job may kill the trials first.
            Err(_) if self.stop.is_some() => trial.status = TrialStatus::Interrupted,
            Err(failure) => trial.fail(*failure),
        }
        self.report(index).and(judged)
    }
}
