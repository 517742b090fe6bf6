//! From arguments to the supervisor, and from its outcome to an answer.

use orchestrator_core::experiment::{Refusal, Source};
use orchestrator_core::message::ParameterPlan;
use orchestrator_core::result::RunResult;
use orchestrator_supervisor::{Outcome, Supervisor, Which};
use serde::Serialize;

use crate::Answer;
use crate::arguments::{Arguments, Command};
use crate::console::Console;

pub fn execute(arguments: &Arguments) -> Answer {
    let is_check = matches!(arguments.command, Command::Check { .. });
    let mut console = Console::new(arguments.quiet, is_check);
    let mut supervisor = Supervisor::new(|update| console.show(update));
    let listening =
        orchestrator_os::on_stop_signal(supervisor.signaller()).map_err(Refusal::because);
    let outcome = listening
        .and_then(|_| supervise(&mut supervisor, &arguments.command))
        .unwrap_or_else(Outcome::from);
    drop(supervisor);
    console.finish(&outcome);
    match &outcome.plan {
        Some(plan) if is_check => {
            let plan = CheckedPlan {
                splits: &plan.splits,
                classes: &plan.surroundings.data.classes,
                steps_per_epoch: plan.surroundings.steps_per_epoch,
                total_steps: plan.surroundings.total_steps,
                losses: &plan.losses,
                parameters: &plan.parameters,
            };
            Answer::new(&Checked { result: &outcome.result, plan }, outcome.result.exit_code())
        }
        _ => outcome.result.into(),
    }
}

fn supervise(supervisor: &mut Supervisor, command: &Command) -> Result<Outcome, Refusal> {
    match command {
        Command::Run { experiment, run_dir, resume, quick, overrides } => {
            let mut source = overrides.apply(Source::open(experiment)?)?;
            for (key, value) in
                [("training.epochs", 1), ("training.max_batches", 2)].into_iter().filter(|_| *quick)
            {
                source.set_value(key, value.into(), "--quick".into())?;
            }
            supervisor.run(&source, run_dir.as_deref(), *resume)
        }
        Command::Resume { run_dir, overrides } => supervisor.run(
            &overrides.apply(Supervisor::source_of_run(run_dir)?)?,
            Some(run_dir),
            true,
        ),
        Command::Evaluate { subject, split, checkpoint, run_dir, overrides } => {
            let of_run = Some(subject.as_path()).filter(|subject| subject.is_dir());
            let mut source = overrides
                .apply(of_run.map_or_else(|| Source::open(subject), Supervisor::source_of_run)?)?;
            match checkpoint {
                Some(Which::Path(file)) if file.is_file() => {
                    source.set_value(
                        "model.weights",
                        file.display().to_string().into(),
                        "--checkpoint".into(),
                    )?;
                    supervisor.evaluate(&source, None, split, None, run_dir.as_deref())
                }
                _ => supervisor.evaluate(
                    &source,
                    of_run,
                    split,
                    checkpoint.clone(),
                    run_dir.as_deref(),
                ),
            }
        }
        Command::Check { experiment, overrides } => {
            supervisor.check(&overrides.apply(Source::open(experiment)?)?)
        }
    }
}

#[derive(Serialize)]
struct Checked<'a> {
    #[serde(flatten)]
    result: &'a RunResult,
    plan: CheckedPlan<'a>,
}

#[derive(Serialize)]
struct CheckedPlan<'a> {
    splits: &'a std::collections::BTreeMap<String, u64>,
    classes: &'a [String],
    steps_per_epoch: u64,
    total_steps: u64,
    losses: &'a [String],
    parameters: &'a [ParameterPlan],
}
