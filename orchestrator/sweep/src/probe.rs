//! Tries the space out before the first trial.
//!
//! A value may be wrong only beside some other, as `nesterov` is without momentum. Trials that draw
//! such a pair fail on their own; what is refused here is wrong in any company.

use std::cmp::Ordering;

use orchestrator_config::experiment::{Experiment, Refusal};
use orchestrator_install::StartError;
use orchestrator_store::result::Status;
use orchestrator_supervisor::Readers;
use orchestrator_vocabulary::{Goal, Invalid, nearest};

use crate::definition::Definition;
use crate::sampler::Dice;
use crate::state::ProbedData;
use crate::{Point, Sweeper, idle};

/// How many points to try a value in, by reading the experiment alone.
const READINGS: usize = 64;
/// How many points to try in a worker, which loads the plugins and the data.
const CHECKS: usize = 5;

/// What a worker found at a point that works.
pub struct Probe {
    pub example: Experiment,
    pub goal: Goal,
    pub data: ProbedData,
}

impl Sweeper<'_> {
    /// A resumed sweep is tried where it was at first, so that its data can be compared.
    pub(crate) fn probe(
        &mut self,
        definition: &mut Definition,
        earlier: Option<&ProbedData>,
    ) -> Result<Probe, StartError> {
        self.check_variables(definition)?;
        let probe = match earlier {
            Some(earlier) => self.check_again(definition, earlier)?,
            None => self.find_working_point(definition)?,
        };
        let mut points = random_points(definition);
        points.push(probe.data.point.clone());
        points.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        points.dedup();
        for warning in idle::warnings(definition, &points) {
            self.warn(warning);
        }
        for key in definition.searched_for_luck() {
            self.warn(format!(
                "searching {key} picks the luckiest run, not the best settings; list its values \
                 in [sweep.repeat], and trials are compared by their mean over them"
            ));
        }
        Ok(probe)
    }

    fn find_working_point(&mut self, definition: &mut Definition) -> Result<Probe, StartError> {
        let (mut failed, mut first_refusal) = (Vec::new(), None);
        loop {
            let refusal = match readable_points(definition) {
                Ok(points) => {
                    let untried = points.into_iter().find(|point| !failed.contains(point));
                    let Some(point) = untried.filter(|_| failed.len() < CHECKS) else { break };
                    match self.check(definition, &point) {
                        Err(StartError::Refused(refusal)) => {
                            failed.push(point);
                            *refusal
                        }
                        other => return other,
                    }
                }
                Err(refusal) => refusal,
            };
            let blamed = definition.undecided().filter(|key| refuses_fractions(&refusal, key));
            if let Some(key) = blamed.max_by_key(|key| key.len()).cloned() {
                definition.make_whole(key);
                (failed, first_refusal) = (Vec::new(), None);
            } else if failed.is_empty() || is_wrong_everywhere(&refusal) {
                return Err(refusal.into());
            } else {
                first_refusal.get_or_insert(refusal);
            }
        }
        Err(first_refusal.unwrap_or_else(|| Refusal::new("no point of the space works")).into())
    }

    fn check_again(
        &mut self,
        definition: &Definition,
        earlier: &ProbedData,
    ) -> Result<Probe, StartError> {
        let mut probe = self.check(definition, &earlier.point)?;
        if probe.data.fingerprints != earlier.fingerprints && earlier.digests.is_none() {
            let source = definition.source_at(&earlier.point)?;
            let mut is_same = |readers| {
                let plan = self.checker.check_reading(&source, readers)?.plan;
                Ok::<_, Refusal>(plan.is_some_and(|plan| plan.fingerprints == earlier.fingerprints))
            };
            if is_same(Readers::HashingPixels)? {
                return Ok(probe);
            }
            if is_same(Readers::FirstRelease)? {
                self.warn(
                    "the earlier trials misread these files, as the first release did, so new \
                     trials can't be compared with them",
                );
                return Ok(probe);
            }
        }

        let differs =
            |split: &&str| probe.data.fingerprints.get(*split) != earlier.fingerprints.get(*split);
        if let Some(split) = ["train", "valid"].into_iter().find(differs) {
            let message = "its samples aren't those that the sweep began with, so old and new \
                           trials could not be compared; restore them, or start another sweep";
            let invalid = Invalid::new(format!("data.{split}"), message);
            return Err(definition.source.explain(&invalid).into());
        }
        if differs(&"test") {
            self.warn(
                "data.test has other samples than the sweep began with, so old and new trials' \
                 test metrics can't be compared",
            );
        }
        probe.data = earlier.clone();
        Ok(probe)
    }

    fn check(&mut self, definition: &Definition, point: &Point) -> Result<Probe, StartError> {
        let source = definition.source_at(point)?;
        let outcome = self.checker.check(&source)?;
        match (outcome.plan, outcome.result.failure) {
            (Some(plan), None) => Ok(Probe {
                example: source.experiment()?,
                goal: plan.goal,
                data: ProbedData {
                    point: point.clone(),
                    fingerprints: plan.fingerprints,
                    digests: Some(plan.digests),
                },
            }),
            (_, Some(failure)) if outcome.result.status == Status::Interrupted => {
                Err(failure.into())
            }
            (_, failure) => {
                Err(StartError::refused(failure.map(|each| each.message).unwrap_or_default()))
            }
        }
    }

    /// `[variables]` is free-form, so only the file itself can tell a misspelling.
    fn check_variables(&self, definition: &Definition) -> Result<(), Refusal> {
        let keys = definition.varied.keys.iter();
        let searched =
            keys.filter_map(|key| Some((key, key.strip_prefix("variables.")?.split('.').next()?)));
        let table = definition.source.table().get("variables").and_then(toml::Value::as_table);
        let declared: Vec<_> =
            table.into_iter().flat_map(toml::Table::keys).map(String::as_str).collect();
        let is_fixed = |name: &&str| searched.clone().all(|(_, other)| other != *name);
        let fixed: Vec<_> = declared.iter().copied().filter(is_fixed).collect();
        for (key, name) in searched.filter(|(_, name)| !declared.contains(name)) {
            if let Some(guess) = nearest(name, &fixed) {
                let message = format!(
                    "[variables] has no `{name}`; did you mean `{guess}`? If not, add `{name}` \
                     there"
                );
                let table = definition.table_of(key);
                return Err(definition.refuse(&format!("{table}.{key}"), message));
            }
            self.warn(format!(
                "[variables] has no `{name}`; if no plugin reads it, searching it changes nothing"
            ));
        }
        Ok(())
    }
}

/// A plugin's types are known to the plugin alone, and show only in what it refuses.
fn refuses_fractions(refusal: &Refusal, key: &str) -> bool {
    let says = |words: &str| refusal.message.contains(words);
    says(key) && ["floating point", "whole number", "wrong type"].into_iter().any(says)
}

/// Saves loading the data again for a fault that no other values would mend.
fn is_wrong_everywhere(refusal: &Refusal) -> bool {
    ["unknown key", "objective."].iter().any(|words| refusal.message.contains(words))
}

fn random_points(definition: &Definition) -> Vec<Point> {
    let mut dice = Dice::new(0, 0);
    (0..READINGS).map(|_| dice.point(&definition.varied)).collect()
}

/// Some points whose experiments can be read, once every choice and end has been seen in one.
fn readable_points(definition: &Definition) -> Result<Vec<Point>, Refusal> {
    let (space, mut points) = (&definition.varied, random_points(definition));
    // Fractions first, to learn which keys refuse them.
    let is_whole =
        |value: &toml::Value| value.as_float().is_some_and(|number| number.fract() == 0.0);
    points.sort_by_cached_key(|point| space.params(point).into_values().filter(is_whole).count());
    let is_readable = |point: &Point| definition.experiment_at(point).is_ok();
    let readable: Vec<_> =
        points.iter().filter(|point| is_readable(point)).take(CHECKS).cloned().collect();
    let Some(first) = readable.first() else {
        return definition.experiment_at(&points[0]).map(|_| readable.clone());
    };
    for (index, axis) in space.axes.iter().enumerate() {
        for landmark in axis.landmarks() {
            let moved =
                |point: &Point| [&point[..index], &[landmark], &point[index + 1..]].concat();
            if let Err(refusal) = definition.experiment_at(&moved(first))
                && !points.iter().any(|point| is_readable(&moved(point)))
            {
                return Err(refusal);
            }
        }
    }
    Ok(readable)
}
