//! The `orchestrator` command. Whatever happens, it prints one JSON object on standard output.

mod arguments;
mod cluster;
mod commands;
mod compare;
mod console;
mod export;
mod help;
mod list;
mod locate;
mod new;
mod overrides;
mod predict;
mod replay;
mod report;
mod schema;
mod setup;
mod supervised;
mod sweep;

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use arguments::Line;
use clap::FromArgMatches;
use commands::execute;
use orchestrator_store::result::{RunResult, Status};
use orchestrator_vocabulary::{Failure, FailureKind, abridged};
use serde::Serialize;

/// What a command prints, and its exit code.
pub struct Answer(String, u8);

impl Answer {
    pub fn new(json: &impl Serialize, exit_code: u8) -> Self {
        Self(orchestrator_store::json::to_indented(json).unwrap_or_default() + "\n", exit_code)
    }
}

impl From<RunResult> for Answer {
    fn from(result: RunResult) -> Self {
        Self::new(&result, result.exit_code())
    }
}

fn main() -> ExitCode {
    orchestrator_os::survive_file_size_limit();
    // Without it, Ctrl-Z still suspends this process.
    let _ = orchestrator_os::suspend_with_children();
    let line = help::command().try_get_matches().and_then(|found| Line::from_arg_matches(&found));
    let Answer(text, exit_code) = match line {
        Ok(line) => panic::catch_unwind(AssertUnwindSafe(|| execute(&line))).unwrap_or_else(|_| {
            let mut result = RunResult::new(Status::Failed);
            let message = "the supervisor panicked; standard error says where";
            result.failure = Some(Failure::new(FailureKind::Panic, message));
            result.into()
        }),
        Err(help) if !help.use_stderr() => return end(help.print(), 0),
        Err(error) => {
            let text = abridged(&error.to_string());
            console::say_unless(false, text.trim_end());
            RunResult::invalid(FailureKind::Error, text.trim_start_matches("error: ").trim_end())
                .into()
        }
    };
    end(io::stdout().write_all(text.as_bytes()), exit_code)
}

fn end(printed: io::Result<()>, exit_code: u8) -> ExitCode {
    match printed.and_then(|()| io::stdout().flush()) {
        // A reader that has gone away wanted no more.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            console::say_unless(
                false,
                &format!("error: can't write the result to standard output: {error}"),
            );
            ExitCode::from(exit_code.max(1))
        }
        _ => ExitCode::from(exit_code),
    }
}
