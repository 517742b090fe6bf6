//! How the loop tells its supervisor what it is doing, and hears that it should stop.

use orchestrator_abi::level;
use orchestrator_protocol::message::FromChild;
use orchestrator_protocol::status::Slot;

pub trait Reporter: Send + Sync {
    fn rank(&self) -> u32;

    /// This rank's shared status, for what changes with every step.
    fn status(&self) -> Slot<'_>;

    fn send(&self, message: FromChild);

    /// Writes a line to this rank's own log.
    fn log(&self, line: &str);

    /// How many records `metrics.jsonl` is known to hold.
    fn records_written(&self) -> u64;

    /// Whether a signal has reached this rank.
    fn is_interrupted(&self) -> bool;

    fn warn(&self, text: String) {
        self.log(&format!("warn  {text}"));
        self.send(FromChild::Log { level: level::WARN, text });
    }

    /// For what every rank finds alike, which is said once.
    fn warn_for_all(&self, text: String) {
        if self.rank() == 0 {
            self.warn(text);
        }
    }
}
