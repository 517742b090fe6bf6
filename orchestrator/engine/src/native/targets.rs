//! What the losses and metrics say about how to read the targets.

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::Binding;
use orchestrator_data::Ignored;
use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::{OUTPUT, TARGET, Task};

fn losses(experiment: &Experiment) -> impl Iterator<Item = (&LossKind, &Binding)> {
    let losses = experiment.losses.values().filter(|loss| loss.binding.target == TARGET);
    losses.filter_map(|loss| Some((loss.kind.as_ref()?, &loss.binding)))
}

/// Where losses disagree, those on the main output count first, and then the stricter task.
pub fn implied_task(experiment: &Experiment) -> Option<Task> {
    let weigh = |(kind, binding): (&LossKind, &Binding)| {
        let (task, is_main) =
            (kind.implied_task()?, binding.output.as_ref().is_none_or(|name| name == OUTPUT));
        Some(((is_main, task == Task::Multilabel, task == Task::Classification), task))
    };
    losses(experiment).filter_map(weigh).max_by_key(|(weight, _)| *weight).map(|(_, task)| task)
}

pub fn ignored(experiment: &Experiment) -> Ignored {
    let metrics = experiment.metrics.values().filter(|metric| metric.binding.target == TARGET);
    Ignored {
        by_losses: losses(experiment).filter_map(|(kind, _)| kind.ignore_index()).collect(),
        by_metrics: metrics.filter_map(|metric| metric.kind.ignore_index()).collect(),
    }
}
