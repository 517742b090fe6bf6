//! The lines of a run that goes well.

use orchestrator_core::journal::Record;
use orchestrator_core::message::{ParameterPlan, Plan};
use orchestrator_core::number::Metrics;
use orchestrator_core::result::RunResult;
use orchestrator_supervisor::{Position, Start};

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
    let splits: Vec<_> =
        plan.splits.iter().rev().map(|(name, samples)| format!("{name} {samples}")).collect();
    let (surroundings, training) = (&plan.surroundings, &experiment.training);
    let mut text = format!(
        "{}: {} on the CPU, {} of {}\nsamples: {}",
        experiment.name,
        counted(plan.parameters.iter().map(size).sum(), "parameter", "parameters"),
        counted(surroundings.world_size.into(), "process", "processes"),
        counted((*threads).into(), "thread", "threads"),
        splits.join(", "),
    );
    if surroundings.steps_per_epoch > 0 {
        let length = training
            .epochs
            .or(training.max_steps)
            .map(|_| format!("{} in all, ", surroundings.total_steps));
        text += &format!(
            "\nsteps: {}{} an epoch, of {} samples",
            length.unwrap_or_default(),
            surroundings.steps_per_epoch,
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
    let rows: Vec<_> = plan.parameters.iter().map(row).collect();
    format!(
        "losses: {}\nobjective: {}\nparameters:\n{}",
        plan.losses.join(", "),
        plan.surroundings.objective,
        rows.join("\n")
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
fn metrics(metrics: &Metrics) -> String {
    let loss = metrics.get_key_value("loss");
    let others = metrics
        .iter()
        .filter(|(name, value)| *name != "loss" && loss.is_none_or(|(_, loss)| loss != *value));
    let shown = loss
        .into_iter()
        .chain(others)
        .filter_map(|(name, value)| Some(format!("{name} {}", number(value.number()?))));
    shown.collect::<Vec<_>>().join("  ")
}

pub fn record(record: &Record) -> String {
    format!(
        "epoch {:<3} step {:<7} {:5}  {}",
        record.epoch,
        record.step,
        record.phase,
        metrics(&record.metrics)
    )
}

pub fn position(position: Position) -> String {
    let Position { epoch, step, samples_done, samples_in_phase, .. } = position;
    let phase = position
        .phase
        .map(|phase| format!(" · {phase} {samples_done}/{samples_in_phase}"))
        .unwrap_or_default();
    format!("epoch {epoch} · step {step}{phase} · loss {}", number(position.loss))
}

pub fn summary(result: &RunResult) -> String {
    let objective = result
        .objective
        .as_ref()
        .and_then(|each| Some(format!("; best {} {}", each.metric, number(each.value?))));
    format!("completed in {:.1} s{}", result.timing.total_s, objective.unwrap_or_default())
}
