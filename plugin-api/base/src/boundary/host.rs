//! The host's services that outlive a call: its log, and its watch for stalls.

use std::io::{self, Write};
use std::sync::OnceLock;

use orchestrator_abi::{Growing, Host, Str, level};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

static HOST: OnceLock<Host> = OnceLock::new();

const LEVELS: [(Level, u32); 5] = [
    (Level::ERROR, level::ERROR),
    (Level::WARN, level::WARN),
    (Level::INFO, level::INFO),
    (Level::DEBUG, level::DEBUG),
    (Level::TRACE, level::TRACE),
];

/// Says that slow work is still advancing, so that it isn't taken for a stall. Any thread may.
pub fn progress() {
    if let Some(host) = HOST.get() {
        // SAFETY: the host allows this call from any thread, at any time.
        unsafe { (host.progress)() }
    }
}

pub(super) unsafe extern "C" fn attach(host: *const Host) {
    // SAFETY: the host passes a struct that lives as long as the process.
    let Some(host) = (unsafe { Host::read(host) }) else { return };
    if HOST.set(host).is_err() {
        return;
    }
    super::panics::keep_traces();
    let most = LEVELS.iter().rfind(|(_, code)| *code <= host.log_level).map(|(level, _)| *level);
    let subscriber = tracing_subscriber::fmt()
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_max_level(most)
        .with_writer(LogLine { host, level: level::INFO });
    let _ = tracing::subscriber::set_global_default(subscriber.finish());
}

/// The formatter hands over each event in one write.
#[derive(Clone, Copy)]
struct LogLine {
    host: Host,
    level: u32,
}

impl Write for LogLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        // SAFETY: the host allows this call from any thread, and copies the text.
        unsafe { (self.host.log)(self.host.context, self.level, Str::new(text.trim())) };
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl MakeWriter<'_> for LogLine {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata) -> Self {
        let found = LEVELS.iter().find(|(level, _)| level == event.level());
        Self { level: found.map_or(level::INFO, |(_, code)| *code), ..*self }
    }
}
