//! The stages of an attempt, and how long each may go without progress.

use std::time::Duration;

use orchestrator_protocol::status::Activity;

use super::interface::{Reading, Settings, Who};

/// A short `stall_timeout` is meant for batches, not for loading libtorch or a large file.
const LOADING: Duration = Duration::from_secs(600);
/// An echo that no death follows within this is the cause itself: the ranks can't join.
const ECHO_AHEAD: Duration = Duration::from_secs(2);
/// A background handler that takes longer to construct joins the run under way.
const OBSERVER_START: Duration = Duration::from_secs(3);

/// An attempt goes through these in order, and may skip any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Workers are loading.
    #[default]
    Starting,
    /// A rank couldn't join the others, probably since one has died.
    AwaitingCause,
    /// Background handlers are being constructed.
    Observing,
    Opening,
    Running,
    /// The ranks are finishing the step in progress.
    Interrupting,
    /// The ranks are saying what they can save.
    Halting,
    Saving(Who),
    Collecting,
    /// Handlers are winding up, and the processes exit.
    Leaving,
}

#[derive(Default)]
pub struct Watchdog {
    waited: Duration,
    /// A new activity is progress too: the time spent loading must not count against the next.
    seen: Vec<(u64, Activity)>,
}

impl Watchdog {
    pub fn reset(&mut self) {
        self.waited = Duration::ZERO;
    }

    /// How long `stage` has now gone without progress.
    pub fn tick(&mut self, passed: Duration, stage: Stage, readings: &[Reading]) -> Duration {
        let now = Vec::from_iter(readings.iter().map(|each| (each.heartbeats, each.activity)));
        let mut advanced = (0..now.len()).filter(|rank| self.seen.get(*rank) != now.get(*rank));
        // A plugin that calls `progress()` can hold off a stall, but not a stop.
        let has_advanced = match stage {
            Stage::Starting | Stage::Running => advanced.next().is_some(),
            Stage::Halting | Stage::Saving(_) => {
                advanced.any(|rank| now[rank].1 == Activity::Saving)
            }
            _ => false,
        };
        self.seen = now;
        self.waited = if has_advanced { Duration::ZERO } else { self.waited + passed };
        self.waited
    }
}

/// `any_is` says whether some living rank has that activity.
pub fn limit(stage: Stage, settings: &Settings, any_is: impl Fn(Activity) -> bool) -> Duration {
    let (patience, stall_timeout) = (settings.patience, settings.stall_timeout);
    match stage {
        Stage::Starting | Stage::Running if any_is(Activity::Loading) => stall_timeout.max(LOADING),
        Stage::Starting | Stage::Running => stall_timeout,
        Stage::AwaitingCause => ECHO_AHEAD,
        Stage::Observing => OBSERVER_START,
        // The last sync of a large save shows no progress.
        Stage::Halting if any_is(Activity::Saving) => patience * 3,
        Stage::Interrupting | Stage::Halting => patience,
        Stage::Saving(_) => (patience * 3).max(Duration::from_secs(10)),
        Stage::Opening | Stage::Collecting => Duration::MAX,
        Stage::Leaving => patience + Duration::from_secs(1),
    }
}
