//! Text for people, on standard error.

mod failure;
mod progress;
mod table;
mod text;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use miette::{GraphicalReportHandler, GraphicalTheme};
use orchestrator_config::experiment::Refusal;
use orchestrator_store::metrics_log::{Record, Scope};
use orchestrator_store::result::Status;
use orchestrator_supervisor::{Outcome, Start, Update};
use orchestrator_vocabulary::{Phase, abridged};
use progress::Progress;
pub use table::{short_path, table};
pub use text::number;

/// A log that has had no line for this long gets one of progress.
const PLAIN_PROGRESS: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verbosity {
    Errors,
    Warnings,
    Progress,
    /// Also the steps' lines of `metrics.jsonl`.
    Steps,
}

pub struct Console {
    verbosity: Verbosity,
    is_check: bool,
    progress: Option<Progress>,
    /// An epoch's training, held back to share a line with its validation.
    training: Option<Record>,
    last_line: Instant,
}

impl Console {
    pub fn new(quiet: bool, is_check: bool) -> Self {
        let asked = match orchestrator_protocol::log::wanted_level() {
            0..=1 => Verbosity::Errors,
            2 => Verbosity::Warnings,
            3 => Verbosity::Progress,
            _ => Verbosity::Steps,
        };
        let verbosity = if quiet { asked.min(Verbosity::Warnings) } else { asked };
        Self { verbosity, is_check, progress: None, training: None, last_line: Instant::now() }
    }

    pub fn show(&mut self, update: Update) {
        match update {
            Update::Failed(report) => {
                self.progress = None;
                self.say(&failure::describe(report));
            }
            Update::Warning(text) if self.verbosity >= Verbosity::Warnings => {
                self.say(&format!("warning: {text}"))
            }
            _ if self.verbosity < Verbosity::Progress => {}
            Update::Note(text) => self.say(&text),
            Update::Started(start) => self.start(&start),
            Update::Record(record) => self.record(record),
            Update::Progress(position) => {
                let Some(progress) = &mut self.progress else { return };
                let line = progress.advance(position, Instant::now());
                if progress.bar.is_none() && self.last_line.elapsed() >= PLAIN_PROGRESS {
                    self.say(&line);
                } else if self.training.as_ref().is_some_and(|held| position.step > held.step) {
                    self.say("");
                }
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, outcome: &Outcome) {
        self.progress = None;
        if let Some(refusal) = &outcome.refusal {
            refuse(refusal);
        } else if outcome.result.status == Status::Completed
            && self.verbosity >= Verbosity::Progress
            && !self.is_check
        {
            self.say(&text::summary(&outcome.result));
        }
    }

    fn start(&mut self, start: &Start) {
        if self.is_check {
            return self.say(&format!("{}\n{}", text::plan(start), text::parameters(start.plan)));
        }
        self.say(&text::plan(start));
        start
            .run_dir
            .into_iter()
            .for_each(|folder| self.say(&format!("writing to {}", folder.display())));
        self.progress = Some(Progress::new(start));
    }

    fn record(&mut self, record: &Record) {
        match (record.scope, record.phase) {
            (Scope::Step, _) if self.verbosity == Verbosity::Steps => {
                self.say(&text::records(&[record]))
            }
            (Scope::Epoch, Phase::Train) => {
                self.say("");
                self.training = Some(record.clone());
            }
            (Scope::Epoch, Phase::Valid) => {
                let training = self.training.take_if(|held| held.step == record.step);
                self.say(&text::records(&Vec::from_iter(training.iter().chain([record]))));
                self.progress.iter_mut().for_each(|progress| {
                    progress.validated = format!("valid {}", text::metrics(&record.metrics))
                });
            }
            _ => {}
        }
    }

    /// Says what was held back, and then `text` unless it is empty. Errors are ignored: a closed
    /// terminal must not end the run.
    fn say(&mut self, text: &str) {
        let held = self.training.take().map(|record| text::records(&[&record]));
        let lines = held.as_deref().into_iter().chain([text]).filter(|line| !line.is_empty());
        let lines: String =
            lines.map(|line| text::without_controls(&abridged(line)) + "\n").collect();
        if lines.is_empty() {
            return;
        }
        let write = || drop(io::stderr().write_all(lines.as_bytes()));
        match self.progress.as_ref().and_then(|progress| progress.bar.as_ref()) {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
        self.last_line = Instant::now();
    }
}

pub fn say_unless(quiet: bool, text: &str) {
    if !quiet {
        let _ = writeln!(io::stderr(), "{text}");
    }
}

/// Shows why a command was refused, with the line at fault.
pub fn refuse(refusal: &Refusal) {
    let is_coloured = io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let theme =
        if is_coloured { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    let mut rendered = String::new();
    let _ = GraphicalReportHandler::new_themed(theme)
        .with_wrap_lines(false)
        .with_links(false)
        .render_report(&mut rendered, refusal);
    for line in refusal.log_tail.lines().chain(failure::own_frames(&refusal.backtrace)) {
        rendered += &format!("    | {}\n", text::without_controls(line));
    }
    let _ = io::stderr().write_all(
        if is_coloured { rendered } else { text::without_controls(&rendered) }.as_bytes(),
    );
}
