//! The events that the handler has yet to see.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use orchestrator_protocol::message::Notice;
use orchestrator_vocabulary::EventKind;

#[derive(Default)]
pub struct Backlog {
    inner: Mutex<Inner>,
    changed: Condvar,
}

#[derive(Default)]
struct Inner {
    notices: VecDeque<Arc<Notice>>,
    dropped: usize,
    is_closed: bool,
}

impl Backlog {
    pub fn push(&self, notice: Arc<Notice>) {
        let mut inner = self.lock();
        match notice.is_too_much(inner.notices.len()) {
            true => inner.dropped += 1,
            false => inner.notices.push_back(notice),
        }
        self.changed.notify_one();
    }

    /// `None` once it is closed and empty.
    pub fn pop(&self) -> Option<Arc<Notice>> {
        let inner = self
            .changed
            .wait_while(self.lock(), |inner| inner.notices.is_empty() && !inner.is_closed);
        inner.unwrap_or_else(PoisonError::into_inner).notices.pop_front()
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_one();
    }

    pub fn skip_to_the_end(&self) {
        let mut inner = self.lock();
        let before = inner.notices.len();
        inner
            .notices
            .retain(|notice| matches!(notice.event, EventKind::Exception | EventKind::RunEnd));
        inner.dropped += before - inner.notices.len();
    }

    pub fn dropped(&self) -> usize {
        self.lock().dropped
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
