//! The processes of background handlers. Whatever they do costs the run only a warning.

use std::sync::Arc;

use orchestrator_protocol::message::{Notice, ToChild};
use orchestrator_vocabulary::{EventKind, Subscription};

use super::child::Child;

pub struct Observer {
    pub key: String,
    pub child: Child,
    /// `None` until its handler is constructed.
    pub subscriptions: Option<Vec<Subscription>>,
    pub has_failed: bool,
    pub dropped: u64,
}

impl Observer {
    pub fn new(key: String, child: Child) -> Self {
        Self { key, child, subscriptions: None, has_failed: false, dropped: 0 }
    }

    pub fn is_starting(&self) -> bool {
        self.child.is_alive && !self.has_failed && self.subscriptions.is_none()
    }

    /// The events that mark the run's start and end reach it in any case: it keeps track by them.
    pub fn pass_on(&mut self, notice: &Arc<Notice>) {
        let marks_the_run =
            matches!(notice.event, EventKind::RunStart | EventKind::Exception | EventKind::RunEnd);
        let wants = |all: &Vec<Subscription>| {
            all.iter().any(|each| each.wants(notice.event, notice.phase, notice.count))
        };
        if !self.child.is_alive || !(marks_the_run || self.subscriptions.as_ref().is_none_or(wants))
        {
            return;
        }
        match notice.is_too_much(self.child.unsent()) {
            true => self.dropped += 1,
            false => self.child.send(ToChild::Notice(notice.clone())),
        }
    }
}

/// What rank 0 is to report. An observer that is slow to start may turn out to want anything.
pub fn watched(observers: &[Observer]) -> Vec<Subscription> {
    let always = Subscription::new;
    let of = |observer: &Observer| match &observer.subscriptions {
        Some(own) => own.iter().cloned().chain([always(EventKind::RunStart)]).collect(),
        None if observer.is_starting() => EventKind::ALL.iter().copied().map(always).collect(),
        None => Vec::new(),
    };
    observers.iter().flat_map(of).collect()
}
