//! Calling the model and the handlers, and acting on what they reply.
//!
//! Within a batch, replies wait and ride with the next reduction. `rounds` has the events between
//! steps.

mod rounds;
mod subscribers;
mod turns;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::training::Precision;
use orchestrator_config::seed;
use orchestrator_protocol::message::{FromChild, Notice};
use orchestrator_store::number::Metrics;
use orchestrator_store::result::StopReason;
use orchestrator_store::sums::{Means, add_means};
use orchestrator_torch_ext::Autocast;
use orchestrator_vocabulary::{EventKind, Goal, Subscription};
use tch::{Device, Kind};

use crate::parts::{
    Batch, Event, EventData, Forward, GradientSync, ModelStep, Moment, Outputs, Recorder, Replies,
    Result, Shards, Stop, WeightsView, batch_seed, readings,
};
use crate::state::State;
use subscribers::is_among;
pub use subscribers::{Subscriber, Subscribers};
pub use turns::Turns;

pub struct Plugins<'a> {
    pub subscribers: &'a Subscribers,
    /// Each metric's direction, by `phase.name`.
    pub goals: BTreeMap<String, Goal>,
    /// The events that background handlers want.
    pub watched: Vec<Subscription>,
    pub experiment: &'a Experiment,
    pub sync: &'a dyn GradientSync,
    pub shards: Shards,
    pub recorder: Recorder<'a>,
    /// Where the model computes.
    pub device: Device,
}

impl Plugins<'_> {
    /// Whether an inline plugin gets it.
    pub fn is_subscribed(&self, moment: &Moment) -> bool {
        self.subscribers.all().any(|subscriber| subscriber.wants(moment))
    }

    pub fn is_wanted(&self, moment: &Moment) -> bool {
        is_among(moment, &self.watched) || self.is_subscribed(moment)
    }

    /// `batch_start`, and then the model's step.
    pub fn forward<'m>(
        &self,
        state: &State,
        (moment, shard): (Moment<'m>, u32),
        batch: Batch,
        replies: &mut Replies,
    ) -> Result<Forward<'m>> {
        let moment = Moment { leader: shard == 0, ..moment };
        let start = Moment { event: Some(EventKind::BatchStart), ..moment };
        let data = EventData { batch: Some(&batch), ..EventData::default() };
        self.deliver_locally(state, &start, data, Metrics::new, replies)?;
        let seed = batch_seed(self.experiment.seed, &moment);
        tch::manual_seed(seed::derive(seed, "rank", &[shard.into()]) as i64);
        Ok(Forward { outputs: self.model_step(state, &moment, &batch)?, moment, shard, batch })
    }

    /// A shard with no samples doesn't call the model.
    pub fn model_step(&self, state: &State, moment: &Moment, batch: &Batch) -> Result<Outputs> {
        let (experiment, media) = (self.experiment, self.recorder.at(moment));
        let mut step = ModelStep { moment, batch, experiment, media, outputs: Outputs::default() };
        let half = match experiment.training.precision {
            Precision::Fp32 => None,
            Precision::Bf16 => Some(Kind::BFloat16),
            Precision::Fp16 => Some(Kind::Half),
        };
        let _autocast = half.map(|kind| Autocast::enter(self.device, Some(kind))).transpose()?;
        if let Some(model) = self.subscribers.model.as_ref().filter(|_| !batch.ids.is_empty()) {
            model.call_model(state.committed, |model| model.step(&mut step))?;
        }
        Ok(step.outputs)
    }

    pub fn after_backward(&self, state: &State) -> Result<()> {
        let mut model = self.subscribers.model.iter();
        model.try_for_each(|model| model.call_model(state.committed, |it| it.after_backward()))
    }

    pub fn batch_end(
        &self,
        state: &State,
        Forward { moment, batch, outputs, .. }: &Forward,
        metrics: impl FnOnce() -> Result<Metrics>,
        replies: &mut Replies,
    ) -> Result<()> {
        let end = Moment { event: Some(EventKind::BatchEnd), ..*moment };
        let data = EventData {
            batch: Some(batch),
            outputs: Some(&outputs.fields),
            ..EventData::default()
        };
        if self.is_subscribed(&end) {
            let metrics = metrics()?;
            self.deliver_locally(state, &end, data, || metrics, replies)?;
        }
        state.reporter.status().heartbeat();
        Ok(())
    }

    /// For an event that this rank has alone. What the model records, its handlers see as it is
    /// here.
    pub fn deliver_locally(
        &self,
        state: &State,
        moment: &Moment,
        data: EventData,
        metrics: impl FnOnce() -> Metrics,
        replies: &mut Replies,
    ) -> Result<()> {
        let mut audience = self.subscribers.all().filter(|each| each.wants(moment)).peekable();
        let Some(mut metrics) = audience.peek().map(|_| metrics()) else { return Ok(()) };
        for subscriber in audience {
            let records = self.deliver(state, subscriber, moment, data, &metrics, replies)?;
            if subscriber.is_model() {
                metrics.extend(readings(&records));
            }
        }
        Ok(())
    }

    /// Adds its reply to `replies`, and gives what it recorded just now.
    fn deliver(
        &self,
        state: &State,
        subscriber: &Subscriber,
        moment: &Moment,
        data: EventData,
        metrics: &Metrics,
        replies: &mut Replies,
    ) -> Result<Means> {
        let (key, code) = (&subscriber.key, moment.event.map_or(0, |event| event as u64));
        let is_of_a_shard =
            matches!(moment.event, Some(EventKind::BatchStart | EventKind::BatchEnd));
        // Between batches, it sees what all the shards have collected.
        load_states(state, Some(subscriber).filter(|it| it.has_state_per_shard && !is_of_a_shard))?;
        tch::manual_seed(
            seed::derive(self.experiment.seed, key, &[code, moment.step, moment.batch]) as i64,
        );
        let (reply, rates) = (replies.of(key), || state.rates());
        let earlier = std::mem::take(&mut reply.records);
        let mut event = Event {
            moment,
            data,
            metrics,
            scores: &state.progress.scores,
            goals: &self.goals,
            rates: LazyCell::new(&rates),
            weights: WeightsView::new(&state.weights, subscriber.is_model()),
            media: self.recorder.at(moment),
            reply,
            experiment: self.experiment,
        };
        subscriber.call(state.committed, |handler| {
            if moment.event == Some(EventKind::RunEnd) {
                subscriber.has_ended.store(true, SeqCst);
            }
            handler.on_event(&mut event)
        })?;
        if let Some(name) = event.weights.first_changed_copy() {
            subscriber.has_written.call_once(|| {
                state.reporter.warn(format!(
                    "{key} changed `{name}`, which has no effect: handlers get copies of the \
                     weights. A model's own hook or an optimizer plugin can change them"
                ));
            });
        }
        if reply.failed {
            return Err(Stop::error("the gathered rows can't be read back"));
        }
        if subscriber.has_state && moment.leader {
            reply.state = subscriber.save_state(state.committed)?;
        }
        let records = reply.records.clone();
        // The mean of the same number from each rank would round by how many they are.
        if self.shards.are_fixed && !is_of_a_shard && !moment.leader {
            reply.records.clear();
        }
        add_means(&mut reply.records, &earlier);
        state.reporter.status().heartbeat();
        Ok(records)
    }

    /// After that shard's last batch.
    pub fn report_model_state(
        &self,
        state: &State,
        shard: u32,
        replies: &mut Replies,
    ) -> Result<()> {
        for model in self.subscribers.model.iter().filter(|model| model.has_state) {
            let (reply, save) = (replies.of(&model.key), || model.save_state(state.committed));
            if model.has_state_per_shard {
                reply.states_per_shard = Vec::from_iter(save()?);
            } else if shard == 0 {
                reply.state = save()?;
            }
        }
        Ok(())
    }

    /// Acts on merged replies, and gives what they recorded.
    pub fn apply(&self, state: &mut State, replies: Replies) -> Result<Means> {
        let mut records = Means::new();
        for (key, reply) in replies.0 {
            add_means(&mut records, &reply.records);
            let progress = &mut state.progress;
            let was_going = progress.stop.is_none();
            progress.save_due |= reply.save;
            progress.stop = progress.stop.or(reply.stop);
            if !reply.freeze.is_empty() {
                progress.frozen_stages.extend(reply.freeze);
                let none_is_left =
                    progress.frozen_stages.len() == self.experiment.training.stages.len();
                progress.stop = progress.stop.or(none_is_left.then_some(StopReason::EarlyStopping));
            }
            if was_going && progress.stop.is_some() {
                progress.stopped_by = Some(key.clone());
            }
            for (optimizer, rate) in reply.rates {
                progress.schedules.entry(optimizer).or_default().rate = Some(rate);
            }
            let lines = &reply.states_per_shard;
            if let Some(saved) = lines.first().map(|_| lines.join("\n").into()).or(reply.state) {
                progress.plugins.insert(key.clone(), saved);
                // One with a state for each shard gets it when it is next called.
                let own = self.subscribers.all().find(|subscriber| subscriber.key == key);
                load_states(
                    state,
                    own.filter(|it| !it.has_state_per_shard && self.sync.rank() != 0),
                )?;
            }
        }
        Ok(records)
    }

    /// Passes the event on to background handlers.
    pub fn notify(&self, state: &State, moment: &Moment, metrics: &Metrics) {
        let is_watched = self.sync.rank() == 0 && is_among(moment, &self.watched);
        let Some(event) = moment.event.filter(|_| is_watched) else { return };
        state.reporter.send(FromChild::Notice(Arc::new(Notice {
            phase: moment.phase,
            count: moment.count,
            metrics: metrics.clone(),
            learning_rates: state.rates(),
            checkpoint: checkpoint_of(state, moment),
            ..Notice::bare(event, moment.epoch, moment.step)
        })));
    }

    pub fn destroy(&self, state: &State) -> Result<()> {
        self.subscribers.all().rev().try_for_each(|subscriber| {
            state.committed.park_if_frozen();
            subscriber.take(Duration::ZERO).map_or(Ok(()), |handler| handler.destroy())
        })
    }
}

/// Gives each the state that the run's progress has for it.
pub fn load_states<'a>(
    state: &State,
    subscribers: impl IntoIterator<Item = &'a Subscriber>,
) -> Result<()> {
    for subscriber in subscribers {
        if let Some(saved) = state.progress.plugins.get(&subscriber.key) {
            subscriber.call(state.committed, |handler| handler.load_state(saved))?;
        }
    }
    Ok(())
}

fn checkpoint_of(state: &State, moment: &Moment) -> Option<PathBuf> {
    (moment.event == Some(EventKind::CheckpointSaved))
        .then(|| state.folder.now().checkpoints().path_of(moment.step))
}
