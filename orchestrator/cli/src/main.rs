//! The `orchestrator` command. Whatever happens, it prints one JSON object on standard output.

mod arguments;
mod commands;
mod console;
mod predict;
mod report;
mod schema;
mod sweep;

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use arguments::Arguments;
use clap::Parser;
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

fn main() -> ExitCode {
    let Answer(json, exit_code) = match Arguments::try_parse() {
        Ok(arguments) => panic::catch_unwind(AssertUnwindSafe(|| commands::execute(&arguments)))
            .unwrap_or_else(|_| {
                let failure = Failure::new(
                    FailureKind::Panic,
                    "the supervisor panicked; standard error says where",
                );
                RunResult { failure: Some(failure), ..RunResult::new(Status::Failed) }.into()
            }),
        Err(error) => {
            let _ = error.print();
            if !error.use_stderr() {
                return ExitCode::SUCCESS;
            }
            RunResult::invalid(
                FailureKind::Error,
                error.to_string().trim_start_matches("error: ").trim_end(),
            )
            .into()
        }
    };
    // A reader that has gone away is no reason to report another ending than the run's.
    let _ = writeln!(io::stdout(), "{json}");
    ExitCode::from(exit_code)
}
