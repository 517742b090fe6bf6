//! Which optimizer updates which parameters in which stage, and at what rate.

use std::collections::BTreeMap;

use orchestrator_abi::{Value, topic};
use orchestrator_config::options::parts::{OptimizerOptions, UpdateRule, glob};
use orchestrator_config::options::scheduler::Interval;
use orchestrator_config::options::training::Stage;
use orchestrator_config::schedule::{RunLength, Schedule, Setting};
use orchestrator_config::seed;
use orchestrator_loader::{HostCallbacks, Instance, Kind, Moment, PluginSpec};
use orchestrator_optimizers::Optimizer;
use orchestrator_plugin::boundary::{LIBTORCH, lend};
use orchestrator_store::progress::{Progress, SchedulerState};
use orchestrator_vocabulary::{RunContext, listing};
use tch::Tensor;

use crate::process::Worker;
use crate::reduce::Reducer;
use crate::state::{Collector, Named, Weights, names_of};
use crate::stop::{Result, Stop};

#[derive(Default)]
pub struct Optimizers {
    pub members: Vec<Member>,
    /// Without `training.stages`, a single one with no options.
    pub stages: Vec<StagePlan>,
}

pub struct Member {
    pub name: &'static str,
    pub schedule: Option<Schedule>,
    pub parameters: Named,
    /// Named `OPTIMIZER.PARAMETER.KEY`.
    pub state: Named,
    options: &'static OptimizerOptions,
    is_scheduled_by_step: bool,
    rule: Rule,
}

enum Rule {
    BuiltIn(Optimizer),
    Plugin {
        /// `None` once destroyed.
        instance: Option<Instance>,
        seed: u64,
    },
}

pub struct StagePlan {
    pub options: Option<&'static Stage>,
    /// Indices of its optimizers.
    pub members: Vec<usize>,
    /// Those optimizers' parameters, one after the other.
    pub parameters: Vec<Tensor>,
    pub names: Vec<String>,
    pub reducer: Reducer,
    /// Whether any of its steps has yet had a loss with weight.
    pub has_trained: bool,
}

impl StagePlan {
    pub fn name(&self) -> Option<&'static str> {
        self.options.map(|stage| stage.name.as_str())
    }
}

impl Optimizers {
    /// Also freezes the parameters that no optimizer matches.
    pub fn new(
        worker: &'static Worker,
        weights: &Weights,
        length: RunLength,
        run_context: &RunContext,
    ) -> Result<Self> {
        let experiment = &worker.experiment;
        let members = experiment.optimizers.iter().map(|(name, options)| {
            Member::new(worker, (name, options), weights, length, run_context)
        });
        let members = members.collect::<Result<Vec<_>>>()?;
        let mut stages: Vec<_> = experiment.training.stages.iter().map(Some).collect();
        stages.resize(stages.len().max(1), None);
        let stages = stages
            .into_iter()
            .map(|stage| plan_stage(stage, &members, weights))
            .collect::<Result<_>>()?;
        let optimizers = Self { members, stages };
        for (name, parameter) in &weights.parameters {
            if optimizers.owners(name).is_empty() {
                let _ = parameter.f_set_requires_grad(false)?;
            }
        }
        Ok(optimizers)
    }

    pub fn owners(&self, parameter: &str) -> Vec<String> {
        let owns = |member: &&Member| {
            member.parameters.binary_search_by(|(name, _)| name.as_str().cmp(parameter)).is_ok()
        };
        self.members.iter().filter(owns).map(|member| member.name.to_owned()).collect()
    }

    pub fn state(&self) -> impl Iterator<Item = &(String, Tensor)> {
        self.members.iter().flat_map(|member| &member.state)
    }

    /// Whether plugin code runs between a step's first update and its commit.
    pub fn can_fail_midway(&self) -> bool {
        self.stages.len() > 1
            || self.members.iter().any(|member| matches!(member.rule, Rule::Plugin { .. }))
    }

    /// What each would use for the next step.
    pub fn rates(&self, progress: &Progress) -> BTreeMap<String, f64> {
        self.members
            .iter()
            .map(|member| (member.name.to_owned(), member.setting(progress).lr))
            .collect()
    }

    pub fn update(
        &mut self,
        stage: usize,
        mut gradients: &[Option<Tensor>],
        progress: &Progress,
        moment: &Moment,
    ) -> Result<()> {
        for index in &self.stages[stage].members {
            let member = &mut self.members[*index];
            let (setting, own);
            (own, gradients) = gradients.split_at(member.parameters.len());
            setting = member.setting(progress);
            match &mut member.rule {
                Rule::BuiltIn(optimizer) => optimizer.step(own, setting.lr, setting.momentum)?,
                Rule::Plugin { instance, seed } => {
                    // The batch left each rank's generator in a state of its own, and an optimizer
                    // that draws noise must draw the same on all.
                    let place = [moment.step, stage as u64];
                    tch::manual_seed(seed::derive(*seed, "update", &place) as i64);
                    let mut view = UpdateView {
                        parameters: &member.parameters,
                        gradients: own,
                        rate: setting.lr,
                    };
                    instance
                        .iter_mut()
                        .try_for_each(|instance| instance.work(moment, &mut view))?;
                }
            }
        }
        Ok(())
    }

    pub fn destroy_plugins(&mut self) -> Result<()> {
        for member in &mut self.members {
            if let Rule::Plugin { instance, .. } = &mut member.rule {
                instance.take().map_or(Ok(()), Instance::destroy)?;
            }
        }
        Ok(())
    }
}

fn plan_stage(
    stage: Option<&'static Stage>,
    all: &[Member],
    weights: &Weights,
) -> Result<StagePlan> {
    let belongs = |member: &Member| {
        member
            .options
            .stage
            .as_ref()
            .is_none_or(|own| stage.is_some_and(|stage| stage.name == *own))
    };
    let (mut members, mut parameters, mut names) = (Vec::new(), Vec::new(), Vec::new());
    let mut claims = BTreeMap::new();
    for (index, member) in all.iter().enumerate().filter(|(_, member)| belongs(member)) {
        members.push(index);
        for (name, parameter) in &member.parameters {
            if let Some(first) = claims.insert(name, member.name) {
                let message = format!(
                    "the parameter `{name}` is claimed by `{first}` too; give each optimizer a \
                     `match` of its own"
                );
                return Err(Stop::invalid(format!("optimizers.{}.match", member.name), message));
            }
            parameters.push(parameter.shallow_clone());
            names.push(name.clone());
        }
    }
    let reducer = Reducer::new(&names, weights);
    Ok(StagePlan { options: stage, members, parameters, names, reducer, has_trained: false })
}

impl Member {
    fn new(
        worker: &Worker,
        (name, options): (&'static str, &'static OptimizerOptions),
        weights: &Weights,
        length: RunLength,
        run_context: &RunContext,
    ) -> Result<Self> {
        let key = format!("optimizers.{name}");
        let parameters = matching(&options.patterns, weights)
            .map_err(|message| Stop::invalid(format!("{key}.match"), message))?;
        let scheduler = options.scheduler.as_ref();
        let training = &worker.experiment.training;
        if scheduler.is_some_and(|each| each.follows_run_length())
            && training.epochs.or(training.max_steps).is_none()
        {
            return Err(Stop::invalid(
                format!("{key}.scheduler"),
                "needs the run's length: set `training.epochs` or `training.max_steps`",
            ));
        }
        let schedule =
            scheduler.map(|each| Schedule::new(each, options.rule.lr(), length)).transpose();
        let schedule = schedule.map_err(|invalid| invalid.within("scheduler").within(&key))?;
        // A trial run is short on purpose.
        let doubt = schedule.as_ref().and_then(|schedule| schedule.doubt(length.total_steps));
        if let Some(doubt) = doubt.filter(|_| worker.rank == 0 && training.max_batches.is_none()) {
            worker.warn(format!("{key}.scheduler: {doubt}"));
        }
        let (rule, state) = match &options.rule {
            UpdateRule::BuiltIn(kind) => {
                let optimizer = match scheduler.is_some_and(|each| each.sets_momentum()) {
                    true => Optimizer::new(kind, &parameters)?,
                    false => Optimizer::with_fixed_momentum(kind, &parameters)?,
                };
                let state = optimizer.state();
                (Rule::BuiltIn(optimizer), state)
            }
            UpdateRule::Plugin { .. } => {
                let recipe = PluginSpec::new(
                    &key,
                    Kind::Optimizer,
                    &worker.experiment,
                    &worker.assignment,
                    run_context,
                );
                let mut shared = Collector::showing(&parameters);
                let (instance, _) = recipe.construct(recipe.load(Some(LIBTORCH))?, &mut shared)?;
                let seed = seed::derive(worker.experiment.seed, &key, &[]);
                (Rule::Plugin { instance: Some(instance), seed }, shared.into_weights().buffers)
            }
        };
        let state =
            state.into_iter().map(|(own, tensor)| (format!("{name}.{own}"), tensor)).collect();
        let is_scheduled_by_step = scheduler
            .is_some_and(|each| each.interval(length.limited_by_max_steps) == Interval::Step);
        Ok(Self { name, schedule, parameters, state, options, is_scheduled_by_step, rule })
    }

    fn setting(&self, progress: &Progress) -> Setting {
        let fresh = SchedulerState::default();
        let steering = progress.schedules.get(self.name).unwrap_or(&fresh);
        let updates =
            progress.position.step - if self.is_scheduled_by_step { steering.skipped } else { 0 };
        let planned =
            self.schedule.as_ref().map(|schedule| schedule.at(updates, &steering.plateau));
        let planned = planned.unwrap_or(Setting { lr: self.options.rule.lr(), momentum: None });
        Setting { lr: steering.rate.unwrap_or(planned.lr), ..planned }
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

struct UpdateView<'a> {
    parameters: &'a Named,
    gradients: &'a [Option<Tensor>],
    rate: f64,
}

impl HostCallbacks for UpdateView<'_> {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        match topic {
            topic::LEARNING_RATE => Some(Value::number(self.rate)),
            topic::GRADIENT => {
                let index =
                    self.parameters.binary_search_by(|(each, _)| each.as_str().cmp(name)).ok()?;
                self.gradients[index].as_ref().map(lend)
            }
            _ => None,
        }
    }
}
