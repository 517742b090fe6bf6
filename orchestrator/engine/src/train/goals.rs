//! Which way each metric improves, and whether all that follow one have one to follow.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_vocabulary::{Goal, LOSS, Phase, unknown_name};

use super::Engine;
use crate::stop::{Result, Stop};

impl Engine {
    /// Each with its phase.
    fn declared_metrics(&self) -> Vec<(Phase, &'static str, Option<Goal>)> {
        let mut declared = Vec::new();
        for (name, goal) in self.subscribers.all().flat_map(|each| &each.declaration.metrics) {
            match Phase::of_metric(name) {
                Some((phase, name)) => declared.push((phase, name, *goal)),
                None => declared.extend(Phase::ALL.iter().map(|phase| (*phase, &**name, *goal))),
            }
        }
        declared
    }

    pub(super) fn find_goals(&mut self) {
        let losses = self
            .plan
            .losses
            .iter()
            .map(String::as_str)
            .chain([LOSS])
            .map(|name| (name, Some(Goal::Min)));
        let metrics = self
            .experiment
            .metrics
            .iter()
            .map(|(name, options)| (name.as_str(), options.kind.goal()));
        let built_in = losses.chain(metrics);
        let in_all_phases = built_in
            .flat_map(|(name, goal)| Phase::ALL.iter().map(move |phase| (*phase, name, goal)));
        for (phase, name, goal) in in_all_phases.chain(self.declared_metrics()) {
            self.goals.extend(goal.map(|goal| (format!("{phase}.{name}"), goal)));
        }
        let objective = &self.experiment.objective;
        self.goals.extend(objective.goal.map(|goal| (objective.metric.clone(), goal)));
        self.plan.goal = self.goals.get(&objective.metric).copied().unwrap_or(Goal::Min);
    }

    /// Whatever follows a metric needs something to produce it.
    pub(super) fn check_followed(
        &self,
        produced: &BTreeMap<Phase, BTreeSet<String>>,
    ) -> Result<()> {
        let declared = self.declared_metrics().into_iter().map(|(phase, name, _)| (phase, name));
        let seen =
            produced.iter().flat_map(|(phase, names)| names.iter().map(|name| (*phase, &**name)));
        let known = seen.chain(declared.filter(|(phase, _)| produced.contains_key(phase)));
        let known = known.map(|(phase, name)| format!("{phase}.{name}"));
        let known = Vec::from_iter(BTreeSet::from_iter(known));
        let check = |key: String, metric: &str, goal_key: Option<&str>| {
            let is_matrix = Phase::of_metric(metric)
                .and_then(|(_, name)| self.experiment.metrics.get(name))
                .is_some_and(|each| each.kind.goal().is_none());
            let message = match goal_key {
                _ if key.starts_with("optimizers.") && metric.starts_with("test.") => {
                    "must be a train or valid metric: test runs once, at the end".into()
                }
                _ if !known.iter().any(|each| each == metric) => {
                    format!("nothing produces it: {}", unknown_name("metric", metric, &known))
                }
                _ if is_matrix => format!("`{metric}` is not a single number"),
                Some(goal) if !self.goals.contains_key(metric) => format!(
                    "`{metric}` has no direction of its own; set `{goal}` to \"min\" or \"max\""
                ),
                _ => return Ok(()),
            };
            Err(Stop::invalid(key, message))
        };
        let objective = &self.experiment.objective.metric;
        check("objective.metric".into(), objective, Some("goal"))?;
        for subscriber in self.subscribers.all() {
            for (key, followed) in &subscriber.declaration.follows {
                check(
                    format!("{}.{key}", subscriber.key()),
                    &followed.metric,
                    followed.needs_goal.then_some("goal"),
                )?;
            }
        }
        for (name, schedule) in self
            .optimizers
            .members
            .iter()
            .filter_map(|member| Some((member.name, member.schedule.as_ref()?)))
        {
            if let Some(metric) = schedule.follows() {
                check(
                    format!("optimizers.{name}.scheduler.metric"),
                    metric.unwrap_or(objective),
                    schedule.mode().is_none().then_some("mode"),
                )?;
            }
        }
        Ok(())
    }
}
