//! `replay`: one past step, done again.

use std::path::PathBuf;

use orchestrator_protocol::replay::Replayed;
use orchestrator_store::number::to_four_digits;
use orchestrator_store::result::RunResult;
use orchestrator_supervisor::Update;
use serde::Serialize;

use crate::Answer;
use crate::console::Console;
use crate::overrides::Overrides;
use crate::supervised::supervised;

/// How many samples and parameters the console names.
const SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
    /// Which step, from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    step: u64,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    result: &'a RunResult,
    #[serde(flatten)]
    replayed: Option<Replayed>,
}

pub fn execute(Arguments { run_dir, step, overrides }: &Arguments, quiet: bool) -> Answer {
    let (console, mut replayed) = (|| Console::new(quiet, false), None);
    let outcome = supervised(console(), crate::cluster::alone(), |supervisor| {
        let (outcome, found) = supervisor.replay(run_dir, *step, |it| overrides.apply(it))?;
        replayed = found;
        Ok(outcome)
    });
    replayed.iter().for_each(|replayed| console().show(Update::Note(describe(replayed))));
    Answer::new(&Printed { result: &outcome.result, replayed }, outcome.result.exit_code())
}

fn describe(Replayed { step, loss, samples, grad_norms, matches_log }: &Replayed) -> String {
    let show = |number: Option<f64>| {
        number.map_or("not finite".to_owned(), |number| to_four_digits(number).to_string())
    };
    let log = match matches_log {
        Some(true) => "as in the log",
        Some(false) => "unlike the log",
        None => "not logged",
    };
    let samples = samples.iter().take(SHOWN).map(|it| format!("{} ({})", it.id, show(it.loss)));
    let mut norms = Vec::from_iter(grad_norms);
    norms.sort_by(|a, b| b.1.unwrap_or(f64::INFINITY).total_cmp(&a.1.unwrap_or(f64::INFINITY)));
    let norms = norms.into_iter().take(SHOWN).map(|(name, it)| format!("{name} ({})", show(*it)));
    format!(
        "step {step}: loss {}, {log}\n  worst samples:     {}\n  largest gradients: {}",
        show(*loss),
        Vec::from_iter(samples).join(", "),
        Vec::from_iter(norms).join(", ")
    )
}
