//! Running cargo or the set-up script, which can take minutes, and ending it on a signal.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use orchestrator_config::experiment::Refusal;
use orchestrator_store::result::{RunResult, Status};

use crate::Supervisor;
use crate::attempt::{Input, interrupt_failure};

const LOOK_FOR_SIGNALS_EVERY: Duration = Duration::from_millis(50);

/// Why there is no installation.
pub enum Setback {
    Refused(Box<Refusal>),
    Interrupted(i32),
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl Setback {
    pub fn result(&self) -> RunResult {
        match self {
            Self::Refused(refusal) => RunResult::invalid(refusal.kind, &refusal.message),
            Self::Interrupted(signal) => {
                let mut result = RunResult::new(Status::Interrupted);
                result.failure = Some(interrupt_failure(*signal));
                result
            }
        }
    }
}

/// The signal that ended a tool.
pub(crate) struct Interrupted(pub i32);

impl From<Interrupted> for Setback {
    fn from(Interrupted(signal): Interrupted) -> Self {
        Self::Interrupted(signal)
    }
}

impl Supervisor<'_> {
    /// Whether it succeeded, if it could be started. `on_line` gets its standard output.
    pub(crate) fn run_tool(
        &mut self,
        command: &mut Command,
        mut on_line: impl FnMut(&mut Self, String),
    ) -> Result<io::Result<bool>, Interrupted> {
        orchestrator_os::prepare_child(command, Vec::new());
        let mut child = match command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => return Ok(Err(error)),
        };
        let (output, (sender, lines)) = (child.stdout.take(), mpsc::channel());
        thread::spawn(move || {
            let lines = output.into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut for_later = Vec::new();
        let signal = loop {
            match self.inputs.try_recv() {
                Ok(Input::Signal(signal)) => break Some(signal),
                other => for_later.extend(other),
            }
            match lines.recv_timeout(LOOK_FOR_SIGNALS_EVERY) {
                Ok(line) => on_line(self, String::from_utf8_lossy(&line).into()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break None,
            }
        };
        for_later.extend(self.inputs.try_iter());
        for_later.into_iter().for_each(|input| drop(self.sender.send(input)));
        if signal.is_some() {
            orchestrator_os::kill_group(child.id());
        }
        let succeeded = child.wait().map(|status| status.success());
        signal.map_or(Ok(succeeded), |signal| Err(Interrupted(signal)))
    }

    /// As `run_tool`, with its standard error kept as the cause of a failure.
    pub(super) fn run_quiet_tool(
        &mut self,
        command: &mut Command,
        on_line: impl FnMut(&mut Self, String),
    ) -> Result<Result<(), String>, Interrupted> {
        let log = tempfile::tempfile().and_then(|log| Ok((log.try_clone()?, log)));
        let (mut log, for_tool) = match log {
            Ok(both) => both,
            Err(error) => return Ok(Err(format!("can't make a temporary file: {error}"))),
        };
        let ended = self.run_tool(command.stderr(for_tool), on_line)?;
        let mut said = Vec::new();
        let _ = log.rewind().and_then(|()| log.read_to_end(&mut said));
        let program = command.get_program().display();
        Ok(match (ended, String::from_utf8_lossy(&said).trim()) {
            (Ok(true), _) => Ok(()),
            (Ok(false), "") => Err(format!("{program} failed")),
            (Ok(false), said) => Err(said.into()),
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {
                Err(format!("{program} is not installed"))
            }
            (Err(error), _) => Err(format!("can't run {program}: {error}")),
        })
    }

    /// A quick tool's standard output.
    pub(super) fn output_of(
        &mut self,
        command: &mut Command,
    ) -> Result<Result<String, String>, Interrupted> {
        let mut lines = Vec::new();
        let ended = self.run_quiet_tool(command, |_, line| lines.push(line))?;
        Ok(ended.map(|()| lines.join("\n")))
    }
}
