//! The `orchestrator` command. Whatever happens, it prints one JSON object on standard output.

mod arguments;
mod cluster;
mod commands;
mod console;
mod help;
mod new;
mod predict;
mod report;
mod schema;
mod setup;
mod sweep;

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use arguments::{AnyCommand, Arguments, Line};
use clap::FromArgMatches;
use orchestrator_core::result::{RunResult, Status};
use orchestrator_vocabulary::{Failure, FailureKind};
use serde::Serialize;

/// What a command prints, and its exit code.
pub struct Answer(String, u8);

impl Answer {
    pub fn new(json: &impl Serialize, exit_code: u8) -> Self {
        Self(serde_json::to_string_pretty(json).unwrap_or_default(), exit_code)
    }
}

impl From<RunResult> for Answer {
    fn from(result: RunResult) -> Self {
        Self::new(&result, result.exit_code())
    }
}

/// `None` where the output is not JSON.
fn execute(Line { command, quiet }: Line) -> Option<Answer> {
    Some(match command {
        AnyCommand::OnExperiment(command) => {
            commands::execute(&Arguments { command: *command, quiet })
        }
        AnyCommand::New(arguments) => new::execute(&arguments, quiet),
        AnyCommand::Setup(arguments) => setup::execute(&arguments, quiet),
        AnyCommand::Doctor => setup::doctor(quiet),
        AnyCommand::Completions { shell } => {
            help::print_completions(shell);
            return None;
        }
    })
}

fn main() -> ExitCode {
    let line = help::command().try_get_matches().and_then(|found| Line::from_arg_matches(&found));
    let answer = match line {
        Ok(line) => panic::catch_unwind(AssertUnwindSafe(|| execute(line))).unwrap_or_else(|_| {
            let mut result = RunResult::new(Status::Failed);
            let message = "the supervisor panicked; standard error says where";
            result.failure = Some(Failure::new(FailureKind::Panic, message));
            Some(result.into())
        }),
        Err(error) => {
            let (_, text) = (error.print(), error.to_string());
            let message = text.trim_start_matches("error: ").trim_end();
            error.use_stderr().then(|| RunResult::invalid(FailureKind::Error, message).into())
        }
    };
    let Some(Answer(json, exit_code)) = answer else { return ExitCode::SUCCESS };
    // A reader that has gone away is no reason to report another ending than the run's.
    let _ = writeln!(io::stdout(), "{json}");
    ExitCode::from(exit_code)
}
