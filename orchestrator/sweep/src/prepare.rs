//! From an experiment to a locked folder with a state in it, or a refusal that leaves nothing
//! behind.

use std::path::Path;
use std::time::Duration;

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_config::options::running::Launch;
use orchestrator_config::options::sweep::Sampler;
use orchestrator_install::StartError;
use orchestrator_store::run_dir::RunDir;

use crate::definition::Definition;
use crate::folder::Folder;
use crate::probe::Probe;
use crate::shares::{Machine, Share};
use crate::state::{FORMAT, State};
use crate::trial::Trial;
use crate::{Objective, Sweeper, changes};

pub struct Prepared<'a> {
    pub definition: Definition<'a>,
    pub folder: Folder,
    pub state: State,
    pub planned: u32,
    pub seed: u64,
    /// One for each run that goes on at once.
    pub shares: Vec<Share>,
}

impl Sweeper<'_> {
    pub(crate) fn prepare<'s>(
        &mut self,
        source: &'s Source,
        given: Option<&Path>,
        resume: bool,
    ) -> Result<Prepared<'s>, StartError> {
        let mut definition = Definition::read(source)?;
        let earlier = match given {
            Some(path) if resume && Self::holds_sweep(path) => {
                Some(self.reopen(path, &mut definition)?)
            }
            _ => given.map(Folder::check_vacant).transpose().map(|_| None)?,
        };
        let first_data = earlier.as_ref().and_then(|(_, state)| state.data.clone());
        let Probe { example, goal, data } = self.probe(&mut definition, first_data.as_ref())?;
        let planned = definition.planned()?;
        let (folder, trials) = match earlier {
            Some((folder, state)) => (folder, state.trials),
            None => (claim(given, &example)?, Vec::new()),
        };
        let state = State {
            format: FORMAT,
            experiment: source.table().to_string(),
            objective: Objective { metric: example.objective.metric, goal },
            integers: definition.integers.clone(),
            data: Some(data),
            trials,
        };
        let saved = folder.save(&state).and_then(|()| folder.store_experiment(&state.experiment));
        saved.map_err(Refusal::because)?;

        // Not the trials' own seed, which the space may hold.
        let written_seed = source.table().get("seed").and_then(toml::Value::as_integer);
        let seed = definition.search.seed.unwrap_or(written_seed.unwrap_or(0) as u64);
        let open = || state.trials.iter().filter(|trial| trial.is_open());
        let new = (planned as usize).saturating_sub(state.trials.len());
        let left = new + open().count();
        let runs_left = new * definition.runs_per_trial()
            + open().flat_map(|trial| &trial.runs).filter(|run| run.is_open()).count();
        let parallel = (definition.search.parallel as usize).min(runs_left).max(1);
        let shares = self.shares(parallel, &example.launch);
        let prepared = Prepared { definition, folder, state, planned, seed, shares };
        self.announce(&example.name, &prepared, left);
        Ok(prepared)
    }

    fn reopen(&self, path: &Path, definition: &mut Definition) -> Result<(Folder, State), Refusal> {
        let source = definition.source;
        let launch = source.table().get("launch").and_then(|table| table.clone().try_into().ok());
        let patience = Launch::patience(&launch.unwrap_or_default()) * 6;
        let waiting = || {
            self.note("waiting for the trials of a killed sweep to finish saving");
        };
        let folder = RunDir::at(path).and_then(|dir| Folder::lock(dir, patience, waiting));
        let folder = folder.map_err(Refusal::because)?;
        let state = folder.load().map_err(Refusal::because)?;
        let damaged = || Refusal::new(format!("{} is damaged", folder.state_file().display()));
        let saved = state.experiment.parse().map_err(|_| damaged())?;
        let moved =
            changes::compare(&saved, source.table()).map_err(|invalid| source.explain(&invalid))?;
        // The probe tells whether these are the same, where it has fingerprints to go by.
        let is_probed = |key: &String| {
            state.data.is_some()
                && ["data.train.", "data.valid.", "data.test."].iter().any(|s| key.starts_with(s))
        };
        for key in moved.into_iter().filter(|key| !is_probed(key)) {
            self.warn(format!("{key} has changed; it is taken for the same file, moved"));
        }
        state.integers.iter().for_each(|key| definition.make_whole(key.clone()));
        let is_sound = |(trial, number): (&Trial, u32)| {
            trial.number == number
                && definition.space.holds(&trial.point)
                && trial.runs.len() == definition.runs_per_trial()
        };
        if !state.trials.iter().zip(1..).all(is_sound)
            || state.data.as_ref().is_some_and(|data| !definition.varied.holds(&data.point))
        {
            return Err(damaged());
        }
        Ok((folder, state))
    }

    fn shares(&self, parallel: usize, launch: &Launch) -> Vec<Share> {
        let (shares, shortage) = Machine::find(launch).share_out(parallel, launch);
        if let Some(shortage) = shortage {
            let count = shares.len();
            self.warn(format!("{count} at a time, not {parallel}, for lack of {shortage}"));
        }
        shares
    }

    fn announce(&self, name: &str, prepared: &Prepared, left: usize) {
        let Prepared { definition, folder, state, planned, shares, .. } = prepared;
        let points = definition.space.count().unwrap_or(u64::MAX);
        if definition.search.sampler == Sampler::Grid && points > u64::from(*planned) {
            self.warn(format!("only the first {planned} of the grid's {points} points are tried"));
        } else if definition.search.trials.is_some_and(|wanted| wanted > *planned) {
            self.note(match definition.space.keys.is_empty() {
                true => "there is no space to search, and so only one trial".into(),
                false => format!("the space has only {points} points, and each is tried once"),
            });
        }
        for key in &state.integers {
            self.note(format!("{key} takes whole numbers only"));
        }
        let (each, mean) = match definition.is_repeated() {
            true => (format!(", of {} runs each", definition.runs_per_trial()), "mean "),
            false => Default::default(),
        };
        self.note(format!(
            "{name}: {left} of {planned} trials to run{each}, {} at a time, for the best {mean}{}\n\
             writing to {}",
            shares.len(),
            state.objective.metric,
            folder.path().display()
        ));
    }
}

fn claim(given: Option<&Path>, experiment: &Experiment) -> Result<Folder, Refusal> {
    let dir =
        given.map_or_else(|| RunDir::fresh(&Path::new("runs").join(&experiment.name)), RunDir::at);
    let folder =
        dir.and_then(|dir| Folder::lock(dir, Duration::ZERO, || {})).map_err(Refusal::because)?;
    // Another command may have used it during the check.
    Folder::check_vacant(&folder.path()).map(|()| folder)
}
