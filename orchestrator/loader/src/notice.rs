//! Giving a plugin an event that is only plain data: in the observer, and after a failure.

use orchestrator_abi::{Value, topic};
use orchestrator_core::message::Notice;
use orchestrator_core::number::Metrics;
use orchestrator_vocabulary::Subscription;

use crate::{Exchange, Fault, Instance, Moment};

/// Whatever the plugin asks for or records is ignored.
pub struct NoticeView<'a> {
    notice: &'a Notice,
    failure: Option<String>,
}

impl NoticeView<'_> {
    /// Does nothing unless one of `subscriptions` wants the event.
    pub fn deliver(
        notice: &Notice,
        instance: &mut Instance,
        subscriptions: &[Subscription],
        leader: bool,
    ) -> Result<(), Box<Fault>> {
        let Notice { event, phase, epoch, step, count, .. } = *notice;
        if !subscriptions.iter().any(|subscription| subscription.wants(event, phase, count)) {
            return Ok(());
        }
        let failure =
            notice.failure.as_ref().and_then(|failure| serde_json::to_string(failure).ok());
        let moment =
            Moment { event: Some(event), phase, epoch, step, count, leader, ..Moment::default() };
        instance.on_event(&moment, &mut NoticeView { notice, failure })
    }
}

impl Exchange for NoticeView<'_> {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        let rates = &self.notice.learning_rates;
        match (topic, name) {
            (topic::METRIC, _) => get_metric(&self.notice.metrics, name),
            (topic::LEARNING_RATE, "") => Some(Value::texts(rates.keys())),
            (topic::LEARNING_RATE, _) => rates.get(name).copied().map(Value::number),
            (topic::DETAIL, "checkpoint") => {
                self.notice.checkpoint.as_ref()?.to_str().map(Value::text)
            }
            (topic::DETAIL, "failure") => self.failure.as_deref().map(Value::text),
            _ => None,
        }
    }
}

pub fn get_metric<'a>(metrics: &'a Metrics, name: &str) -> Option<Value<'a>> {
    match name {
        "" => Some(Value::texts(metrics.keys())),
        _ => metrics.get(name)?.number().map(Value::number),
    }
}
