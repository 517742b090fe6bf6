//! Giving a plugin an event that is only plain data: in the observer, and after a failure.

use std::collections::BTreeMap;

use orchestrator_abi::{Value, topic};
use orchestrator_protocol::message::Notice;
use orchestrator_store::number::Metrics;
use orchestrator_vocabulary::Subscription;

use crate::{Fault, HostCallbacks, Instance, Moment};

/// Whatever the plugin asks for or records is ignored.
pub struct NoticeView<'a> {
    notice: &'a Notice,
    /// The detail last asked for.
    json: String,
}

impl<'a> NoticeView<'a> {
    /// `None` unless one of `subscriptions` wants the event.
    pub fn if_wanted(
        notice: &'a Notice,
        subscriptions: &[Subscription],
        leader: bool,
    ) -> Option<(Moment<'static>, Self)> {
        let Notice { event, phase, epoch, step, count, .. } = *notice;
        let moment =
            Moment { event: Some(event), phase, epoch, step, count, leader, ..Moment::default() };
        let is_wanted = subscriptions.iter().any(|each| each.wants(event, phase, count));
        is_wanted.then_some((moment, Self { notice, json: String::new() }))
    }

    /// Does nothing unless one of `subscriptions` wants the event.
    pub fn deliver(
        notice: &'a Notice,
        instance: &mut Instance,
        subscriptions: &[Subscription],
        leader: bool,
    ) -> Result<(), Box<Fault>> {
        let wanted = Self::if_wanted(notice, subscriptions, leader);
        wanted.map_or(Ok(()), |(moment, mut view)| instance.on_event(&moment, &mut view))
    }
}

impl HostCallbacks for NoticeView<'_> {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        let rates = &self.notice.learning_rates;
        match (topic, name) {
            (topic::METRIC, _) => get_metric(&self.notice.metrics, name),
            (topic::LEARNING_RATE, "") => Some(Value::texts(rates.keys())),
            (topic::LEARNING_RATE, _) => rates.get(name).copied().map(Value::number),
            (topic::DETAIL, "checkpoint") => {
                self.notice.checkpoint.as_ref()?.to_str().map(Value::text)
            }
            (topic::DETAIL, "failure") => {
                hold(serde_json::to_string(self.notice.failure.as_ref()?), &mut self.json)
            }
            (topic::DETAIL, "media") => {
                hold(serde_json::to_string(self.notice.media.as_ref()?), &mut self.json)
            }
            (topic::DETAIL, "matrices") => get_matrices(&self.notice.metrics, &mut self.json),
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

/// The value points into `json`.
pub fn get_matrices<'a>(metrics: &Metrics, json: &'a mut String) -> Option<Value<'a>> {
    let matrices = metrics.iter().filter(|(_, reading)| reading.number().is_none());
    hold(serde_json::to_string(&BTreeMap::from_iter(matrices)), json)
}

fn hold(json: serde_json::Result<String>, place: &mut String) -> Option<Value<'_>> {
    *place = json.ok()?;
    Some(Value::text(place))
}
