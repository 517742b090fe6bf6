//! The plugins that get events. Each has a lock of its own, so that after a failure the guardian
//! can use all that the loop's thread isn't stuck in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use orchestrator_loader::{Fault, Instance, Kind, Moment, NoCallbacks, PluginSpec};
use orchestrator_plugin::boundary::LIBTORCH;
use orchestrator_protocol::message::Cause;
use orchestrator_vocabulary::{Declaration, EventKind, Phase, RunContext, Subscription, listing};

use crate::process::Worker;
use crate::state::{Collector, Vault};
use crate::stop::Result;

pub struct Subscriber {
    pub recipe: PluginSpec,
    pub declaration: Declaration,
    pub has_state: bool,
    /// For the warning that it wrote to weights that it may only read.
    pub has_written: Once,
    instance: Mutex<Option<Instance>>,
    has_ended: AtomicBool,
}

pub struct Subscribers {
    /// `None` in a rescue worker.
    model: Option<Subscriber>,
    /// By name, so that their order in the file doesn't matter.
    pub handlers: Vec<Subscriber>,
    /// The keys of the handlers that run in an observer instead.
    pub background: Vec<String>,
}

impl Subscribers {
    pub fn build(
        worker: &Worker,
        run_context: &RunContext,
        weights: &mut Collector,
    ) -> Result<Self> {
        let recipe = PluginSpec::new(
            "model",
            Kind::Model,
            &worker.experiment,
            &worker.assignment,
            run_context,
        );
        let built = recipe.construct(recipe.load(Some(LIBTORCH))?, weights)?;
        let mut all = Self {
            model: Some(Subscriber::new(recipe, Some(built))?),
            handlers: Vec::new(),
            background: Vec::new(),
        };
        for recipe in handler_recipes(worker, run_context) {
            match Subscriber::build_inline(&recipe)? {
                None => all.background.push(recipe.key),
                built => all.handlers.push(Subscriber::new(recipe, built)?),
            }
        }
        Ok(all)
    }

    /// Handlers that are constructed only when they are needed.
    pub fn unbuilt(worker: &Worker, run_context: &RunContext) -> Self {
        let handlers = handler_recipes(worker, run_context)
            .filter_map(|recipe| Subscriber::new(recipe, None).ok());
        Self { model: None, handlers: handlers.collect(), background: Vec::new() }
    }

    /// What decides which collectives a rank enters, by the key of each plugin's table. The events
    /// that a rank has alone don't.
    pub fn demands(&self) -> BTreeMap<String, Vec<String>> {
        use EventKind::*;
        let of = |subscriber: &Subscriber| {
            let Declaration { subscriptions, gather, .. } = &subscriber.declaration;
            let is_local = |each: &&Subscription| match each.event {
                PhaseStart => each.phase.is_some_and(|phase| phase != Phase::Train),
                event => matches!(
                    event,
                    BatchStart | BatchEnd | OutputsGathered | Exception | MediaRecorded
                ),
            };
            let events = subscriptions.iter().filter(|each| !is_local(each)).map(|each| {
                let phase = each.phase.map(|phase| format!(" in {phase}")).unwrap_or_default();
                let every =
                    if each.every > 1 { format!(" every {}", each.every) } else { String::new() };
                format!("subscribes to `{}`{phase}{every}", each.event)
            });
            let fields = gather.iter().map(|(phase, fields)| {
                format!(
                    "gathers {} in {phase}",
                    listing(&Vec::from_iter(BTreeSet::from_iter(fields)))
                )
            });
            (subscriber.key().to_owned(), events.chain(fields).collect())
        };
        self.all().map(of).collect()
    }

    pub fn model(&self) -> &[Subscriber] {
        self.model.as_slice()
    }

    pub fn all(&self) -> impl Iterator<Item = &Subscriber> {
        self.model.iter().chain(&self.handlers)
    }
}

fn handler_recipes(worker: &Worker, run_context: &RunContext) -> impl Iterator<Item = PluginSpec> {
    let keys = worker.experiment.handlers.keys().map(|name| format!("handlers.{name}"));
    keys.map(|key| {
        PluginSpec::new(&key, Kind::Handler, &worker.experiment, &worker.assignment, run_context)
    })
}

impl Subscriber {
    fn new(recipe: PluginSpec, built: Option<(Instance, Declaration)>) -> Result<Self> {
        let (mut instance, declaration) = built.unzip();
        let state = instance.as_mut().map(Instance::save_state).transpose()?.flatten();
        Ok(Self {
            recipe,
            declaration: declaration.unwrap_or_default(),
            has_state: state.is_some(),
            has_written: Once::new(),
            instance: Mutex::new(instance),
            has_ended: AtomicBool::new(false),
        })
    }

    /// `None` for a background handler.
    pub fn build_inline(recipe: &PluginSpec) -> Result<Option<(Instance, Declaration)>, Cause> {
        let plugin = recipe.load(Some(LIBTORCH))?;
        (!plugin.is_background()).then(|| recipe.construct(plugin, &mut NoCallbacks)).transpose()
    }

    pub fn key(&self) -> &str {
        &self.recipe.key
    }

    pub fn wants(&self, moment: &Moment) -> bool {
        let subscriptions = &self.declaration.subscriptions;
        moment.event.is_some_and(|event| {
            subscriptions.iter().any(|each| each.wants(event, moment.phase, moment.count))
        })
    }

    /// For the loop's thread, which never calls a plugin again once the vault is frozen.
    pub fn call<R: Default>(
        &self,
        vault: &Vault,
        call: impl FnOnce(&mut Instance) -> Result<R, Box<Fault>>,
    ) -> Result<R, Box<Fault>> {
        let mut instance = self.instance.lock().unwrap_or_else(PoisonError::into_inner);
        if vault.is_frozen() {
            drop(instance);
            vault.park_if_frozen();
            return Ok(R::default());
        }
        instance.as_mut().map_or_else(|| Ok(R::default()), call)
    }

    /// Takes the instance for good, unless it is gone or stays busy for `patience`.
    pub fn take(&self, patience: Duration) -> Option<Instance> {
        let start = Instant::now();
        loop {
            match self.instance.try_lock() {
                Ok(mut instance) => return instance.take(),
                Err(_) if start.elapsed() >= patience => return None,
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    pub fn mark_ended(&self) {
        self.has_ended.store(true, SeqCst);
    }

    /// `run_end` comes once, even if the run fails in it or after it.
    pub fn has_had(&self, event: EventKind) -> bool {
        event == EventKind::RunEnd && self.has_ended.load(SeqCst)
    }
}
