//! `run --profile`: which steps are traced, and where the trace goes.

mod summary;

use std::error::Error;
use std::fs;
use std::ops::Range;

use orchestrator_abi::level;
use orchestrator_protocol::message::FromChild;
use orchestrator_protocol::status::Activity;
use orchestrator_store::progress::Task;

use super::Trainer;

/// The first steps fill caches and choose kernels, and so are unlike the rest.
const WARM_UP_STEPS: u64 = 3;
const TRACED_STEPS: u64 = 5;

/// It counts completed steps.
#[derive(Default)]
pub enum Profile {
    #[default]
    Off,
    DueAt(u64),
    Since(u64),
}

impl Profile {
    /// A short run gives up its warm-up first.
    pub fn of(steps: Range<u64>) -> Self {
        let latest = steps.end.saturating_sub(TRACED_STEPS);
        Self::DueAt(latest.clamp(steps.start, steps.start + WARM_UP_STEPS))
    }
}

impl Trainer<'_> {
    /// Call it before each task, and with `None` once training is over. A trace that fails costs
    /// the run only a warning.
    pub(super) fn profile_before(&mut self, task: Option<&Task>) {
        let step = self.state.progress.position.step;
        let done = match (&self.profile, task) {
            (Profile::DueAt(due), Some(Task::Step)) if step >= *due => {
                let started = self.loading(|| orchestrator_profiler::start(self.has_gpu()));
                self.profile = if started.is_ok() { Profile::Since(step) } else { Profile::Off };
                started.map_err(Into::into)
            }
            (Profile::DueAt(_), None) => Err("training ended before any step was traced".into()),
            // A whole validation would drown the steps.
            (&Profile::Since(first), _)
                if step >= first + TRACED_STEPS || matches!(task, None | Some(Task::Validate)) =>
            {
                self.profile = Profile::Off;
                self.loading(|| self.write_trace(first + 1, step))
            }
            _ => return,
        };
        done.unwrap_or_else(|error| self.reporter.warn(format!("--profile: {error}")));
    }

    fn has_gpu(&self) -> bool {
        self.plugins.device.is_cuda()
    }

    /// Its time is no stall.
    fn loading<R>(&self, work: impl FnOnce() -> R) -> R {
        self.reporter.status().during(Activity::Loading, work)
    }

    fn write_trace(&self, first: u64, last: u64) -> Result<(), Box<dyn Error>> {
        let folder = self.state.folder.now().path().join("profile");
        let (path, made) =
            (folder.join(format!("rank-{}.json", self.sync.rank())), fs::create_dir_all(&folder));
        orchestrator_profiler::stop(&path)?;
        // The profiler says nothing when it can't write.
        let trace = made.and_then(|()| fs::read(&path));
        let trace = trace.map_err(|error| format!("can't write {}: {error}", path.display()))?;
        if self.sync.rank() == 0 {
            let summary = summary::of(&String::from_utf8_lossy(&trace), last + 1 - first)?;
            let text = format!("profile of steps {first} to {last}: {}\n{summary}", path.display());
            self.reporter.send(FromChild::Log { level: level::INFO, text });
        }
        Ok(())
    }
}
