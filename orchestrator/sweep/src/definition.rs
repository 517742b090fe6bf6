//! What is searched: the experiment as it was written, and its space.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_config::options::sweep::{Dimension, MOST_TRIALS, Sampler, Search, SweepOptions};
use orchestrator_config::section::Section;
use orchestrator_vocabulary::Invalid;

use crate::state::Trial;
use crate::{Point, Space};

const DEFAULT_TRIALS: u32 = 20;

pub struct Definition<'a> {
    pub source: &'a Source,
    pub search: Search,
    pub space: Space,
    /// The ranges that were found to take whole numbers only.
    pub integers: BTreeSet<String>,
    dimensions: BTreeMap<String, Dimension>,
}

impl<'a> Definition<'a> {
    /// The rest of the experiment isn't read yet: it may be whole only with a trial's values.
    pub fn read(source: &'a Source) -> Result<Self, Refusal> {
        let options = || {
            let section = Section::new("", source.table().clone()).take_section("sweep")?;
            let options = section.map(SweepOptions::read).transpose()?;
            let message = "nothing to search; add an entry such as \"optimizers.adam.lr\" = { min \
                           = 1e-4, max = 0.1, log = true }";
            options
                .filter(|each| !each.space.is_empty())
                .ok_or(Invalid::new("sweep.space", message))
        };
        let SweepOptions { search, space } =
            options().map_err(|invalid| source.explain(&invalid))?;
        let integers = BTreeSet::new();
        Ok(Self { source, search, space: Space::new(&space), integers, dimensions: space })
    }

    /// The ranges with whole ends that don't say whether fractions lie between them.
    pub fn undecided(&self) -> impl Iterator<Item = &String> {
        self.dimensions.iter().filter_map(|(key, dimension)| match dimension {
            Dimension::Range(range) if range.integer.is_none() && range.has_whole_ends() => {
                Some(key)
            }
            _ => None,
        })
    }

    pub fn make_whole(&mut self, key: String) {
        if let Some(Dimension::Range(range)) = self.dimensions.get_mut(&key) {
            range.integer = Some(true);
        }
        self.integers.insert(key);
        self.space = Space::new(&self.dimensions);
    }

    pub fn refuse(&self, key: &str, message: impl Into<String>) -> Refusal {
        self.source.explain(&Invalid::new(key, message).within("sweep"))
    }

    /// How many trials to run: no more than the space has points.
    pub fn planned(&self) -> Result<u32, Refusal> {
        let points = self.space.count().map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        let is_grid = self.search.sampler == Sampler::Grid;
        let mut axes = self.space.keys.iter().zip(&self.space.axes);
        if let Some((key, _)) = axes.find(|(_, axis)| is_grid && axis.count().is_none()) {
            let message = "a grid needs `points = N`, `integer = true` or `choices` here";
            return Err(self.refuse(&format!("space.{key}"), message));
        }
        let wanted = self.search.trials.or(points.filter(|_| is_grid)).unwrap_or(DEFAULT_TRIALS);
        if wanted > MOST_TRIALS {
            let message =
                format!("the grid has more than {MOST_TRIALS} points; use \"tpe\" or \"random\"");
            return Err(self.refuse("sampler", message));
        }
        Ok(wanted.min(points.unwrap_or(wanted)))
    }

    pub fn source_at(&self, point: &Point) -> Result<Source, Refusal> {
        let mut source = self.source.clone();
        for (key, value) in self.space.params(point) {
            source.set_own_value(&key, value, origin(&key))?;
        }
        Ok(source)
    }

    pub fn experiment_at(&self, point: &Point) -> Result<Experiment, Refusal> {
        self.source_at(point)?.experiment()
    }

    pub fn experiment_of(&self, trial: &Trial) -> Result<Experiment, Refusal> {
        let mut experiment = self.experiment_at(&trial.point)?;
        let launch = &mut experiment.launch;
        let each = trial.threads / launch.processes.0.map_or(1, Into::into);
        launch.threads.0.get_or_insert(NonZeroU32::new(each).unwrap_or(NonZeroU32::MIN));
        Ok(experiment)
    }
}

/// How a refusal refers to an entry of the space.
fn origin(key: &str) -> String {
    format!("sweep.space.\"{key}\"")
}
