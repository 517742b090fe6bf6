//! The decisions that go by the time. Rank 0's count: clocks differ, and decisions must not.

use std::time::{Duration, Instant};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::units::{Keep, Period};
use orchestrator_protocol::message::Job;
use orchestrator_store::progress::Progress;
use orchestrator_store::result::StopReason;
use serde::{Deserialize, Serialize};

/// `checkpoint.every = "auto"` saves at intervals between these two.
const SHORTEST_UNSAVED: Duration = Duration::from_secs(60);
const LONGEST_UNSAVED: Duration = Duration::from_secs(15 * 60);
/// Holds the cost of those saves to 1% of the run.
const PAUSES_PER_INTERVAL: u32 = 100;

pub struct Clock {
    started: Instant,
    last_save: Instant,
    /// How long the last save held the loop up.
    pause: Duration,
    /// What earlier attempts have left of `max_time`.
    time_left: Option<Duration>,
    save_every: Period,
    keep: Keep,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Due {
    stop: bool,
    save: bool,
}

impl Clock {
    pub fn start(experiment: &Experiment, job: &Job) -> Self {
        let time_left = match (job, experiment.training.max_time) {
            (Job::Train { spent, .. }, Some(most)) => Some(most.0.saturating_sub(*spent)),
            _ => None,
        };
        Self {
            started: Instant::now(),
            last_save: Instant::now(),
            pause: Duration::ZERO,
            time_left,
            save_every: experiment.checkpoint.every,
            keep: experiment.checkpoint.keep,
        }
    }

    pub fn has_saved(&mut self, pause: Duration) {
        (self.last_save, self.pause) = (Instant::now(), pause);
    }

    pub fn due(&self) -> Due {
        let interval = interval(self.save_every, self.keep, self.pause);
        Due {
            stop: self.time_left.is_some_and(|left| self.started.elapsed() >= left),
            save: interval.is_some_and(|most| self.last_save.elapsed() >= most),
        }
    }
}

impl Due {
    pub fn apply(self, progress: &mut Progress) {
        progress.stop = progress.stop.or(self.stop.then_some(StopReason::MaxTime));
        progress.save_due |= self.save;
    }
}

fn interval(every: Period, keep: Keep, pause: Duration) -> Option<Duration> {
    match (every, keep) {
        (Period::Time(period), _) => Some(period),
        // A checkpoint a minute, all kept, would fill the disk.
        (Period::Auto, Keep(None)) => Some(LONGEST_UNSAVED),
        (Period::Auto, _) => {
            Some((pause * PAUSES_PER_INTERVAL).clamp(SHORTEST_UNSAVED, LONGEST_UNSAVED))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_saves_each_minute_while_that_is_cheap_and_old_ones_are_pruned() {
        let seconds = |keep: u32, pause_ms| {
            let (keep, pause) = (Keep(keep.try_into().ok()), Duration::from_millis(pause_ms));
            interval(Period::Auto, keep, pause).unwrap().as_secs()
        };
        assert_eq!([0, 600, 2000, 60_000].map(|pause| seconds(2, pause)), [60, 60, 200, 900]);
        assert_eq!(seconds(0, 1), 900);
    }
}
