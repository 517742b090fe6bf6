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

/// What each names, and its `ignore_index`.
fn in_python(experiment: &Experiment) -> impl Iterator<Item = (&str, Option<i64>)> {
    let losses = experiment.losses.values().filter(|loss| loss.binding.target == TARGET);
    losses.filter_map(|loss| {
        let table = &loss.python.as_ref()?.parameters;
        let ignored = table.get("args").and_then(|args| args.get("ignore_index")?.as_integer());
        Some((table.get("python")?.as_str()?, ignored))
    })
}

fn task_in_python(experiment: &Experiment) -> Option<Task> {
    in_python(experiment).find_map(|(name, _)| match name.strip_prefix("torch.nn:")? {
        "CrossEntropyLoss" | "NLLLoss" => Some(Task::Classification),
        "HuberLoss" | "L1Loss" | "MSELoss" | "SmoothL1Loss" => Some(Task::Regression),
        _ => None,
    })
}

/// Where losses disagree, those on the main output count first, and then the stricter task.
pub fn implied_task(experiment: &Experiment) -> Option<Task> {
    let weigh = |(kind, binding): (&LossKind, &Binding)| {
        let (task, is_main) =
            (kind.implied_task()?, binding.output.as_ref().is_none_or(|name| name == OUTPUT));
        Some(((is_main, task == Task::Multilabel, task == Task::Classification), task))
    };
    let strongest = losses(experiment).filter_map(weigh).max_by_key(|(weight, _)| *weight);
    strongest.map(|(_, task)| task).or_else(|| task_in_python(experiment))
}

pub fn ignored(experiment: &Experiment) -> Ignored {
    let metrics = experiment.metrics.values().filter(|metric| metric.binding.target == TARGET);
    let built_in = losses(experiment).map(|(kind, _)| kind.ignore_index());
    Ignored {
        by_losses: built_in.chain(in_python(experiment).map(|(_, it)| it)).flatten().collect(),
        by_metrics: metrics.filter_map(|metric| metric.kind.ignore_index()).collect(),
    }
}
