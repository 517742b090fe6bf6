//! Text for people, on standard error: a progress bar on a terminal, plain lines anywhere else.

mod failure;
mod text;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use miette::{GraphicalReportHandler, GraphicalTheme};
use orchestrator_core::journal::Scope;
use orchestrator_core::result::Status;
use orchestrator_supervisor::{Outcome, Position, Start, Update};

/// How often a log file gets a line of progress.
const PLAIN_PROGRESS: Duration = Duration::from_secs(30);

pub struct Console {
    quiet: bool,
    is_check: bool,
    bar: Option<ProgressBar>,
    last_line: Instant,
}

impl Console {
    pub fn new(quiet: bool, is_check: bool) -> Self {
        Self { quiet, is_check, bar: None, last_line: Instant::now() }
    }

    pub fn show(&mut self, update: Update) {
        match update {
            Update::Warning(text) => self.say(&format!("warning: {text}")),
            Update::Failed(report) => {
                self.clear_bar();
                self.say(&failure::describe(report));
            }
            _ if self.quiet => {}
            Update::Note(text) => self.say(&text),
            Update::Started(start) => self.start(&start),
            Update::Progress(position) => self.progress(position),
            Update::Record(record) if record.scope == Scope::Epoch => {
                self.say(&text::record(record))
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, outcome: &Outcome) {
        self.clear_bar();
        if let Some(refusal) = &outcome.refusal {
            let is_coloured = io::stderr().is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            let theme = if is_coloured {
                GraphicalTheme::unicode()
            } else {
                GraphicalTheme::unicode_nocolor()
            };
            let mut rendered = String::new();
            let _ = GraphicalReportHandler::new_themed(theme)
                .with_wrap_lines(false)
                .with_links(false)
                .render_report(&mut rendered, refusal);
            let _ = io::stderr().write_all(rendered.as_bytes());
        } else if outcome.result.status == Status::Completed && !self.quiet && !self.is_check {
            self.say(&text::summary(&outcome.result));
        }
    }

    fn start(&mut self, start: &Start) {
        if self.is_check {
            return self.say(&format!("{}\n{}", text::plan(start), text::parameters(start.plan)));
        }
        self.say(&format!("{}\nwriting to {}", text::plan(start), start.run_dir.display()));
        let style = ProgressStyle::with_template("{wide_bar} {msg} · {eta} left")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(start.plan.surroundings.total_steps).with_style(style);
        self.bar = Some(bar).filter(|bar| !bar.is_hidden());
    }

    fn progress(&mut self, position: Position) {
        match &self.bar {
            Some(bar) => {
                bar.set_position(position.step);
                bar.set_message(text::position(position));
            }
            None if self.last_line.elapsed() >= PLAIN_PROGRESS => {
                self.say(&text::position(position))
            }
            None => {}
        }
    }

    fn clear_bar(&mut self) {
        self.bar.take().into_iter().for_each(|bar| bar.finish_and_clear());
    }

    /// Errors are ignored: a closed terminal must not end the run.
    fn say(&mut self, text: &str) {
        let line = text::without_controls(text) + "\n";
        let write = || drop(io::stderr().write_all(line.as_bytes()));
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
        self.last_line = Instant::now();
    }
}
