//! From arguments to the supervisor, and from its outcome to an answer.

use orchestrator_config::experiment::Source;
use orchestrator_config::schedule::ENDLESS;
use orchestrator_protocol::message::ParameterPlan;
use orchestrator_store::result::RunResult;
use orchestrator_supervisor::{Outcome, Supervisor};
use orchestrator_sweep::Sweeper;
use serde::Serialize;

use crate::arguments::{Command, Line};
use crate::console::Console;
use crate::supervised::supervised;
use crate::{
    Answer, compare, export, help, list, locate, new, predict, replay, report, schema, setup, sweep,
};

const QUICK: [(&str, i64); 2] = [("training.epochs", 1), ("training.max_batches", 2)];

pub fn execute(Line { command, quiet }: &Line) -> Answer {
    let console = Console::new(*quiet, matches!(command, Command::Check { .. }));
    match command {
        Command::Run { experiment, run_dir, resume, quick, profile, overrides, cluster } => {
            let run = |supervisor: &mut Supervisor| {
                let mut source = overrides.apply(Source::open(experiment)?)?;
                for (key, value) in QUICK.into_iter().filter(|_| *quick) {
                    source.set_value(key, value.into(), "--quick".into())?;
                }
                supervisor.set_profile(*profile);
                supervisor.run(&source, run_dir.as_deref(), *resume)
            };
            supervised(console, cluster.rendezvous("train", None), run).result.into()
        }
        Command::Resume { run_dir, overrides, cluster } if Sweeper::holds_sweep(run_dir) => {
            sweep::resume(run_dir, overrides, cluster.nodes(), *quiet)
        }
        Command::Resume { run_dir, overrides, cluster } => {
            let resume = |supervisor: &mut Supervisor| {
                let source = overrides.apply(supervisor.open_run(run_dir)?)?;
                supervisor.run(&source, Some(run_dir), true)
            };
            supervised(console, cluster.rendezvous("train", Some(run_dir)), resume).result.into()
        }
        Command::Evaluate { subject, split, checkpoint, run_dir, overrides, cluster } => {
            let evaluate = |supervisor: &mut Supervisor| {
                let of_run = Some(subject.as_path()).filter(|subject| supervisor.is_run(subject));
                let source =
                    of_run.map_or_else(|| Source::open(subject), |run| supervisor.open_run(run))?;
                supervisor.evaluate(
                    &overrides.apply(source)?,
                    of_run,
                    split,
                    checkpoint.clone(),
                    run_dir.as_deref(),
                )
            };
            supervised(console, cluster.rendezvous("evaluate", Some(subject)), evaluate)
                .result
                .into()
        }
        Command::Check { experiment, overrides, cluster } => {
            checked(supervised(console, cluster.rendezvous("check", None), |supervisor| {
                supervisor.check(&overrides.apply(Source::open(experiment)?)?)
            }))
        }
        Command::Predict(arguments) => predict::execute(arguments, console),
        Command::Replay(arguments) => replay::execute(arguments, *quiet),
        Command::Export(arguments) => export::execute(arguments, *quiet),
        Command::List(arguments) => list::execute(arguments, *quiet),
        Command::Compare(arguments) => compare::execute(arguments, *quiet),
        Command::Sweep(arguments) => sweep::execute(arguments, *quiet),
        Command::Report(arguments) => report::execute(arguments, *quiet),
        Command::Schema(arguments) => schema::execute(arguments),
        Command::New(arguments) => new::execute(arguments, *quiet),
        Command::Setup(arguments) => setup::execute(arguments, *quiet),
        Command::Locate(arguments) => locate::execute(arguments, console),
        Command::Doctor => setup::doctor(*quiet),
        Command::Completions { shell } => Answer(help::completions(*shell), 0),
    }
}

fn checked(Outcome { result, plan, .. }: Outcome) -> Answer {
    let Some(plan) = &plan else { return result.into() };
    let plan = CheckedPlan {
        splits: &plan.splits,
        classes: &plan.run_context.data.classes,
        steps_per_epoch: plan.run_context.steps_per_epoch,
        total_steps: Some(plan.run_context.total_steps).filter(|steps| *steps < ENDLESS),
        losses: &plan.losses,
        parameters: &plan.parameters,
    };
    Answer::new(&Checked { result: &result, plan }, result.exit_code())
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
    /// `null` where only `max_time` ends the run.
    total_steps: Option<u64>,
    losses: &'a [String],
    parameters: &'a [ParameterPlan],
}
