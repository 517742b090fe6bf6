//! Which way each metric improves, and whether all that follow one have one to follow.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_config::experiment::Experiment;
use orchestrator_vocabulary::{Goal, LOSS, Phase, unknown_name};

use crate::parts::{Result, Stop};
use crate::plugins::{Plugins, Subscribers};
use crate::state::Schedules;

/// The metrics that plugins say they record, each with its phase.
fn declared(subscribers: &Subscribers) -> Vec<(Phase, &str, Option<Goal>)> {
    let mut declared = Vec::new();
    for (name, goal) in subscribers.all().flat_map(|each| &each.declaration.metrics) {
        match Phase::of_metric(name) {
            Some((phase, name)) => declared.push((phase, name, *goal)),
            None => declared.extend(Phase::ALL.iter().map(|phase| (*phase, &**name, *goal))),
        }
    }
    declared
}

/// By `phase.name`.
pub fn find(
    experiment: &Experiment,
    subscribers: &Subscribers,
    losses: &[String],
) -> BTreeMap<String, Goal> {
    let losses =
        losses.iter().map(String::as_str).chain([LOSS]).map(|name| (name, Some(Goal::Min)));
    let metrics = experiment.metrics.iter().map(|(name, each)| (name.as_str(), each.kind.goal()));
    let built_in = losses.chain(metrics);
    let all =
        built_in.flat_map(|(name, goal)| Phase::ALL.iter().map(move |phase| (*phase, name, goal)));
    let all = all.chain(declared(subscribers));
    let objective = &experiment.objective;
    all.filter_map(|(phase, name, goal)| Some((format!("{phase}.{name}"), goal?)))
        .chain(objective.goal.map(|goal| (objective.metric.clone(), goal)))
        .collect()
}

/// Whatever follows a metric needs something to produce it.
pub fn check_followed(
    Plugins { experiment, subscribers, goals, .. }: &Plugins,
    schedules: &Schedules,
    produced: &BTreeMap<Phase, BTreeSet<String>>,
) -> Result<()> {
    let declared = declared(subscribers).into_iter().map(|(phase, name, _)| (phase, name));
    let seen =
        produced.iter().flat_map(|(phase, names)| names.iter().map(|name| (*phase, &**name)));
    let known = seen.chain(declared.filter(|(phase, _)| produced.contains_key(phase)));
    let known = known.map(|(phase, name)| format!("{phase}.{name}"));
    let known = Vec::from_iter(BTreeSet::from_iter(known));
    let check = |key: String, metric: &str, goal_key: Option<&str>| {
        let is_matrix = Phase::of_metric(metric)
            .and_then(|(_, name)| experiment.metrics.get(name))
            .is_some_and(|each| each.kind.goal().is_none());
        let message = match goal_key {
            _ if key.starts_with("optimizers.") && metric.starts_with("test.") => {
                "must be a train or valid metric: test runs once, at the end".into()
            }
            _ if !known.iter().any(|each| each == metric) => {
                format!("nothing produces it: {}", unknown_name("metric", metric, &known))
            }
            _ if is_matrix => format!("`{metric}` is not a single number"),
            Some(goal) if !goals.contains_key(metric) => {
                format!(
                    "`{metric}` has no direction of its own; set `{goal}` to \"min\" or \"max\""
                )
            }
            _ => return Ok(()),
        };
        Err(Stop::invalid(key, message))
    };
    let objective = &experiment.objective.metric;
    check("objective.metric".into(), objective, Some("goal"))?;
    for subscriber in subscribers.all() {
        for (key, followed) in &subscriber.declaration.follows {
            let goal_key = followed.needs_goal.then_some("goal");
            check(format!("{}.{key}", subscriber.key), &followed.metric, goal_key)?;
        }
    }
    schedules.followers(objective).try_for_each(|(name, schedule, metric)| {
        let goal_key = schedule.mode().is_none().then_some("mode");
        check(format!("optimizers.{name}.scheduler.metric"), metric, goal_key)
    })
}
