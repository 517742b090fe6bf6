//! Giving events to the model and the handlers, and acting on what they reply.
//!
//! Within a batch, replies wait and ride with the next reduction. Between steps, the ranks exchange
//! them at once, but only if some plugin got the event; all ranks know alike whether one did.

use std::cell::LazyCell;
use std::sync::Arc;

use orchestrator_config::seed;
use orchestrator_loader::{Kind, Moment};
use orchestrator_protocol::message::{FromChild, Notice};
use orchestrator_store::metrics_log::Scope;
use orchestrator_store::number::Metrics;
use orchestrator_store::progress::Task;
use orchestrator_store::result::StopReason;
use orchestrator_store::sums::{Means, add_means};
use orchestrator_vocabulary::{EventKind, Phase};

use super::Engine;
use crate::plugins::{Copies, EventView, Replies, Reply, Scene, Subscriber};
use crate::stop::{Result, Stop};

impl Engine {
    pub(super) fn moment(&self, event: EventKind, phase: Option<Phase>) -> Moment<'static> {
        let position = &self.progress.position;
        let count = match event {
            EventKind::RunStart | EventKind::RunEnd | EventKind::Exception => 0,
            EventKind::StepEnd | EventKind::CheckpointSaved => position.step,
            _ if phase == Some(Phase::Test) => 0,
            _ => position.epoch,
        };
        Moment {
            event: Some(event),
            phase,
            epoch: position.epoch,
            step: position.step,
            count,
            leader: self.worker.rank == 0,
            ..Moment::default()
        }
    }

    pub(super) fn is_wanted(&self, moment: &Moment) -> bool {
        self.is_watched(moment) || self.subscribers.all().any(|subscriber| subscriber.wants(moment))
    }

    fn is_watched(&self, moment: &Moment) -> bool {
        moment.event.is_some_and(|event| {
            self.watched.iter().any(|each| each.wants(event, moment.phase, moment.count))
        })
    }

    /// The model's turn at an event between steps; the handlers' follows.
    pub(super) fn announce(&mut self, event: EventKind, phase: Option<Phase>) -> Result<()> {
        if !matches!(event, EventKind::StepEnd | EventKind::PhaseEnd | EventKind::PhaseScored) {
            self.progress.current = Arc::default();
        }
        let moment = self.moment(event, phase);
        let model: Vec<_> =
            self.subscribers.model().iter().filter(|model| model.wants(&moment)).collect();
        if !model.is_empty() {
            self.hold_round(&moment, &model)?.1?;
            self.next([Task::Tell { event, phase, only: None }]);
            return self.commit(true);
        }
        self.tell(event, phase, None)
    }

    /// A handler that fails keeps the state it had and is owed the event, which a resumed run gives
    /// it.
    pub(super) fn tell(
        &mut self,
        event: EventKind,
        phase: Option<Phase>,
        only: Option<&[String]>,
    ) -> Result<()> {
        let moment = self.moment(event, phase);
        let is_owed = |handler: &Subscriber| {
            only.is_none_or(|keys| keys.iter().any(|key| key == handler.key()))
        };
        let handlers: Vec<_> = self
            .subscribers
            .handlers
            .iter()
            .filter(|handler| handler.wants(&moment) && is_owed(handler))
            .collect();
        let (failed, outcome) = self.hold_round(&moment, &handlers)?;
        if only.is_none() {
            self.notify(&moment, &self.progress.current);
        }
        if !failed.is_empty() {
            self.next([Task::Tell { event, phase, only: Some(failed) }]);
        }
        self.commit(false)?;
        outcome
    }

    /// For the run's own start and end, which belong to this invocation and so never to the agenda.
    pub(super) fn announce_now(&mut self, event: EventKind) -> Result<()> {
        let (moment, pending) =
            (self.moment(event, None), std::mem::take(&mut self.progress.current));
        for round in [self.subscribers.model(), &self.subscribers.handlers] {
            let audience: Vec<_> =
                round.iter().filter(|subscriber| subscriber.wants(&moment)).collect();
            self.hold_round(&moment, &audience)?.1?;
        }
        let recorded = std::mem::replace(&mut self.progress.current, pending);
        if event == EventKind::RunStart {
            self.notify(&moment, &recorded);
        }
        self.commit(true)
    }

    /// Gives the event to `audience` on every rank, and acts on the replies of those that failed on
    /// none. Gives the others' keys, and how this rank is to stop if there are any.
    fn hold_round(
        &mut self,
        moment: &Moment,
        audience: &[&Subscriber],
    ) -> Result<(Vec<String>, Result<()>)> {
        self.post(moment.phase, moment.step);
        if audience.is_empty() {
            return Ok((Vec::new(), Ok(())));
        }
        if moment.event != Some(EventKind::StepEnd) {
            self.worker.slot().set_ids(&[]);
        }
        let checkpoint = self.checkpoint_of(moment);
        let scene = Scene {
            checkpoint: checkpoint.as_ref().and_then(|path| path.to_str()),
            ..Scene::default()
        };
        let (mut replies, mut outcome) = (Replies::default(), Ok(()));
        for subscriber in audience {
            if let Err(stop) =
                self.deliver(subscriber, moment, scene, &self.progress.current, &mut replies)
            {
                // The exchange may never end, and this must not be lost with it.
                if let Stop::Failed(cause) = &stop {
                    self.worker.log(&format!("warn  {}", cause.message));
                }
                replies.of(subscriber.key()).failed = true;
                outcome = outcome.and(Err(stop));
            }
        }
        let mut replies = Replies::merge(self.group.exchange(replies)?);
        let failed = replies.failed();
        replies.0.retain(|_, reply| !reply.failed);
        // Saving again would fire this event again, without end.
        replies
            .0
            .values_mut()
            .for_each(|reply| reply.save &= moment.event != Some(EventKind::CheckpointSaved));
        let records = self.apply(replies)?;
        self.file_records(moment, &records);
        let elsewhere = if failed.is_empty() { Ok(()) } else { Err(Stop::FailedElsewhere) };
        Ok((failed, outcome.and(elsewhere)))
    }

    /// What is recorded between steps counts for the step or phase that the event belongs to.
    fn file_records(&mut self, moment: &Moment, records: &Means) {
        if records.is_empty() {
            return;
        }
        let metrics = readings(records);
        Arc::make_mut(&mut self.progress.current).extend(metrics.clone());
        match moment.event {
            Some(EventKind::StepEnd | EventKind::EpochStart | EventKind::PhaseStart) => {
                add_means(&mut Arc::make_mut(&mut self.progress.running).scalars, records);
            }
            Some(EventKind::PhaseEnd) => {}
            _ => self.log(moment.phase.unwrap_or(Phase::Train), Scope::Step, metrics),
        }
    }

    /// For an event that this rank has alone. What the model records, its handlers see as it is
    /// here.
    pub(super) fn deliver_locally(
        &self,
        moment: &Moment,
        scene: Scene,
        metrics: impl FnOnce() -> Metrics,
        replies: &mut Replies,
    ) -> Result<()> {
        let mut audience =
            self.subscribers.all().filter(|subscriber| subscriber.wants(moment)).peekable();
        let Some(mut metrics) = audience.peek().map(|_| metrics()) else { return Ok(()) };
        for subscriber in audience {
            let records = self.deliver(subscriber, moment, scene, &metrics, replies)?;
            if subscriber.recipe.kind == Kind::Model {
                metrics.extend(readings(&records));
            }
        }
        Ok(())
    }

    /// Adds its reply to `replies`, and gives what it recorded just now.
    fn deliver(
        &self,
        subscriber: &Subscriber,
        moment: &Moment,
        scene: Scene,
        metrics: &Metrics,
        replies: &mut Replies,
    ) -> Result<Means> {
        let event = moment.event.map_or(0, |event| event as u64);
        tch::manual_seed(seed::derive(
            self.experiment.seed,
            subscriber.key(),
            &[event, moment.step, moment.batch],
        ) as i64);
        let reply = replies.of(subscriber.key());
        let earlier = std::mem::take(&mut reply.records);
        let rates = || self.optimizers.rates(&self.progress);
        let mut view = EventView {
            scene,
            metrics,
            progress: &self.progress,
            experiment: self.experiment,
            weights: &self.weights,
            copies: (subscriber.recipe.kind != Kind::Model).then(Copies::default),
            rates: LazyCell::new(&rates),
            goals: &self.goals,
            reply,
            media: self.recorder.at(moment),
            block: None,
            json: String::new(),
        };
        subscriber.call(&self.worker.vault, |instance| {
            if moment.event == Some(EventKind::RunEnd) {
                subscriber.mark_ended();
            }
            instance.on_event(moment, &mut view)
        })?;
        if let Some(name) = view.copies.as_ref().and_then(Copies::first_changed) {
            let key = subscriber.key();
            subscriber.has_written.call_once(|| {
                self.worker.warn(format!(
                    "{key} changed `{name}`, which has no effect: handlers get copies of the \
                     weights. A model's own hook or an optimizer plugin can change them"
                ));
            });
        }
        if reply.failed {
            return Err(Stop::error("the gathered rows can't be read back"));
        }
        self.report_state(subscriber, reply)?;
        let records = reply.records.clone();
        add_means(&mut reply.records, &earlier);
        self.worker.slot().heartbeat();
        Ok(records)
    }

    pub(super) fn report_model_state(&self, replies: &mut Replies) -> Result<()> {
        let mut stateful = self.subscribers.model().iter().filter(|model| model.has_state);
        stateful.try_for_each(|model| self.report_state(model, replies.of(model.key())))
    }

    /// Kept as text from here on, so that a save needs nothing more of the plugin.
    fn report_state(&self, subscriber: &Subscriber, reply: &mut Reply) -> Result<()> {
        if subscriber.has_state && self.worker.rank == 0 {
            reply.state = subscriber.call(&self.worker.vault, |instance| instance.save_state())?;
        }
        Ok(())
    }

    /// Acts on merged replies, and gives what they recorded.
    pub(super) fn apply(&mut self, replies: Replies) -> Result<Means> {
        let mut records = Means::new();
        for (key, reply) in replies.0 {
            add_means(&mut records, &reply.records);
            let progress = &mut self.progress;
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
            if let Some(state) = reply.state {
                progress.plugins.insert(key.clone(), state);
                self.load_states(
                    self.subscribers
                        .all()
                        .filter(|subscriber| self.worker.rank != 0 && subscriber.key() == key),
                )?;
            }
        }
        Ok(records)
    }

    pub(super) fn load_states<'a>(
        &self,
        subscribers: impl IntoIterator<Item = &'a Subscriber>,
    ) -> Result<()> {
        for subscriber in subscribers {
            if let Some(state) = self.progress.plugins.get(subscriber.key()) {
                subscriber.call(&self.worker.vault, |instance| instance.load_state(state))?;
            }
        }
        Ok(())
    }

    /// Passes the event on to background handlers.
    pub(super) fn notify(&self, moment: &Moment, metrics: &Metrics) {
        let Some(event) = moment.event.filter(|_| self.worker.rank == 0 && self.is_watched(moment))
        else {
            return;
        };
        self.worker.send(&FromChild::Notice(Arc::new(Notice {
            phase: moment.phase,
            count: moment.count,
            metrics: metrics.clone(),
            learning_rates: self.optimizers.rates(&self.progress),
            checkpoint: self.checkpoint_of(moment),
            ..Notice::bare(event, moment.epoch, moment.step)
        })));
    }

    fn checkpoint_of(&self, moment: &Moment) -> Option<std::path::PathBuf> {
        (moment.event == Some(EventKind::CheckpointSaved))
            .then(|| self.worker.run_dir().checkpoints().path_of(moment.step))
    }
}

pub(super) fn readings(records: &Means) -> Metrics {
    records
        .iter()
        .map(|(name, mean)| (name.clone(), mean.value().unwrap_or(f64::NAN).into()))
        .collect()
}
