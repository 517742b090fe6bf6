//! Events between steps. The ranks gather the replies at once, so that a request takes effect at
//! that very step; but only if some plugin got the event, which all ranks know alike.

use std::sync::Arc;

use orchestrator_store::metrics_log::Scope;
use orchestrator_store::progress::Task;
use orchestrator_store::sums::{Means, add_means};
use orchestrator_vocabulary::{EventKind, Phase};

use super::subscribers::Subscriber;
use super::{Plugins, checkpoint_of};
use crate::parts::{EventData, Moment, Replies, Result, Stop, readings};
use crate::state::State;

impl Plugins<'_> {
    /// The model's turn at an event; the handlers' follows.
    pub fn announce(
        &self,
        state: &mut State,
        event: EventKind,
        phase: Option<Phase>,
    ) -> Result<()> {
        if !matches!(event, EventKind::StepEnd | EventKind::PhaseEnd | EventKind::PhaseScored) {
            state.progress.current = Arc::default();
        }
        let (moment, model) = (state.moment(event, phase), &self.subscribers.model);
        if !model.as_ref().is_some_and(|model| model.wants(&moment)) {
            return self.tell(state, event, phase, None);
        }
        self.hold_round(state, &moment, model)?.1?;
        state.save_lazy_states()?;
        state.do_next([Task::Tell { event, phase, only: None }]);
        state.commit(true)
    }

    /// A handler that fails keeps the state it had and is owed the event, which a resumed run gives
    /// it.
    pub fn tell(
        &self,
        state: &mut State,
        event: EventKind,
        phase: Option<Phase>,
        only: Option<&[String]>,
    ) -> Result<()> {
        let (moment, handlers) = (state.moment(event, phase), self.subscribers.handlers.iter());
        let owed = handlers.filter(|handler| only.is_none_or(|keys| keys.contains(&handler.key)));
        let (failed, outcome) = self.hold_round(state, &moment, owed)?;
        if only.is_none() {
            self.notify(state, &moment, &state.progress.current);
        }
        if !failed.is_empty() {
            state.do_next([Task::Tell { event, phase, only: Some(failed) }]);
        }
        state.commit(false)?;
        outcome
    }

    /// For the run's own start and end, which belong to this invocation and so are never pending.
    pub fn announce_now(&self, state: &mut State, event: EventKind) -> Result<()> {
        let (moment, earlier) =
            (state.moment(event, None), std::mem::take(&mut state.progress.current));
        self.hold_round(state, &moment, &self.subscribers.model)?.1?;
        state.save_lazy_states()?;
        self.hold_round(state, &moment, &self.subscribers.handlers)?.1?;
        let recorded = std::mem::replace(&mut state.progress.current, earlier);
        if event == EventKind::RunStart {
            self.notify(state, &moment, &recorded);
        }
        state.commit(true)
    }

    /// Gives the event to those `among` that want it, on every rank, and acts on the replies of
    /// those that failed on none. Gives the others' keys, and how this rank is to stop if there are
    /// any.
    fn hold_round<'s>(
        &self,
        state: &mut State,
        moment: &Moment,
        among: impl IntoIterator<Item = &'s Subscriber>,
    ) -> Result<(Vec<String>, Result<()>)> {
        state.report_position(moment.phase, moment.step);
        let mut audience = among.into_iter().filter(|each| each.wants(moment)).peekable();
        if audience.peek().is_none() {
            return Ok((Vec::new(), Ok(())));
        }
        if moment.event != Some(EventKind::StepEnd) {
            state.reporter.status().set_ids(&[]);
        }
        let checkpoint = checkpoint_of(state, moment);
        let checkpoint = checkpoint.as_ref().and_then(|path| path.to_str());
        let data = EventData { checkpoint, ..EventData::default() };
        let (mut replies, mut outcome) = (Replies::default(), Ok(()));
        for subscriber in audience {
            let metrics = &state.progress.current;
            if let Err(stop) = self.deliver(state, subscriber, moment, data, metrics, &mut replies)
            {
                // The all-gather may never end, and this must not be lost with it.
                if let Stop::Failed(cause) = &stop {
                    state.reporter.log(&format!("warn  {}", cause.message));
                }
                replies.of(&subscriber.key).failed = true;
                outcome = outcome.and(Err(stop));
            }
        }
        let mut replies = Replies::merge(self.sync.all_gather(replies)?);
        let failed = replies.failed();
        replies.0.retain(|_, reply| !reply.failed);
        // Saving again would fire this event again, without end.
        let may_save = moment.event != Some(EventKind::CheckpointSaved);
        replies.0.values_mut().for_each(|reply| reply.save &= may_save);
        let records = self.apply(state, replies)?;
        file_records(state, moment, &records);
        let elsewhere = if failed.is_empty() { Ok(()) } else { Err(Stop::FailedElsewhere) };
        Ok((failed, outcome.and(elsewhere)))
    }
}

/// What is recorded between steps counts for the step or phase that the event belongs to.
fn file_records(state: &mut State, moment: &Moment, records: &Means) {
    if records.is_empty() {
        return;
    }
    let metrics = readings(records);
    Arc::make_mut(&mut state.progress.current).extend(metrics.clone());
    match moment.event {
        Some(EventKind::StepEnd | EventKind::EpochStart | EventKind::PhaseStart) => {
            add_means(&mut Arc::make_mut(&mut state.progress.running).scalars, records);
        }
        Some(EventKind::PhaseEnd) => {}
        _ => state.log(moment.phase.unwrap_or(Phase::Train), Scope::Step, metrics),
    }
}
