//! The thread that keeps the entry up with the run's folder.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use orchestrator_plugin_base::{Context, Failure, Result, tracing};
use serde_json::Value;

use crate::artifacts::Artifacts;
use crate::entry::{Description, Entry};
use crate::identity::Identity;
use crate::limits::{METRICS_PER_BATCH, TEXTS_PER_BATCH, batches};
use crate::points::Points;
use crate::server::{Refusal, Server};

const BETWEEN_BATCHES: Duration = Duration::from_secs(1);
/// The pause doubles with each failure in a row, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// `None` for a run that completed.
type Ending = Option<Failure>;

pub struct Sender {
    server: Server,
    end: mpsc::Sender<Ending>,
    /// Disconnects when the thread is through.
    done: Receiver<()>,
}

impl Sender {
    pub fn start(server: Server, run: Description) -> Self {
        let ((end, has_ended), (alive, done)) = (mpsc::channel(), mpsc::channel());
        let own = server.clone();
        thread::spawn(move || {
            match Identity::lock(&run.run_dir.join(&run.id_file)) {
                Ok(identity) => {
                    Task { server: &own, run: &run, identity, open: None, is_refused: false }
                        .follow(&has_ended)
                }
                Err(error) => tracing::warn!("{error:#}; the run goes on without MLflow"),
            }
            drop::<mpsc::Sender<()>>(alive);
        });
        Self { server, end, done }
    }

    /// The time for which the server has already been silent counts towards `timeout`.
    pub fn finish(self, ending: Ending, timeout: Duration) {
        let deadline = self.server.silent_since().unwrap_or_else(Instant::now) + timeout;
        let _ = self.end.send(ending);
        let patience = deadline.saturating_duration_since(Instant::now());
        if self.done.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!(
                "MLflow at {} was too slow to get all of the run; `orchestrator resume` on the \
                 run's folder sends the rest, and a longer `timeout` gives it more time",
                self.server.name()
            );
        }
    }
}

struct Task<'a> {
    server: &'a Server,
    run: &'a Description,
    /// Held to the end, so that a resumed run waits for the last requests of a killed one.
    identity: Identity,
    /// Dropped at a failure, after which only the server can tell what it has.
    open: Option<(Entry<'a>, Points)>,
    is_refused: bool,
}

impl<'a> Task<'a> {
    fn follow(mut self, has_ended: &Receiver<Ending>) {
        let (mut ending, mut pause, mut has_warned) = (None, BETWEEN_BATCHES, false);
        loop {
            // Whatever was said before, a server that had come back and misses the end is news.
            has_warned &= ending.is_none() || self.open.is_none();
            let outcome = self.catch_up(ending.as_ref());
            match &outcome {
                Ok(()) => pause = BETWEEN_BATCHES,
                Err(_) if has_warned => pause = LONGEST_PAUSE.min(pause * 2),
                Err(error) => tracing::warn!(
                    "can't send to MLflow at {} ({error:#}); the run goes on, and what is missing \
                     is sent when that works again, or by `orchestrator resume`",
                    self.server.name()
                ),
            }
            has_warned |= outcome.is_err();
            if ending.is_some() {
                return;
            }
            ending = match has_ended.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                heard => heard.ok(),
            };
        }
    }

    fn catch_up(&mut self, ending: Option<&Ending>) -> Result<()> {
        let (entry, mut points) = self.open.take().map_or_else(|| self.introduce(), Ok)?;
        while let new @ [_, ..] = &points.read()?[..] {
            self.log(&entry, "metrics", new, METRICS_PER_BATCH)?;
        }
        if let Some(ending) = ending {
            entry.close(self.run, ending.as_ref())?;
            if let Err(error) = self.send_artifacts(&entry) {
                tracing::warn!("can't send artifacts to MLflow ({error:#})");
            }
        }
        self.open = Some((entry, points));
        Ok(())
    }

    fn send_artifacts(&self, entry: &Entry) -> Result<()> {
        let Description { run_dir, artifacts, .. } = self.run;
        let (present, absent): (Vec<_>, Vec<_>) =
            artifacts.iter().partition(|name| run_dir.join(name).exists());
        for name in absent {
            tracing::warn!("the run's folder has no {} to send to MLflow", name.display());
        }
        let send = |name| Artifacts::at(self.server, entry.artifact_uri())?.send(run_dir, name);
        present.into_iter().map(|name| name.as_path()).try_for_each(send)
    }

    /// What the server calls invalid would be so again, and must not hold up what follows.
    fn log(&mut self, entry: &Entry, kind: &str, items: &[Value], most: usize) -> Result<()> {
        for batch in batches(items, most) {
            match entry.log(kind, batch) {
                Err(error) if Refusal::is(&error, 400) => {
                    if !std::mem::replace(&mut self.is_refused, true) {
                        tracing::warn!("MLflow refused some {kind} ({error}); the run goes on");
                    }
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn introduce(&mut self) -> Result<(Entry<'a>, Points)> {
        let entry = Entry::open(self.server, self.run, &self.identity)?;
        let (parameters, tags) = entry.parameters_and_tags(self.run);
        self.log(&entry, "params", &parameters, TEXTS_PER_BATCH)?;
        self.log(&entry, "tags", &tags, TEXTS_PER_BATCH)?;
        tracing::info!("sending to MLflow at {}, as run {}", self.server.name(), entry.id);
        let points = Points::open(&self.run.run_dir, entry.latest_metrics());
        Ok((entry, points.context("can't read metrics.jsonl")?))
    }
}
