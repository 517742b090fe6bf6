//! How far the run has come: a bar on a terminal, an occasional line anywhere else.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use orchestrator_supervisor::{Position, Start};
use orchestrator_vocabulary::Phase;

use super::text;

/// The speed shown is that of this last stretch.
const WINDOW: Duration = Duration::from_secs(5);
const BAR_LENGTH: u64 = 1000;

pub struct Progress {
    /// `None` unless standard error is a terminal.
    pub bar: Option<ProgressBar>,
    /// The latest validation's, ready to show.
    pub validated: String,
    /// `None` where only `max_time` ends the run, or it doesn't train.
    total_steps: Option<u64>,
    max_time: Option<Duration>,
    /// Where this command took the run up: a resumed one didn't spend its time on earlier steps.
    first: Option<(Instant, u64)>,
    recent: VecDeque<(Instant, Position)>,
}

impl Progress {
    pub fn new(Start { experiment, plan, .. }: &Start) -> Self {
        let (training, steps) = (&experiment.training, plan.run_context.total_steps);
        let style = ProgressStyle::with_template("{bar:16} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: Some(ProgressBar::new(BAR_LENGTH).with_style(style))
                .filter(|bar| !bar.is_hidden()),
            validated: String::new(),
            total_steps: training
                .epochs
                .or(training.max_steps)
                .and(Some(steps))
                .filter(|steps| *steps > 0),
            max_time: training.max_time.map(|span| span.0),
            first: None,
            recent: VecDeque::new(),
        }
    }

    /// Moves the bar, and gives the same as a line.
    pub fn advance(&mut self, position: Position, now: Instant) -> String {
        let (start, first_step) = *self.first.get_or_insert((now, position.step));
        while self.recent.front().is_some_and(|(then, _)| now - *then > WINDOW) {
            self.recent.pop_front();
        }
        self.recent.push_back((now, position));

        let spent = now - start;
        let by_steps = self.total_steps.filter(|_| position.step > first_step).and_then(|total| {
            let seconds_per_step = spent.as_secs_f64() / (position.step - first_step) as f64;
            Duration::try_from_secs_f64(
                seconds_per_step * total.saturating_sub(position.step) as f64,
            )
            .ok()
        });
        let left =
            by_steps.into_iter().chain(self.max_time.map(|most| most.saturating_sub(spent))).min();
        let parts = [
            position.phase.map(|phase| {
                format!("{phase} {}/{}", position.samples_done, position.samples_in_phase)
            }),
            Some(format!("epoch {}", position.epoch)),
            Some(format!(
                "step {}{}",
                position.step,
                self.total_steps.map(|total| format!("/{total}")).unwrap_or_default()
            )),
            self.speed().map(|speed| format!("{speed:.0} samples/s")),
            left.filter(|_| position.phase != Some(Phase::Test))
                .map(|left| format!("{} left", text::clock(left))),
            (position.loss != 0.0).then(|| format!("loss {}", text::number(position.loss))),
            Some(self.validated.clone()).filter(|metrics| !metrics.is_empty()),
        ];
        let line = parts.iter().flatten().join(" · ");

        if let Some(bar) = &self.bar {
            let done = match (self.total_steps, self.max_time) {
                (Some(total), _) => position.step as f64 / total as f64,
                (None, Some(most)) => spent.div_duration_f64(most),
                (None, None) => {
                    position.samples_done as f64 / position.samples_in_phase.max(1) as f64
                }
            };
            bar.set_position((done * BAR_LENGTH as f64) as u64);
            bar.set_message(text::without_controls(&line));
        }
        line
    }

    fn speed(&self) -> Option<f64> {
        let ((then, before), (now, latest)) = self.recent.front().zip(self.recent.back())?;
        let samples = latest.samples_seen - before.samples_seen;
        (samples > 0).then(|| samples as f64 / (*now - *then).as_secs_f64())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
