//! `[plots]`: how the sinks show recorded names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use globset::{Glob, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Invalid;

const DEFAULT_BINS: u64 = 30;
const MOST_BINS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PlotKind {
    Line,
    Bar,
    Histogram,
    Heatmap,
    Image,
    Text,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PlotOptions {
    /// Unset, or where it doesn't suit the value, the value is shown as what it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<PlotKind>,
    /// In training steps; by default `training.log_every`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<u64>,
    /// Free-form, for the sinks. `title` and `bins` hold for all of them.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub options: Map<String, Value>,
}

impl PlotOptions {
    pub fn title(&self) -> Option<&str> {
        self.options.get("title")?.as_str()
    }

    pub fn bins(&self) -> usize {
        self.options.get("bins").and_then(Value::as_u64).unwrap_or(DEFAULT_BINS) as usize
    }

    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), Invalid> {
        Invalid::unless(self.every != Some(0), "every", "must be at least 1")?;
        for (key, value) in &self.options {
            let is_bins = value.as_u64().is_some_and(|bins| (1..=MOST_BINS).contains(&bins));
            let fault = match key.as_str() {
                "title" if !value.is_string() => "must be text".into(),
                "bins" if !is_bins => format!("must be a whole number from 1 to {MOST_BINS}"),
                _ if holds_null(value) => "can't hold `nan` or `inf`".into(),
                _ => continue,
            };
            return Err(Invalid::new(format!("options.{key}"), fault));
        }
        Ok(())
    }
}

/// JSON has only null for a number that isn't finite, and TOML can't take that back.
fn holds_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_null),
        Value::Object(table) => table.values().any(holds_null),
        other => other.is_null(),
    }
}

/// All of `[plots]`, ready to be asked about any name.
#[derive(Clone, Debug)]
pub struct Plots {
    /// The most specific first.
    rules: Vec<(GlobMatcher, PlotOptions)>,
    unset: PlotOptions,
    log_every: u64,
}

impl Plots {
    #[doc(hidden)]
    pub fn new(plots: &BTreeMap<String, PlotOptions>, log_every: u64) -> Self {
        let mut rules: Vec<_> = plots
            .iter()
            .filter_map(|(glob, plot)| {
                Some((Glob::new(glob).ok()?.compile_matcher(), plot.clone()))
            })
            .collect();
        rules.sort_by_key(|(matcher, _)| Reverse(specificity(matcher.glob().glob())));
        Self { rules, unset: PlotOptions::default(), log_every }
    }

    /// From a resolved experiment, leaving out any keys and kinds that a later version has added.
    #[doc(hidden)]
    pub fn of_experiment(experiment: &Value) -> Self {
        let read = |plot: &Value| PlotOptions {
            kind: PlotKind::deserialize(&plot["kind"]).ok(),
            every: plot["every"].as_u64(),
            options: plot["options"].as_object().cloned().unwrap_or_default(),
        };
        let tables = experiment["plots"].as_object().into_iter().flatten();
        let plots = tables.map(|(glob, plot)| (glob.clone(), read(plot))).collect();
        Self::new(&plots, experiment["training"]["log_every"].as_u64().unwrap_or(1))
    }

    /// The most specific glob that matches `name`.
    pub fn glob(&self, name: &str) -> Option<&str> {
        self.rule(name).map(|(matcher, _)| matcher.glob().glob())
    }

    pub fn of(&self, name: &str) -> &PlotOptions {
        self.rule(name).map_or(&self.unset, |(_, plot)| plot)
    }

    /// For a plot of this name alone. A title that a glob shares out is followed by the name.
    pub fn title(&self, name: &str) -> String {
        match self.of(name).title() {
            Some(title) if self.glob(name) == Some(name) => title.to_owned(),
            Some(title) => format!("{title}: {name}"),
            None => name.to_owned(),
        }
    }

    /// Whether `name` is shown at this training step.
    pub fn is_due(&self, name: &str, step: u64) -> bool {
        step.is_multiple_of(self.of(name).every.unwrap_or(self.log_every))
    }

    /// Every interval, in steps, at which some name is shown.
    #[doc(hidden)]
    pub fn intervals(&self) -> BTreeSet<u64> {
        self.rules.iter().filter_map(|(_, plot)| plot.every).chain([self.log_every]).collect()
    }

    fn rule(&self, name: &str) -> Option<&(GlobMatcher, PlotOptions)> {
        self.rules.iter().find(|(matcher, _)| matcher.is_match(name))
    }
}

/// Having no `*` counts most; then more plain characters; then fewer wildcards.
fn specificity(glob: &str) -> (bool, usize, Reverse<usize>) {
    let (mut plain, mut wild, mut depth) = (0, 0, 0_usize);
    for character in glob.chars() {
        match character {
            '[' | '{' => (wild, depth) = (wild + 1, depth + 1),
            ']' | '}' => depth = depth.saturating_sub(1),
            '*' | '?' => wild += 1,
            _ => plain += usize::from(depth == 0),
        }
    }
    (!glob.contains('*'), plain, Reverse(wild))
}
