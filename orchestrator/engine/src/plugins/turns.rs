//! A rank's shards take turns with its one model and its handlers. Each finds their buffers and
//! states as a process of its own would, so that it doesn't matter which rank has it.

use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_torch_ext::foreach;
use orchestrator_vocabulary::EventKind::{BatchEnd, BatchStart};
use tch::Tensor;

use super::subscribers::{Subscriber, Subscribers};
use crate::parts::{Result, Shards};
use crate::state::State;

/// For one stage of a step, or one evaluation.
pub struct Turns<'a> {
    shards: Shards,
    state: &'a State<'a>,
    model: Option<&'a Subscriber>,
    /// Of a model that has a state for each shard.
    lines: Option<Arc<str>>,
    /// What the shards must not share. Both are empty where there is only one.
    stateful: Vec<&'a Subscriber>,
    buffers: Vec<Tensor>,
    start: Context,
    /// The shard whose turn it is, and whether it is through.
    current: Option<(u32, bool)>,
    waiting: BTreeMap<u32, Context>,
}

#[derive(Default)]
struct Context {
    states: Vec<Option<Arc<str>>>,
    buffers: Vec<Tensor>,
}

impl<'a> Turns<'a> {
    pub fn in_training(all: &'a Subscribers, shards: Shards, state: &'a State) -> Result<Self> {
        let model = all.model.as_ref().filter(|model| model.has_state_per_shard);
        let lines = model.and_then(|model| state.progress.plugins.get(&model.key)).cloned();
        // A graph may hold a buffer, so libtorch must not count these changes, which are undone.
        let buffers = state.weights.buffers.iter().map(|(_, buffer)| buffer.data());
        Self::new(all, shards, state, lines, buffers)
    }

    /// It goes on from the states that `phase_start` has left.
    pub fn in_evaluation(all: &'a Subscribers, shards: Shards, state: &'a State) -> Result<Self> {
        let model = all.model.as_ref().filter(|model| model.has_state_per_shard);
        let lines = model.map(|model| model.save_state(state.committed)).transpose()?.flatten();
        Self::new(all, shards, state, lines, std::iter::empty())
    }

    fn new(
        all: &'a Subscribers,
        shards: Shards,
        state: &'a State,
        lines: Option<Arc<str>>,
        buffers: impl Iterator<Item = Tensor>,
    ) -> Result<Self> {
        let works_on_batches = |each: &&Subscriber| {
            let mut events = each.declaration.subscriptions.iter().map(|it| it.event);
            each.has_state
                && (each.is_model() || events.any(|it| matches!(it, BatchStart | BatchEnd)))
        };
        let (stateful, buffers) = match shards.own().len() {
            1 => Default::default(),
            _ => (all.all().filter(works_on_batches).collect(), buffers.collect()),
        };
        let (model, start, current, waiting) =
            (all.model.as_ref(), Context::default(), None, [].into());
        let turns =
            Self { shards, state, model, lines, stateful, buffers, start, current, waiting };
        Ok(Self { start: turns.save()?, ..turns })
    }

    pub fn enter(&mut self, shard: u32) -> Result<()> {
        let committed = self.state.committed;
        match self.current.replace((shard, false)) {
            Some((same, _)) if same == shard => return Ok(()),
            // The first one's outlasts the others'.
            Some((other, is_through)) if !is_through || other == self.shards.own().start => {
                self.model
                    .iter()
                    .try_for_each(|it| it.call_model(committed, |it| it.after_backward()))?;
                self.waiting.insert(other, self.save()?);
            }
            _ => {}
        }
        if let Some(context) = self.waiting.remove(&shard) {
            return self.load(&context, |_| true);
        }
        if shard != self.shards.own().start {
            self.load(&self.start, |each| !each.has_state_per_shard)?;
        }
        let Some((model, lines)) = self.model.zip(self.lines.as_ref()) else { return Ok(()) };
        model.call_model(committed, |model| model.load_shard(lines, shard, self.shards.count))
    }

    /// The shard whose turn it is has had its last batch.
    pub fn release(&mut self) {
        self.current.iter_mut().for_each(|(_, is_through)| *is_through = true);
    }

    /// Leaves all as the rank's first shard left it.
    pub fn end(self) -> Result<()> {
        let first = self.waiting.get(&self.shards.own().start);
        first.map_or(Ok(()), |context| self.load(context, |each| !each.has_state_per_shard))
    }

    fn save(&self) -> Result<Context> {
        let states = self.stateful.iter().map(|each| each.save_state(self.state.committed));
        let buffers =
            self.buffers.iter().map(Tensor::f_empty_like).collect::<Result<Vec<_>, _>>()?;
        foreach::copy(&buffers, &self.buffers)?;
        Ok(Context { states: states.collect::<Result<_>>()?, buffers })
    }

    fn load(&self, context: &Context, is_wanted: impl Fn(&Subscriber) -> bool) -> Result<()> {
        for (each, saved) in self.stateful.iter().zip(&context.states) {
            if let Some(saved) = saved.as_ref().filter(|_| is_wanted(each)) {
                each.call(self.state.committed, |handler| handler.load_state(saved))?;
            }
        }
        Ok(foreach::copy(&self.buffers, &context.buffers)?)
    }
}
