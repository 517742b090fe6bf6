//! Running cargo or the set-up script, which can take minutes, and ending it on a signal.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use orchestrator_vocabulary::Failure;

use crate::error::StartError;

const LOOK_FOR_SIGNALS_EVERY: Duration = Duration::from_millis(50);

/// Whoever waits for an installation.
pub trait Host {
    fn note(&mut self, text: String);
    fn warn(&mut self, text: String);
    /// Takes a signal that has come, as the failure that it causes.
    fn interrupt(&mut self) -> Option<Failure>;
}

/// Whether it succeeded, if it could be started. `on_line` gets its standard output.
pub fn run_tool(
    host: &mut dyn Host,
    command: &mut Command,
    mut on_line: impl FnMut(&mut dyn Host, String),
) -> Result<io::Result<bool>, StartError> {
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
    let interrupt = loop {
        if let Some(interrupt) = host.interrupt() {
            orchestrator_os::kill_group(child.id());
            break Some(interrupt);
        }
        match lines.recv_timeout(LOOK_FOR_SIGNALS_EVERY) {
            Ok(line) => on_line(host, String::from_utf8_lossy(&line).into()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break None,
        }
    };
    let succeeded = child.wait().map(|status| status.success());
    interrupt.map_or(Ok(succeeded), |interrupt| Err(interrupt.into()))
}

/// As `run_tool`, with its standard error kept as the cause of a failure.
pub fn run_quiet_tool(
    host: &mut dyn Host,
    command: &mut Command,
    on_line: impl FnMut(&mut dyn Host, String),
) -> Result<Result<(), String>, StartError> {
    let log = tempfile::tempfile().and_then(|log| Ok((log.try_clone()?, log)));
    let (mut log, for_tool) = match log {
        Ok(both) => both,
        Err(error) => return Ok(Err(format!("can't make a temporary file: {error}"))),
    };
    let ended = run_tool(host, command.stderr(for_tool), on_line)?;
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
pub fn output_of(
    host: &mut dyn Host,
    command: &mut Command,
) -> Result<Result<String, String>, StartError> {
    let mut lines = Vec::new();
    let ended = run_quiet_tool(host, command, |_, line| lines.push(line))?;
    Ok(ended.map(|()| lines.join("\n")))
}
