//! What is searched: the experiment as it was written, and its space.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_config::options::sweep::{Dimension, MOST_TRIALS, Sampler, Search, SweepOptions};
use orchestrator_config::section::Section;
use orchestrator_vocabulary::Invalid;

use crate::{Point, Space};

const DEFAULT_TRIALS: u32 = 20;

pub struct Definition<'a> {
    pub source: &'a Source,
    pub search: Search,
    pub space: Space,
    /// A trial has a run at each of its points. Without keys it has one point.
    pub repeat: Space,
    /// The space and then `repeat`: a point of it makes one run.
    pub varied: Space,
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
                           = 1e-4, max = 0.1, log = true }, or a [sweep.repeat] table";
            options
                .filter(|each| !each.space.is_empty() || !each.repeat.is_empty())
                .ok_or(Invalid::new("sweep.space", message))
        };
        let SweepOptions { search, space: dimensions, repeat } =
            options().map_err(|invalid| source.explain(&invalid))?;
        let lists = repeat.into_iter().map(|(key, values)| (key, Dimension::Choices(values)));
        let (space, repeat) = (Space::new(&dimensions), Space::new(&lists.collect()));
        let (varied, integers) = (space.joined(&repeat), BTreeSet::new());
        Ok(Self { source, search, space, repeat, varied, integers, dimensions })
    }

    pub fn is_repeated(&self) -> bool {
        !self.repeat.keys.is_empty()
    }

    pub fn runs_per_trial(&self) -> usize {
        self.repeat.count().unwrap_or(1) as usize
    }

    /// The table of `[sweep]` that has this key.
    pub fn table_of(&self, key: &str) -> &'static str {
        if self.dimensions.contains_key(key) { "space" } else { "repeat" }
    }

    /// The keys of the space that choose a seed or a fold, whose best value is only the luckiest.
    pub fn searched_for_luck(&self) -> impl Iterator<Item = &String> {
        let is_luck = |(key, dimension): &(&String, &Dimension)| {
            let has_folds = || match dimension {
                Dimension::Choices(values) => {
                    let mut folds = values.iter().map(|value| value.get("fold"));
                    folds.next().is_some_and(|first| folds.any(|fold| fold != first))
                }
                Dimension::Range(_) => false,
            };
            match Vec::from_iter(key.split('.'))[..] {
                ["seed"] | ["data", .., "fold" | "split_seed"] => true,
                ["data", _] => has_folds(),
                _ => false,
            }
        };
        self.dimensions.iter().filter(is_luck).map(|(key, _)| key)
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
        self.varied = self.space.joined(&self.repeat);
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

    /// `point` is one of `varied`.
    pub fn source_at(&self, point: &Point) -> Result<Source, Refusal> {
        let mut source = self.source.clone();
        for (key, value) in self.varied.params(point) {
            let origin = format!("sweep.{}.\"{key}\"", self.table_of(&key));
            source.set_own_value(&key, value, origin)?;
        }
        Ok(source)
    }

    pub fn experiment_at(&self, point: &Point) -> Result<Experiment, Refusal> {
        self.source_at(point)?.experiment()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_and_folds_are_told_from_other_keys_of_the_space() {
        let text = r#"[sweep.space]
            seed = { choices = [1, 2] }
            data.split_seed = { choices = [1, 2] }
            data.valid.fold = { min = 0, max = 4 }
            "data.test" = { choices = [{ folds = 2, fold = 0 }, { folds = 2, fold = 1 }] }
            "data.train" = { choices = [{ path = "a" }, { path = "b" }] }
            data.valid.folds = { choices = [5, 10] }
            model.fold = { choices = [true, false] }"#;
        let source = Source::from_text("x.toml".as_ref(), text.into()).unwrap();
        assert_eq!(
            Vec::from_iter(Definition::read(&source).unwrap().searched_for_luck()),
            ["data.split_seed", "data.test", "data.valid.fold", "seed"]
        );
    }
}
