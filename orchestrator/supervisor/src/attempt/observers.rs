//! The processes of background handlers. Whatever they do costs the run only a warning.

use orchestrator_protocol::message::Notice;
use orchestrator_vocabulary::{EventKind, Subscription};

#[derive(Default)]
pub struct Observer {
    pub key: String,
    pub is_gone: bool,
    pub has_failed: bool,
    /// `None` until its handler is constructed.
    pub subscriptions: Option<Vec<Subscription>>,
}

impl Observer {
    pub fn is_starting(&self) -> bool {
        !self.is_gone && !self.has_failed && self.subscriptions.is_none()
    }

    /// The events that mark the run's start and end reach it in any case: it keeps track by them.
    pub fn wants(&self, notice: &Notice) -> bool {
        let marks_the_run =
            matches!(notice.event, EventKind::RunStart | EventKind::Exception | EventKind::RunEnd);
        let wants = |all: &Vec<Subscription>| {
            all.iter().any(|each| each.wants(notice.event, notice.phase, notice.count))
        };
        !self.is_gone && (marks_the_run || self.subscriptions.as_ref().is_none_or(wants))
    }

    /// What rank 0 is to report for it. One that is slow to start may turn out to want anything.
    pub fn watched(&self) -> Vec<Subscription> {
        let always = Subscription::new;
        match &self.subscriptions {
            Some(own) => own.iter().cloned().chain([always(EventKind::RunStart)]).collect(),
            None if self.is_starting() => EventKind::ALL.iter().copied().map(always).collect(),
            None => Vec::new(),
        }
    }
}
