//! A thread that keeps one copy of the dashboard up to date, a batch at a time.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use orchestrator_plugin_base::{Result, tracing};

use crate::dashboard::{Cursor, Dashboard, Request};

const BETWEEN_BATCHES: Duration = Duration::from_secs(1);

pub trait Mirror: Send + 'static {
    /// Whether it still holds what it was given, which ended with this status.
    fn is_intact(&mut self, env: &str, status: &str) -> Result<bool>;

    /// `is_whole` says that the requests make up the whole dashboard.
    fn take(&mut self, requests: &[Request], is_whole: bool) -> Result<()>;

    /// What its failure means to the user.
    fn advice(&self) -> String;
}

pub struct Follower {
    end: Sender<()>,
    /// Disconnects when the thread is through.
    done: Receiver<()>,
    warning: Arc<Warning>,
}

/// Given once, however often the copy fails.
struct Warning {
    advice: String,
    once: Once,
}

impl Warning {
    fn give(&self, cause: &str) {
        self.once.call_once(|| tracing::warn!("{} ({cause})", self.advice));
    }
}

impl Follower {
    pub fn start(mut mirror: impl Mirror, dashboard: &Arc<Mutex<Dashboard>>) -> Self {
        let ((end, has_ended), (alive, done)) = (mpsc::channel(), mpsc::channel());
        let warning = Arc::new(Warning { advice: mirror.advice(), once: Once::new() });
        let (dashboard, threads_warning) = (dashboard.clone(), warning.clone());
        thread::spawn(move || {
            let (mut cursor, mut is_last) = (None, false);
            loop {
                // A batch that failed may have arrived in part, so the next starts over.
                // So does the last, since what is saved must include the windows that were closed.
                let outcome =
                    catch_up(&mut mirror, &dashboard, cursor.filter(|_| !is_last), is_last);
                cursor = outcome.map_err(|error| threads_warning.give(&format!("{error:#}"))).ok();
                if is_last {
                    return drop::<Sender<()>>(alive);
                }
                is_last = has_ended.recv_timeout(BETWEEN_BATCHES) != Err(RecvTimeoutError::Timeout);
            }
        });
        Self { end, done, warning }
    }

    /// Asks for a last batch, which saves the environment.
    pub fn end(&self) {
        let _ = self.end.send(());
    }

    pub fn wait_until(self, deadline: Instant) {
        let patience = deadline.saturating_duration_since(Instant::now());
        if self.done.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            self.warning.give("it was still busy at the end of the run");
        }
    }
}

fn catch_up(
    mirror: &mut impl Mirror,
    dashboard: &Mutex<Dashboard>,
    mut cursor: Option<Cursor>,
    is_last: bool,
) -> Result<Cursor> {
    let env = lock(dashboard).env.clone();
    if let Some(had) = &cursor
        && !mirror.is_intact(&env, &had.status)?
    {
        cursor = None;
    }
    let (is_whole, mut cursor) = (cursor.is_none(), cursor.unwrap_or_default());
    let mut requests = lock(dashboard).changes(&mut cursor);
    requests.extend(is_last.then(|| lock(dashboard).save()));
    mirror.take(&requests, is_whole)?;
    Ok(cursor)
}

pub fn lock(dashboard: &Mutex<Dashboard>) -> MutexGuard<'_, Dashboard> {
    dashboard.lock().unwrap_or_else(PoisonError::into_inner)
}
