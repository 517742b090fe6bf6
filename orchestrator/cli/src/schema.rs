//! `orchestrator schema`

use orchestrator_config::experiment;
use orchestrator_store::result::RunResult;
use orchestrator_sweep::SweepResult;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::Answer;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "OF")]
    subject: Subject,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    /// The experiment file
    Experiment,
    /// What a run or a sweep prints
    Result,
}

pub fn execute(arguments: &Arguments) -> Answer {
    let schema = match arguments.subject {
        Subject::Experiment => experiment::json_schema(),
        Subject::Result => result(),
    };
    Answer::new(&schema, 0)
}

/// Keys that it doesn't list are allowed, since later versions may add some.
fn result() -> Value {
    let mut generator = SchemaSettings::draft07().for_serialize().into_generator();
    let kinds = [generator.subschema_for::<RunResult>(), generator.subschema_for::<SweepResult>()];
    json!({
        "$schema": generator.settings().meta_schema.clone(),
        "title": "The result of an orchestrator run or sweep",
        "anyOf": kinds,
        "definitions": generator.take_definitions(true),
    })
}
