//! Saving the state, and keeping the files that people read up with it.

use std::io;

use orchestrator_store::result::SCHEMA;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::Dispatcher;
use crate::folder::{BEST, RESULT, TABLE};
use crate::prepare::Prepared;
use crate::trial::Trial;
use crate::{Ended, SweepResult, SweepStatus, table};

impl Dispatcher<'_> {
    pub(super) fn publish(&self) -> io::Result<()> {
        self.sweep.folder.check_in_place()?;
        self.write(&self.result(SweepStatus::Running, None))
    }

    /// Tells of the end of a trial, or of one of its runs.
    pub(super) fn announce(&self, trial: usize, run: Option<usize>) {
        let Prepared { definition, state, planned, .. } = &self.sweep;
        let trial = &state.trials[trial].brief_result(definition);
        let best = state.best().and_then(|best| best.outcome.objective);
        (self.sweeper.on_end)(&Ended { trial, run, planned: *planned, best });
    }

    pub(super) fn conclude(mut self) -> SweepResult {
        let state = &mut self.sweep.state;
        state.trials.iter_mut().filter(|trial| trial.is_open()).for_each(Trial::suspend);
        let lost = self.sweep.folder.check_in_place().err();
        let lost = lost.map(|error| Failure::new(FailureKind::Error, error.to_string()));
        if lost.is_some() {
            let _ = self.sweep.folder.store_experiment(&state.experiment);
        }
        let failure =
            lost.or(self.stop.take()).or_else(|| state.best().is_none().then(|| state.failure()));
        let status = match &failure {
            None => SweepStatus::Completed,
            Some(failure) if failure.signal.is_some() => SweepStatus::Interrupted,
            Some(_) => SweepStatus::Failed,
        };
        let mut result = self.result(status, failure);
        if let (Err(error), None) = (self.write(&result), &result.failure) {
            result.status = SweepStatus::Failed;
            result.failure = Some(Failure::new(FailureKind::Error, error.to_string()));
        }
        let folder = self.sweep.folder.path();
        for trial in result.trials.iter_mut().chain(&mut result.best) {
            let runs = trial.runs.iter_mut().map(|run| &mut run.run_dir);
            runs.chain([&mut trial.run_dir]).for_each(|path| *path = folder.join(&*path));
        }
        result
    }

    fn result(&self, status: SweepStatus, failure: Option<Failure>) -> SweepResult {
        let Prepared { definition, state, folder, .. } = &self.sweep;
        let of = |trial: &Trial| match status {
            SweepStatus::Running => trial.brief_result(definition),
            _ => trial.result(definition),
        };
        SweepResult {
            schema: SCHEMA,
            status,
            sweep_dir: Some(folder.path()),
            objective: Some(state.objective.clone()),
            best: state.best().map(of),
            trials: state.trials.iter().map(of).collect(),
            failure,
        }
    }

    /// The state goes first, and `result.json` last, so that whoever sees it finds the rest.
    fn write(&self, result: &SweepResult) -> io::Result<()> {
        let Prepared { definition, state, folder, .. } = &self.sweep;
        folder.save(state)?;
        if let Some(best) = state.best() {
            let experiment = definition.experiment_of(best, 0).map_err(io::Error::other)?.to_toml();
            let what = if definition.is_repeated() { "The first run of trial" } else { "Trial" };
            folder.write(
                BEST,
                &format!("# {what} {}, the best of its sweep.\n{experiment}", best.number),
            )?;
        }
        folder.write(TABLE, &table::to_csv(definition, &result.trials)?)?;
        folder.write_json(RESULT, result)
    }
}
