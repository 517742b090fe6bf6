//! Which optimizer updates which parameters in which stage.

mod check;
mod clip;

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::glob;
use orchestrator_config::options::training::Stage;
use orchestrator_config::seed;
use orchestrator_store::progress::Progress;
use orchestrator_vocabulary::{RunContext, listing};
use tch::Tensor;

use crate::parts::{
    LazyState, Moment, Named, Normalised, Optimizer, Parts, Result, Stop, Trainable, Weights,
    names_of,
};
use crate::state::{MODEL_OPTIMIZER, State};
pub use check::{Checker, Verdict, non_finite};
pub use clip::{clip, gradient_norms, norm_order};

#[derive(Default)]
pub struct Optimizers<'a> {
    members: Vec<Member<'a>>,
    /// Without `training.stages`, a single one with no options.
    pub stages: Vec<StagePlan<'a>>,
}

struct Member<'a> {
    name: &'a str,
    stage: Option<&'a str>,
    parameters: Named,
    /// Named `OPTIMIZER.PARAMETER.KEY`.
    state: Named,
    rule: Box<dyn Optimizer>,
    seed: u64,
    /// Before the first step all are, so that all are checked and tried.
    is_started: bool,
}

pub struct StagePlan<'a> {
    options: Option<&'a Stage>,
    /// Its optimizers' names.
    pub optimizers: Vec<&'a str>,
    /// Those optimizers' parameters, one after the other.
    pub trainable: Trainable,
    /// Whether any of its steps has yet had a loss with weight.
    pub has_trained: bool,
}

/// A stage's reduced gradients, by parameter.
pub struct Update<'a> {
    pub stage: usize,
    pub gradients: Normalised,
    pub moment: Moment<'a>,
}

impl<'a> Optimizers<'a> {
    /// Also freezes the parameters that no optimizer matches.
    pub fn new(
        experiment: &'a Experiment,
        parts: &dyn Parts,
        weights: &Weights,
        context: &RunContext,
    ) -> Result<Self> {
        let mut all = Self::default();
        let own = experiment.model_may_optimize.then(|| parts.optimizer_of_model());
        if let Some((rule, names)) = own.transpose()?.flatten() {
            let names = BTreeSet::from_iter(names.iter().map(|name| weights.listed_name(name)));
            let owned = weights.parameters.iter().filter(|(name, _)| names.contains(&**name));
            let owned = owned.map(|(name, each)| (name.clone(), each.shallow_clone()));
            all.members.push(Member::new(MODEL_OPTIMIZER, None, owned.collect(), rule, experiment));
        } else {
            for (name, options) in &experiment.optimizers {
                let key = format!("optimizers.{name}");
                let parameters = matching(&options.patterns, weights)
                    .map_err(|message| Stop::invalid(format!("{key}.match"), message))?;
                let rule = parts.optimizer(&key, options, &parameters, context)?;
                let stage = options.stage.as_deref();
                all.members.push(Member::new(name, stage, parameters, rule, experiment));
            }
        }
        let stages = &experiment.training.stages;
        for index in 0..stages.len().max(1) {
            all.stages.push(all.plan_stage(index, stages.get(index), weights)?);
        }
        for (name, parameter) in &weights.parameters {
            if all.owners(name).is_empty() {
                let _ = parameter.f_set_requires_grad(false)?;
            }
        }
        Ok(all)
    }

    /// Leaves out of the stages those that start later. Their parameters then get no gradients, and
    /// backward ends where only they would need it.
    pub fn start_those_due(&mut self, state: &State) -> Result<()> {
        let mut has_changed = false;
        for member in &mut self.members {
            let is_due = state.schedules.start(member.name) <= state.progress.position.step;
            has_changed |= std::mem::replace(&mut member.is_started, is_due) != is_due;
        }
        for index in (0..self.stages.len()).filter(|_| has_changed) {
            self.stages[index] =
                self.plan_stage(index, self.stages[index].options, &state.weights)?;
        }
        Ok(())
    }

    fn plan_stage(
        &self,
        stage: usize,
        options: Option<&'a Stage>,
        weights: &Weights,
    ) -> Result<StagePlan<'a>> {
        let trainable = Trainable { stage, ..Trainable::default() };
        let mut plan = StagePlan { options, optimizers: Vec::new(), trainable, has_trained: false };
        let (stage, mut claims) = (plan.name(), BTreeMap::new());
        let Trainable { names, parameters, order, .. } = &mut plan.trainable;
        for member in self
            .members
            .iter()
            .filter(|each| each.is_started && (each.stage.is_none() || each.stage == stage))
        {
            plan.optimizers.push(member.name);
            for (name, parameter) in &member.parameters {
                if let Some((first, _)) = claims.insert(name, (member.name, names.len())) {
                    let message = format!(
                        "the parameter `{name}` is claimed by `{first}` too; give each optimizer a \
                         `match` of its own"
                    );
                    return Err(Stop::invalid(
                        format!("optimizers.{}.match", member.name),
                        message,
                    ));
                }
                parameters.push(parameter.shallow_clone());
                names.push(name.clone());
            }
        }
        // Layers are mostly used in the order in which they were made, and backward reverses that.
        order.extend(
            weights.creation_order.iter().rev().filter_map(|name| Some(claims.get(name)?.1)),
        );
        Ok(plan)
    }

    pub fn owners(&self, parameter: &str) -> Vec<String> {
        let owns = |member: &&Member| crate::parts::find(&member.parameters, parameter).is_some();
        self.members.iter().filter(owns).map(|member| member.name.to_owned()).collect()
    }

    pub fn state(&self) -> impl Iterator<Item = &(String, Tensor)> {
        self.members.iter().flat_map(|member| &member.state)
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.members.iter().map(|member| member.name)
    }

    pub fn lazy_states(&self) -> impl Iterator<Item = (&'a str, Box<dyn LazyState>)> {
        self.members.iter().filter_map(|member| Some((member.name, member.rule.lazy_state()?)))
    }

    /// Whether the user's code runs between a step's first update and its commit.
    pub fn can_fail_midway(&self) -> bool {
        self.stages.len() > 1 || self.members.iter().any(|member| member.rule.is_plugin())
    }

    /// The indices of the stages that train in the next step.
    pub fn stages_due(&self, progress: &Progress) -> Vec<usize> {
        let trains = |stage: &Stage| {
            stage.trains_in(progress.position.step + 1)
                && !progress.frozen_stages.contains(&stage.name)
        };
        (0..self.stages.len())
            .filter(|index| self.stages[*index].options.is_none_or(trains))
            .filter(|index| !self.stages[*index].optimizers.is_empty())
            .collect()
    }

    /// `None` is an update that was skipped.
    pub fn apply(&mut self, update: Option<Update>, state: &State) -> Result<()> {
        let Some(Update { stage, gradients, moment }) = update else { return Ok(()) };
        let (can_fail_midway, names) = (self.can_fail_midway(), &self.stages[stage].optimizers);
        let (mut due, mut gradients) = (Vec::new(), &gradients.tensors[..]);
        for member in self.members.iter_mut().filter(|member| names.contains(&member.name)) {
            let own;
            (own, gradients) = gradients.split_at(member.parameters.len());
            member.rule.reserve(own)?;
            due.push((member, own));
        }
        // Otherwise the last commit holds copies, and stays sound meanwhile.
        if !can_fail_midway {
            state.committed.begin_update();
        }
        for (member, own) in due {
            // The batch left each rank's generator in a state of its own, and an optimizer that
            // draws noise must draw the same on all.
            if member.rule.is_plugin() {
                tch::manual_seed(
                    seed::derive(member.seed, "update", &[moment.step, stage as u64]) as i64
                );
            }
            member.rule.update(
                &moment,
                own,
                state.schedules.setting(member.name, &state.progress),
            )?;
        }
        Ok(())
    }

    pub fn destroy(&mut self) -> Result<()> {
        self.members.drain(..).try_for_each(|member| member.rule.destroy())
    }
}

impl<'a> Member<'a> {
    fn new(
        name: &'a str,
        stage: Option<&'a str>,
        parameters: Named,
        rule: Box<dyn Optimizer>,
        experiment: &Experiment,
    ) -> Self {
        let state = rule.state().into_iter().map(|(own, each)| (format!("{name}.{own}"), each));
        let seed = seed::derive(experiment.seed, &format!("optimizers.{name}"), &[]);
        Self { name, stage, parameters, state: state.collect(), rule, seed, is_started: true }
    }
}

impl<'a> StagePlan<'a> {
    pub fn name(&self) -> Option<&'a str> {
        self.options.map(|stage| stage.name.as_str())
    }
}

/// Leaves out what the model itself froze.
fn matching(patterns: &[String], weights: &Weights) -> Result<Named, String> {
    let trainable: Vec<_> =
        weights.parameters.iter().filter(|(_, parameter)| parameter.requires_grad()).collect();
    let mut matchers = Vec::new();
    for pattern in patterns {
        let matcher = glob("match", pattern).map_err(|invalid| invalid.message)?;
        let matches = move |name| names_of(name, &weights.aliases).any(|any| matcher.is_match(any));
        if !trainable.iter().any(|(name, _)| matches(name)) {
            let names: Vec<_> = trainable.iter().map(|(name, _)| name).collect();
            return Err(format!(
                "`{pattern}` matches no parameter; the model trains {}",
                listing(&names)
            ));
        }
        matchers.push(matches);
    }
    let matched =
        trainable.into_iter().filter(|(name, _)| matchers.iter().any(|matches| matches(name)));
    Ok(matched.map(|(name, parameter)| (name.clone(), parameter.shallow_clone())).collect())
}
