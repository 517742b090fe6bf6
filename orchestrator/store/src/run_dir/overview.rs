//! How a run stands, read without getting in its way.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use orchestrator_config::experiment::Source;
use serde::Serialize;

use super::{RunDir, SUPERVISOR_LOCK, WORKERS_LOCK};
use crate::files::{is_locked, naming};
use crate::metrics_log::Record;
use crate::number::Metrics;
use crate::result::{ObjectiveResult, RunResult, Status};

/// Without a result, its steps and metrics are those of the newest checkpoint, as for a failed run.
#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    pub run_dir: PathBuf,
    /// `None` if the experiment can't be read.
    pub name: Option<String>,
    pub status: State,
    /// While it runs, the last that was logged.
    pub steps: u64,
    pub objective: Option<ObjectiveResult>,
    /// By split.
    pub metrics: BTreeMap<String, Metrics>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    /// It has neither a result nor a process.
    Lost,
    #[serde(untagged)]
    Ended(Status),
}

impl State {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

impl Overview {
    /// Such as `valid.loss`; `None` unless it is a finite number.
    pub fn metric(&self, dotted: &str) -> Option<f64> {
        let of_split = |(split, metrics): (&String, &Metrics)| {
            metrics.get(dotted.strip_prefix(split)?.strip_prefix('.')?)?.number()
        };
        self.metrics.iter().find_map(of_split).filter(|value| value.is_finite())
    }
}

impl RunDir {
    /// `warn` hears of each file that can't be read; the rest is still given.
    pub fn overview(&self, warn: &mut dyn FnMut(String)) -> Overview {
        let source = Source::open(&self.experiment()).map_err(|refusal| warn(refusal.message));
        let name = source.ok().and_then(|it| Some(it.table().get("name")?.as_str()?.to_owned()));
        // The lock comes first, since a result is written before the lock is let go. A resumed run
        // has its old result until its workers are ready.
        let is_supervised = is_locked(&self.0.join(SUPERVISOR_LOCK));
        let result = if is_supervised { Ok(None) } else { self.read_result() };
        let run_dir = self.0.clone();
        if let Ok(Some(result)) = result.map_err(|error| warn(error.to_string())) {
            let RunResult { status, steps, objective, metrics, .. } = result;
            let status = State::Ended(status);
            return Overview { run_dir, name, status, steps, objective, metrics };
        }
        let is_running = is_supervised || is_locked(&self.0.join(WORKERS_LOCK));
        let progress = self.checkpoints().newest_manifest().map(|manifest| manifest.progress);
        let progress = progress.unwrap_or_default();
        let logged = is_running.then(|| self.last_logged_step()).flatten();
        let scores = progress.scores.iter();
        Overview {
            run_dir,
            name,
            status: if is_running { State::Running } else { State::Lost },
            steps: progress.position.step.max(logged.unwrap_or(0)),
            objective: None,
            metrics: scores.map(|(phase, metrics)| (phase.to_string(), metrics.clone())).collect(),
        }
    }

    fn read_result(&self) -> io::Result<Option<RunResult>> {
        let damaged = |error| io::Error::other(format!("the file is damaged: {error}"));
        match fs::read(self.result()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.and_then(|json| serde_json::from_slice(&json).map(Some).map_err(damaged)),
        }
        .map_err(naming(&self.result()))
    }

    fn last_logged_step(&self) -> Option<u64> {
        const TAIL_BYTES: u64 = 16 << 10;
        let (mut file, mut tail) = (File::open(self.metrics()).ok()?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        file.read_to_end(&mut tail).ok()?;
        let mut lines = tail.rsplit(|byte| *byte == b'\n');
        lines.find_map(|line| serde_json::from_slice::<Record>(line).ok()).map(|record| record.step)
    }
}
