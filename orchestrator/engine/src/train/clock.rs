//! The decisions that go by the time. Rank 0's count: clocks differ, and decisions must not.

use std::time::{Duration, Instant};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::units::Period;
use orchestrator_protocol::message::Job;
use orchestrator_store::progress::Progress;
use orchestrator_store::result::StopReason;
use serde::{Deserialize, Serialize};

/// `checkpoint.every = "auto"` saves at least this often.
const LONGEST_UNSAVED: Duration = Duration::from_secs(15 * 60);

pub struct Clock {
    started: Instant,
    pub last_save: Instant,
    /// What earlier attempts have left of `max_time`.
    time_left: Option<Duration>,
    save_every: Option<Duration>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Due {
    stop: bool,
    save: bool,
}

impl Clock {
    pub fn start(experiment: &Experiment, job: &Job) -> Self {
        let spent = if let Job::Train { spent, .. } = job { *spent } else { Duration::ZERO };
        Self {
            started: Instant::now(),
            last_save: Instant::now(),
            time_left: experiment.training.max_time.map(|most| most.0.saturating_sub(spent)),
            save_every: match experiment.checkpoint.every {
                Period::Auto => Some(LONGEST_UNSAVED),
                Period::Time(period) => Some(period),
                _ => None,
            },
        }
    }

    pub fn due(&self) -> Due {
        Due {
            stop: self.time_left.is_some_and(|left| self.started.elapsed() >= left),
            save: self.save_every.is_some_and(|most| self.last_save.elapsed() >= most),
        }
    }
}

impl Due {
    pub fn apply(self, progress: &mut Progress) {
        progress.stop = progress.stop.or(self.stop.then_some(StopReason::MaxTime));
        progress.save_due |= self.save;
    }
}
