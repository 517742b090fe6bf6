//! Takes trials through the rungs. A trial is judged by the mean of its runs, so one that gets to
//! a rung first waits there for the others.

use std::io;

use orchestrator_config::options::sweep::Pruner;
use orchestrator_store::packed::Pack;

use super::{Dispatcher, RunId};
use crate::prepare::Prepared;
use crate::trial::Outcome;
use crate::{TrialStatus, asha, statistics};

impl Dispatcher<'_> {
    pub(super) fn prunes(&self) -> bool {
        self.sweep.definition.search.pruner == Pruner::Asha
    }

    /// Notes the rungs that a run has newly reached.
    pub(super) fn follow(&mut self, id: RunId) {
        let (options, prunes) = (self.sweep.definition.search.asha, self.prunes());
        let Some(runs) = self.begun.get_mut(&id.trial).filter(|_| prunes) else { return };
        let run = &mut runs[id.run];
        for standing in run.curve.advance() {
            let is_next = asha::rung(options, standing.validations) == Some(run.rungs.len());
            if is_next && !standing.is_last {
                run.rungs.push(Outcome {
                    objective: standing.best,
                    metrics: [(run.curve.phase.to_string(), standing.metrics.pack())].into(),
                    ..Outcome::new(TrialStatus::Running)
                });
            }
        }
    }

    /// Takes a trial through the rungs that all its runs have reached, and prunes it at the first
    /// it loses.
    pub(super) fn judge(&mut self, index: usize) -> io::Result<()> {
        let Prepared { definition, state, folder, .. } = &mut self.sweep;
        let Some(begun) = self.begun.get(&index) else { return Ok(()) };
        loop {
            let trial = &state.trials[index];
            let rung = trial.rungs.len();
            let reached = Vec::from_iter(begun.iter().map(|run| run.rungs.get(rung)));
            let is_lost = matches!(trial.outcome.status, TrialStatus::Pruned | TrialStatus::Failed);
            let Some(mut runs) = at_rung(&reached, &trial.runs).filter(|_| !is_lost) else {
                return Ok(());
            };
            let own =
                statistics::of_numbers(runs.iter().map(|run| run.objective), statistics::mean);
            let others = state.values_at(rung);
            let trial = &mut state.trials[index];
            trial.rungs.push(own);
            if !asha::goes_on(definition.search.asha, state.objective.goal, own, &others) {
                for run in runs.iter_mut().filter(|run| run.is_open()) {
                    run.score(TrialStatus::Pruned, &state.objective.metric, run.objective);
                }
                trial.runs = runs;
                trial.update(TrialStatus::Pruned);
            }
            folder.save(state)?;
        }
    }

    /// Whether a run is at a rung where its trial may yet be pruned.
    pub(super) fn waits_at_rung(&self, id: RunId) -> bool {
        let state = &self.sweep.state;
        let rung = state.trials[id.trial].rungs.len();
        self.begun[&id.trial][id.run].rungs.len() > rung && !state.values_at(rung).is_empty()
    }
}

/// How each run stood at a rung, once all have `reached` it. One that completed sooner, by early
/// stopping, counts as it ended.
fn at_rung(reached: &[Option<&Outcome>], runs: &[Outcome]) -> Option<Vec<Outcome>> {
    reached.iter().flatten().next()?;
    let standings = reached.iter().zip(runs).map(|(reached, run)| {
        reached.or(Some(run).filter(|run| run.status == TrialStatus::Completed))
    });
    Some(standings.collect::<Option<Vec<_>>>()?.into_iter().cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TrialStatus::{Completed, Running};

    #[test]
    fn a_rung_needs_every_run_that_can_still_reach_it() {
        let outcome = |status, value| Outcome { objective: Some(value), ..Outcome::new(status) };
        let (early, going, ended) =
            (outcome(Running, 9.0), Outcome::new(Running), outcome(Completed, 1.0));
        let values = |reached: [Option<&Outcome>; 2], runs: [&Outcome; 2]| {
            let standings = at_rung(&reached, &runs.map(Clone::clone))?;
            Some(Vec::from_iter(standings.iter().filter_map(|run| run.objective)))
        };
        assert_eq!(values([Some(&early), None], [&going, &going]), None);
        assert_eq!(values([Some(&early), None], [&going, &ended]), Some(vec![9.0, 1.0]));
        assert_eq!(values([Some(&early); 2], [&ended, &going]), Some(vec![9.0, 9.0]));
        assert_eq!(values([None; 2], [&ended, &ended]), None);
    }
}
