//! `[sweep]`

use std::collections::BTreeMap;

use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;
use toml::{Table, Value};

use crate::section::{Section, whole_floats_to_integers};

/// So that a trial's number has four digits.
pub const MOST_TRIALS: u32 = 9_999;

#[derive(Clone, Debug, PartialEq)]
pub struct SweepOptions {
    pub search: Search,
    /// By the dotted key that each sets.
    pub space: BTreeMap<String, Dimension>,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// Failed and pruned ones count. Default: 20, or the whole grid.
    pub trials: Option<u32>,
    /// How many trials run at once.
    #[default(1)]
    pub parallel: u32,
    #[default(Sampler::Tpe)]
    pub sampler: Sampler,
    #[default(Pruner::None)]
    pub pruner: Pruner,
    pub asha: Asha,
    /// The sampler's. Default: the experiment's `seed`.
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sampler {
    Tpe,
    Random,
    Grid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pruner {
    None,
    Asha,
}

/// Trials are compared after `first` validations, then after `reduction` times as many, and so on.
#[derive(Clone, Copy, Debug, SmartDefault, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Asha {
    #[default(1)]
    pub first: u32,
    /// One trial in this many goes on.
    #[default(3)]
    pub reduction: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Dimension {
    Range(Range),
    Choices(Vec<Value>),
}

/// Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub min: f64,
    pub max: f64,
    #[serde(default)]
    pub log: bool,
    /// Default: only where the ends are whole and the key takes no fractions.
    pub integer: Option<bool>,
    /// Only this many values, evenly spaced.
    pub points: Option<u32>,
}

impl SweepOptions {
    pub fn read(mut section: Section) -> Result<Self, Invalid> {
        let tree = section.take_section("space")?.map(|space| space.table).unwrap_or_default();
        section.table.iter_mut().for_each(|(_, value)| whole_floats_to_integers(value));
        let (search, mut space): (Search, _) = (section.rest()?, BTreeMap::new());
        search.validate().map_err(|invalid| section.locate(invalid))?;
        read_space("", tree, &mut space)
            .map_err(|invalid| section.locate(invalid.within("space")))?;
        Ok(Self { search, space })
    }
}

impl Search {
    fn validate(&self) -> Result<(), Invalid> {
        for (key, count) in [("trials", self.trials), ("parallel", Some(self.parallel))] {
            let fits = count.is_none_or(|count| (1..=MOST_TRIALS).contains(&count));
            Invalid::unless(fits, key, format!("must be from 1 to {MOST_TRIALS}"))?;
        }
        Invalid::unless(self.asha.first >= 1, "asha.first", "must be at least 1")?;
        Invalid::unless(self.asha.reduction >= 2, "asha.reduction", "must be at least 2")
    }
}

/// A dotted key that isn't in quotes arrives as tables within tables.
fn read_space(
    prefix: &str,
    tree: Table,
    space: &mut BTreeMap<String, Dimension>,
) -> Result<(), Invalid> {
    for (key, value) in tree {
        let key = format!("{prefix}{key}");
        let Value::Table(table) = value else {
            return Err(Invalid::new(key, "expected { min = …, max = … } or { choices = […] }"));
        };
        if !table.is_empty() && table.values().all(Value::is_table) {
            read_space(&format!("{key}."), table, space)?;
            continue;
        }
        let is_searchable = !matches!(key.split('.').next(), Some("sweep" | "objective"));
        Invalid::unless(is_searchable, &key, "can't be searched: it is how trials are compared")?;
        Invalid::unless(!space.contains_key(&key), &key, "is in the space twice")?;
        let dimension = Dimension::read(table).map_err(|invalid| invalid.within(&key))?;
        space.insert(key, dimension);
    }
    Ok(())
}

impl Dimension {
    fn read(table: Table) -> Result<Self, Invalid> {
        let mut section = Section::new("", table);
        let Some(choices) = section.take::<Vec<Value>>("choices")? else {
            section.table.iter_mut().for_each(|(_, value)| whole_floats_to_integers(value));
            let range: Range = section.rest()?;
            return range.validate().map(|()| Self::Range(range));
        };
        Invalid::unless(section.table.is_empty(), "choices", "goes with no other key")?;
        let fits = (1..=MOST_TRIALS as usize).contains(&choices.len());
        Invalid::unless(fits, "choices", format!("must list from 1 to {MOST_TRIALS} values"))?;
        Ok(Self::Choices(choices))
    }
}

impl Range {
    /// Up to here, floats count whole numbers exactly.
    const LARGEST_WHOLE: f64 = 1e15;

    pub fn has_whole_ends(&self) -> bool {
        [self.min, self.max]
            .iter()
            .all(|end| end.fract() == 0.0 && end.abs() <= Self::LARGEST_WHOLE)
    }

    fn validate(&self) -> Result<(), Invalid> {
        let Self { min, max, log, integer, points } = *self;
        Invalid::unless((max - min).is_finite(), "", "`min` and `max` must be finite")?;
        let message = format!("the range is empty: `min` ({min}) must be below `max` ({max})");
        Invalid::unless(min < max, "", message)?;
        Invalid::unless(!log || min > 0.0, "min", "must be above 0 with `log = true`")?;
        let is_countable = integer != Some(true) || self.has_whole_ends();
        Invalid::unless(is_countable, "integer", "needs whole numbers for `min` and `max`")?;
        let fits = points.is_none_or(|points| (2..=MOST_TRIALS).contains(&points));
        Invalid::unless(fits, "points", format!("must be from 2 to {MOST_TRIALS}"))
    }
}
