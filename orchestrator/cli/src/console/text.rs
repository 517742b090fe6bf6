//! The lines of a run that goes well.

use std::time::Duration;

use itertools::Itertools;
use orchestrator_protocol::message::{ParameterPlan, Plan};
use orchestrator_store::metrics_log::Record;
use orchestrator_store::number::{Metrics, Reading};
use orchestrator_store::result::{RunResult, StopReason};
use orchestrator_supervisor::Start;
use orchestrator_vocabulary::Phase;

/// Ids, labels and plugins' messages must not be able to steer the terminal.
pub fn without_controls(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' && c != '\t' { '\u{FFFD}' } else { c })
        .collect()
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn size(parameter: &ParameterPlan) -> u64 {
    parameter.shape.iter().product::<i64>() as u64
}

pub fn plan(Start { experiment, plan, threads, .. }: &Start) -> String {
    let order = |name| Phase::from_name(name).map_or(u32::MAX, |phase| phase as u32);
    let splits = plan.splits.iter().sorted_by_key(|(name, _)| order(*name));
    let (run_context, training) = (&plan.run_context, &experiment.training);
    let device = if run_context.gpus.is_empty() { "the CPU" } else { "CUDA" };
    let mut text = format!(
        "{}: {} on {device}, {} of {}\nsamples: {}",
        experiment.name,
        counted(plan.parameters.iter().map(size).sum(), "parameter", "parameters"),
        counted(run_context.world_size.into(), "process", "processes"),
        counted((*threads).into(), "thread", "threads"),
        splits.map(|(name, samples)| format!("{name} {samples}")).join(", "),
    );
    if let Some(most) = training.max_batches {
        text += &format!(", each cut to {}", counted(most, "batch", "batches"));
    }
    if run_context.steps_per_epoch > 0 {
        let length = training
            .epochs
            .or(training.max_steps)
            .map(|_| format!("{} in all, ", run_context.total_steps));
        text += &format!(
            "\nsteps: {}{} an epoch, of {} samples",
            length.unwrap_or_default(),
            run_context.steps_per_epoch,
            training.samples_per_step()
        );
    }
    text
}

pub fn parameters(plan: &Plan) -> String {
    let width = plan.parameters.iter().map(|parameter| parameter.name.len()).max().unwrap_or(0);
    let row = |parameter: &ParameterPlan| {
        let trainer = if parameter.optimizers.is_empty() {
            "frozen".into()
        } else {
            parameter.optimizers.join(", ")
        };
        format!(
            "  {:width$}  {:20}  {:>10}  {trainer}",
            parameter.name,
            format!("{:?}", parameter.shape),
            size(parameter)
        )
    };
    format!(
        "losses: {}\nobjective: {}\nparameters:\n{}",
        plan.losses.join(", "),
        plan.run_context.objective,
        plan.parameters.iter().map(row).join("\n")
    )
}

pub fn number(value: f64) -> String {
    if value != 0.0 && !(1e-3..1e5).contains(&value.abs()) {
        format!("{value:.3e}")
    } else {
        format!("{value:.4}")
    }
}

/// `loss` comes first, and stands for a loss that is the only one.
pub fn metrics(metrics: &Metrics) -> String {
    let loss = metrics.get_key_value("loss");
    let is_total = |value: &Reading| {
        loss.is_some_and(|(_, loss)| loss == value && *loss != Reading::from(0.0))
    };
    let others = metrics.iter().filter(|(name, value)| *name != "loss" && !is_total(value));
    let show = |(name, value): (_, &Reading)| Some(format!("{name} {}", number(value.number()?)));
    loss.into_iter().chain(others).filter_map(show).join("  ")
}

/// Records of one step, on one line.
pub fn records(records: &[&Record]) -> String {
    let place =
        records.first().map(|first| format!("epoch {:<3} step {:<6}", first.epoch, first.step));
    let phases =
        records.iter().map(|record| format!("{} {}", record.phase, metrics(&record.metrics)));
    place.into_iter().chain(phases).join(" | ")
}

pub fn clock(span: Duration) -> String {
    match span.as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn summary(result: &RunResult) -> String {
    let why = match result.stop_reason {
        Some(StopReason::MaxTime) => ", as `max_time` ran out; `resume` goes on",
        Some(StopReason::EarlyStopping) => ", stopped early",
        Some(StopReason::Handler) => ", stopped by a handler",
        _ => "",
    };
    let mut lines =
        vec![format!("completed at step {} in {:.1} s{why}", result.steps, result.timing.total_s)];
    let splits = result.metrics.iter().sorted_by_key(|(split, _)| Phase::from_name(split));
    lines.extend(splits.map(|(split, values)| format!("  {split:5}  {}", metrics(values))));
    let objective = result
        .objective
        .as_ref()
        .and_then(|each| Some(format!("{} {}", each.metric, number(each.value?))));
    let best = objective.zip(result.checkpoints.best.as_ref());
    lines.extend(
        best.map(|(objective, path)| format!("  best   {objective}, in {}", path.display())),
    );
    lines.join("\n")
}
