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
    /// Each trial runs on every combination of these values, which are by dotted key too.
    pub repeat: BTreeMap<String, Vec<Value>>,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// Failed and pruned ones count. Default: 20, or the whole grid.
    pub trials: Option<u32>,
    /// How many runs go on at once.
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
        let mut tree = |key| Ok(section.take_section(key)?.map(|it| it.table).unwrap_or_default());
        let (space, repeat) = (tree("space")?, tree("repeat")?);
        section.table.iter_mut().for_each(|(_, value)| whole_floats_to_integers(value));
        let search: Search = section.rest()?;
        search.validate().map_err(|invalid| section.locate(invalid))?;
        let space = read_space(space).map_err(|it| section.locate(it.within("space")))?;
        let repeat =
            read_repeat(repeat, &space).map_err(|it| section.locate(it.within("repeat")))?;
        Ok(Self { search, space, repeat })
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

/// A dotted key that isn't in quotes arrives as tables within tables; `holds_keys` tells those from
/// a table that is an entry.
fn by_dotted_key(
    tree: Table,
    holds_keys: fn(&Table) -> bool,
) -> Result<BTreeMap<String, Value>, Invalid> {
    let (mut unread, mut entries) = (Vec::from_iter(tree), BTreeMap::new());
    while let Some((key, value)) = unread.pop() {
        match value {
            Value::Table(table) if !table.is_empty() && holds_keys(&table) => unread
                .extend(table.into_iter().map(|(inner, value)| (format!("{key}.{inner}"), value))),
            value => {
                let may_vary = !matches!(key.split('.').next(), Some("sweep" | "objective"));
                let message = "can't be searched or repeated: it is how trials are compared";
                Invalid::unless(may_vary, &key, message)?;
                Invalid::unless(!entries.contains_key(&key), &key, "is given twice")?;
                entries.insert(key, value);
            }
        }
    }
    Ok(entries)
}

fn read_space(tree: Table) -> Result<BTreeMap<String, Dimension>, Invalid> {
    let read = |(key, value): (String, Value)| {
        let Value::Table(table) = value else {
            return Err(Invalid::new(key, "expected { min = …, max = … } or { choices = […] }"));
        };
        let dimension = Dimension::read(table).map_err(|invalid| invalid.within(&key))?;
        Ok((key, dimension))
    };
    by_dotted_key(tree, |table| table.values().all(Value::is_table))?
        .into_iter()
        .map(read)
        .collect()
}

fn read_repeat(
    tree: Table,
    space: &BTreeMap<String, Dimension>,
) -> Result<BTreeMap<String, Vec<Value>>, Invalid> {
    // An entry written as for the space is refused as a whole.
    let holds_keys = |table: &Table| !table.contains_key("choices") && !table.contains_key("min");
    let (mut repeat, mut runs) = (BTreeMap::new(), 1);
    for (key, value) in by_dotted_key(tree, holds_keys)? {
        let values = value.as_array().filter(|values| !values.is_empty());
        let values = values.ok_or(Invalid::new(&key, "expected a list, such as [0, 1, 2]"))?;
        Invalid::unless(!space.contains_key(&key), &key, "is in `space` too; keep one of them")?;
        runs *= values.len();
        let message = format!("a trial may have {MOST_TRIALS} runs at most, and this makes {runs}");
        Invalid::unless(runs <= MOST_TRIALS as usize, &key, message)?;
        if let Some(at) = (0..values.len()).find(|at| values[..*at].contains(&values[*at])) {
            let message = format!("lists {} twice, which would count one run twice", values[at]);
            return Err(Invalid::new(key, message));
        }
        repeat.insert(key, values.clone());
    }
    Ok(repeat)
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
