//! Saving the state, and keeping the files that people read up with it.

use std::io;

use orchestrator_store::result::SCHEMA;
use orchestrator_vocabulary::{Failure, FailureKind};

use super::Dispatcher;
use crate::folder::{BEST, RESULT, TABLE};
use crate::prepare::Prepared;
use crate::state::Trial;
use crate::{SweepResult, SweepStatus, TrialStatus, table};

impl Dispatcher<'_> {
    pub(super) fn publish(&self) -> io::Result<()> {
        self.sweep.folder.check_in_place()?;
        self.write(&self.result(SweepStatus::Running, None))
    }

    /// Makes the end of a trial known.
    pub(super) fn report(&self, index: usize) -> io::Result<()> {
        let Prepared { definition, state, planned, .. } = &self.sweep;
        let published = self.publish();
        let trial = state.trials[index].brief_result(&definition.space);
        let best = state.best().and_then(|best| best.objective);
        (self.sweeper.on_trial)(&trial, *planned, best);
        published
    }

    pub(super) fn conclude(mut self) -> SweepResult {
        let state = &mut self.sweep.state;
        let unstarted = state.trials.iter_mut().filter(|trial| trial.is_open());
        unstarted.for_each(|trial| trial.status = TrialStatus::Interrupted);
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
        for trial in result.trials.iter_mut().chain(&mut result.best) {
            trial.run_dir = self.sweep.folder.path().join(&trial.run_dir);
        }
        result
    }

    fn result(&self, status: SweepStatus, failure: Option<Failure>) -> SweepResult {
        let Prepared { definition, state, folder, .. } = &self.sweep;
        let of = |trial: &Trial| match status {
            SweepStatus::Running => trial.brief_result(&definition.space),
            _ => trial.result(&definition.space),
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
            let experiment = definition.experiment_of(best).map_err(io::Error::other)?.to_toml();
            folder.write(
                BEST,
                &format!("# Trial {}, the best of its sweep.\n{experiment}", best.number),
            )?;
        }
        folder.write(TABLE, &table::to_csv(&definition.space.keys, &result.trials)?)?;
        folder.write_json(RESULT, result)
    }
}
