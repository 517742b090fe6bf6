//! What the end of a run's process means for its trial, and for the sweep.

use std::{fs, io};

use nix::sys::signal::Signal;
use orchestrator_store::result::{RunResult, Status};
use orchestrator_vocabulary::{Failure, FailureKind};

use super::{Active, Dispatcher, RunId, blame, drift, process};
use crate::TrialStatus;

impl Dispatcher<'_> {
    pub(super) fn finish(&mut self, slot: usize, printed: &str) -> io::Result<()> {
        let Some(id) = self.slots[slot].as_ref().map(|active| active.id) else { return Ok(()) };
        // A run that outran the pruner is judged as if it hadn't.
        self.follow(id);
        let judged = self.judge(id.trial);
        self.stop_needless_runs(id.trial);
        if let Some(active) = self.slots[slot].take() {
            self.record(active, printed);
        }
        // The others may have waited at a rung that this one will now never reach.
        let judged = judged.and(self.judge(id.trial));
        self.settle(id.trial).and(judged)
    }

    /// Makes a trial's standing known. One that is over ends with the last of its processes.
    pub(super) fn settle(&mut self, index: usize) -> io::Result<()> {
        let published = self.publish();
        self.stop_needless_runs(index);
        let is_over = self.sweep.state.trials[index].outcome.status != TrialStatus::Running;
        if is_over && self.active().all(|id| id.trial != index) {
            self.begun.remove(&index);
            self.announce(index, None);
        }
        published
    }

    fn record(&mut self, active: Active, printed: &str) {
        let Active { id, process, was_too_large, is_stopped } = active;
        let ending = process.finish(printed);
        ending.iter().for_each(|result| self.warn_of_drift(id, result));
        ending.iter().for_each(|result| self.pass_on_warnings(result));
        let trial = &self.sweep.state.trials[id.trial];
        if !trial.runs[id.run].is_open() {
            return;
        }
        let is_spared = |result: &&_| blame::is_the_machines(result, &self.sweep);
        let cause = ending.as_ref().ok().filter(is_spared).and_then(|it| it.failure.clone());
        let cause = cause.filter(|cause| !(was_too_large && blame::is_too_large(cause)));
        if let Some(cause) = &cause {
            let message = format!(
                "the machine failed trial {}, which `resume` takes up again: {}",
                trial.number, cause.message
            );
            self.halt(Failure::new(FailureKind::Error, message), Signal::SIGTERM);
        }

        let state = &mut self.sweep.state;
        let trial = &mut state.trials[id.trial];
        let run = &mut trial.runs[id.run];
        run.status = TrialStatus::Interrupted;
        match ending {
            _ if cause.is_some() => run.failure = cause,
            // Whatever it met after the rung, it meets again if its trial goes on.
            Ok(result) if is_stopped && result.status != Status::Completed => {}
            Ok(result) => run.conclude(result, &state.objective.metric),
            // A scheduler that ends the job may kill the trials first.
            Err(_) if is_stopped || self.stop.is_some() => {}
            Err(failure) => run.fail(*failure),
        }
        let status = run.status;
        let is_interrupted = status == TrialStatus::Interrupted && !is_stopped;
        trial.update(if is_interrupted { status } else { trial.outcome.status });
        if status == TrialStatus::Completed && self.sweep.definition.is_repeated() {
            self.announce(id.trial, Some(id.run));
        }
    }

    /// Each of its background handlers' once: otherwise a whole sweep might miss its tracking server.
    fn pass_on_warnings(&mut self, result: &RunResult) {
        let log =
            result.run_dir.as_ref().and_then(|it| fs::read_to_string(it.join(process::LOG)).ok());
        let lines = log.iter().flat_map(|log| log.lines());
        for text in lines.filter_map(|line| line.strip_prefix("warning: [observer] ")) {
            if self.told.insert(text.into()) {
                self.sweeper.warn(text.to_owned());
            }
        }
    }

    fn warn_of_drift(&self, id: RunId, result: &RunResult) {
        let trial = &self.sweep.state.trials[id.trial];
        let point = self.sweep.definition.point_of(trial, id.run);
        for change in drift::of_run(&point, result, &self.sweep) {
            self.sweeper.warn(format!(
                "trial {} {change} than the sweep began with, so the trials may not be comparable",
                trial.number
            ));
        }
    }
}
