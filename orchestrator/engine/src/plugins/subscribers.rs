//! The model and the inline handlers. Each has a lock of its own, so that after a failure the
//! control thread can use all that the loop's thread isn't stuck in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use orchestrator_config::experiment::Experiment;
use orchestrator_vocabulary::{Declaration, EventKind, Phase, RunContext, Subscription, listing};

use crate::parts::{GradientSync, Handler, Model, Moment, Parts, Result, Stop, Weights};
use crate::state::CommittedState;

const MODEL: &str = "model";
const LOSSES: &str = "losses.";

enum Instance {
    Model(Box<dyn Model>),
    Handler(Box<dyn Handler>),
}

impl Instance {
    fn handler(&mut self) -> &mut dyn Handler {
        match self {
            Self::Model(model) => &mut **model,
            Self::Handler(handler) => &mut **handler,
        }
    }
}

pub struct Subscriber {
    /// The dotted key of its table.
    pub key: String,
    pub declaration: Declaration,
    pub has_state: bool,
    pub has_state_per_shard: bool,
    /// For the warning that it wrote to weights that it may only read.
    pub has_written: Once,
    /// `run_end` comes once, even if the run fails in it or after it.
    pub has_ended: AtomicBool,
    instance: Mutex<Option<Instance>>,
}

pub struct Subscribers {
    /// `None` in a rescue worker.
    pub model: Option<Subscriber>,
    /// By name, so that their order in the file doesn't matter. Then come those that keep the state
    /// of the losses in Python.
    pub handlers: Vec<Subscriber>,
    /// The keys of the handlers that run in an observer instead.
    pub background: Vec<String>,
    /// What they were constructed with.
    pub context: RunContext,
}

impl Subscribers {
    pub fn build(
        experiment: &Experiment,
        parts: &dyn Parts,
        context: &RunContext,
    ) -> Result<(Self, Weights)> {
        let (model, weights) = parts.model(context)?;
        let model = Some(Subscriber::new(MODEL.into(), Instance::Model(model))?);
        let (mut handlers, mut background) = (Vec::new(), Vec::new());
        let losses = experiment.plugins().into_keys().filter(|key| key.starts_with(LOSSES));
        for key in handler_keys(experiment).chain(losses) {
            match parts.handler(&key, context)? {
                Some(handler) => handlers.push(Subscriber::new(key, Instance::Handler(handler))?),
                None => background.push(key),
            }
        }
        Ok((Self { model, handlers, background, context: context.clone() }, weights))
    }

    /// Handlers that are constructed only when they are needed.
    pub fn unbuilt(experiment: &Experiment, context: &RunContext) -> Self {
        let handlers = handler_keys(experiment).map(Subscriber::unbuilt).collect();
        Self { model: None, handlers, background: Vec::new(), context: context.clone() }
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Subscriber> {
        self.model.iter().chain(&self.handlers)
    }

    pub fn of_losses(&self) -> impl Iterator<Item = &Subscriber> {
        self.handlers.iter().filter(|each| each.key.starts_with(LOSSES))
    }

    /// Refuses declarations that would take the ranks into different collectives.
    pub fn compare_across_ranks(&self, sync: &dyn GradientSync) -> Result<()> {
        let own = BTreeMap::from_iter(self.all().map(|each| (each.key.clone(), each.demands())));
        let ranks = sync.all_gather(own)?;
        for (rank, other) in (1..ranks.len()).flat_map(|rank| [(0, rank), (rank, 0)]) {
            for (key, demands) in &ranks[rank] {
                let is_shared =
                    |demand| ranks[other].get(key).is_some_and(|all| all.contains(demand));
                if let Some(demand) = demands.iter().find(|demand| !is_shared(demand)) {
                    let message = format!(
                        "it {demand} on rank {rank}, and not on rank {other}; declare the same on \
                         every rank, and ask `is_leader()` in the event"
                    );
                    return Err(Stop::invalid(key, message));
                }
            }
        }
        Ok(())
    }
}

fn handler_keys(experiment: &Experiment) -> impl Iterator<Item = String> {
    experiment.handlers.keys().map(|name| format!("handlers.{name}"))
}

pub fn is_among(moment: &Moment, subscriptions: &[Subscription]) -> bool {
    let wants =
        |event| subscriptions.iter().any(|each| each.wants(event, moment.phase, moment.count));
    moment.event.is_some_and(wants)
}

impl Subscriber {
    fn new(key: String, mut instance: Instance) -> Result<Self> {
        Ok(Self {
            declaration: instance.handler().declaration(),
            has_state: instance.handler().save_state()?.is_some(),
            has_state_per_shard: matches!(&instance, Instance::Model(it) if it.has_state_per_shard()),
            instance: Mutex::new(Some(instance)),
            ..Self::unbuilt(key)
        })
    }

    fn unbuilt(key: String) -> Self {
        Self {
            key,
            declaration: Declaration::default(),
            has_state: false,
            has_state_per_shard: false,
            has_written: Once::new(),
            has_ended: AtomicBool::new(false),
            instance: Mutex::new(None),
        }
    }

    pub fn is_model(&self) -> bool {
        self.key == MODEL
    }

    pub fn wants(&self, moment: &Moment) -> bool {
        is_among(moment, &self.declaration.subscriptions)
    }

    pub fn has_had(&self, event: EventKind) -> bool {
        event == EventKind::RunEnd && self.has_ended.load(SeqCst)
    }

    pub fn call<R: Default>(
        &self,
        committed: &CommittedState,
        call: impl FnOnce(&mut dyn Handler) -> Result<R>,
    ) -> Result<R> {
        self.enter(committed, |instance| call(instance.handler()))
    }

    /// Kept as text from here on, so that a save needs nothing more of the plugin.
    pub fn save_state(&self, committed: &CommittedState) -> Result<Option<Arc<str>>> {
        self.call(committed, |handler| handler.save_state())
    }

    pub fn call_model(
        &self,
        committed: &CommittedState,
        call: impl FnOnce(&mut dyn Model) -> Result<()>,
    ) -> Result<()> {
        self.enter(committed, |instance| match instance {
            Instance::Model(model) => call(&mut **model),
            Instance::Handler(_) => Ok(()),
        })
    }

    /// For the loop's thread, which never calls a plugin again once the state is frozen.
    fn enter<R: Default>(
        &self,
        committed: &CommittedState,
        call: impl FnOnce(&mut Instance) -> Result<R>,
    ) -> Result<R> {
        let mut instance = self.instance.lock().unwrap_or_else(PoisonError::into_inner);
        if committed.is_frozen() {
            drop(instance);
            committed.park_if_frozen();
            return Ok(R::default());
        }
        instance.as_mut().map_or_else(|| Ok(R::default()), call)
    }

    /// Takes the instance for good, unless it is gone or stays busy for `patience`.
    pub fn take(&self, patience: Duration) -> Option<Box<dyn Handler>> {
        let start = Instant::now();
        loop {
            match self.instance.try_lock().map(|mut instance| instance.take()) {
                Ok(Some(Instance::Model(model))) => return Some(model),
                Ok(Some(Instance::Handler(handler))) => return Some(handler),
                Err(_) if start.elapsed() < patience => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                _ => return None,
            }
        }
    }

    /// What decides which collectives a rank enters. The events that a rank has alone don't.
    fn demands(&self) -> Vec<String> {
        use EventKind::*;
        let Declaration { subscriptions, gather, .. } = &self.declaration;
        let is_local = |each: &&Subscription| match each.event {
            PhaseStart => each.phase.is_some_and(|phase| phase != Phase::Train),
            event => {
                matches!(event, BatchStart | BatchEnd | OutputsGathered | Exception | MediaRecorded)
            }
        };
        let events = subscriptions.iter().filter(|each| !is_local(each)).map(|each| {
            let phase = each.phase.map(|phase| format!(" in {phase}")).unwrap_or_default();
            let every =
                if each.every > 1 { format!(" every {}", each.every) } else { String::new() };
            format!("subscribes to `{}`{phase}{every}", each.event)
        });
        let fields = gather.iter().map(|(phase, fields)| {
            format!("gathers {} in {phase}", listing(&Vec::from_iter(BTreeSet::from_iter(fields))))
        });
        events.chain(fields).collect()
    }
}
