//! A constructed plugin.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use orchestrator_abi::{self as abi, Value, topic};
use orchestrator_vocabulary::{Declaration, RunContext};

use crate::call::with_call;
use crate::services::CALLING;
use crate::{Fault, HostCallbacks, Kind, Moment, NoCallbacks, Plugin, declaration};

type Hook = Option<unsafe extern "C" fn(*mut c_void, *const abi::Call)>;

/// All that a plugin is constructed from.
#[derive(Clone)]
pub(crate) struct Arguments {
    /// JSON.
    pub parameters: String,
    /// JSON.
    pub variables: String,
    pub run_context: RunContext,
}

/// Dropping one leaks it: a destructor can fail, so it is run by [`destroy`](Self::destroy) alone.
pub struct Instance {
    plugin: Plugin,
    name: Arc<str>,
    raw: *mut c_void,
}

// SAFETY: the ABI lets any one thread at a time call an instance, which `&mut self` ensures.
unsafe impl Send for Instance {}

impl Instance {
    /// `tensors` takes care of the topics beyond the arguments and the declaration.
    pub(crate) fn create(
        plugin: Plugin,
        arguments: &Arguments,
        tensors: &mut dyn HostCallbacks,
    ) -> Result<(Self, Declaration), Box<Fault>> {
        let name = match plugin.kind {
            Kind::Model | Kind::Dataset => plugin.name(),
            Kind::Handler | Kind::Optimizer => &arguments.run_context.name,
        };
        let mut instance = Self { plugin, name: name.into(), raw: ptr::null_mut() };
        let run_context = serde_json::to_string(&arguments.run_context).unwrap_or_default();
        let mut creation =
            Creation { arguments, run_context, declaration: Declaration::default(), tensors };
        if let Some(create) = plugin.raw.create {
            // SAFETY: the call is live until `create` returns.
            let hook = |call| unsafe { create(call) };
            instance.raw =
                instance.enter("its constructor", &Moment::default(), &mut creation, hook)?;
        }
        Ok((instance, creation.declaration))
    }

    pub fn on_event(
        &mut self,
        moment: &Moment,
        callbacks: &mut dyn HostCallbacks,
    ) -> Result<(), Box<Fault>> {
        let event = moment.event.map_or("an event", |event| event.name());
        self.call(event, self.plugin.raw.on_event, moment, callbacks)
    }

    /// A model's step, a dataset's batch or an optimizer's update.
    pub fn work(
        &mut self,
        moment: &Moment,
        callbacks: &mut dyn HostCallbacks,
    ) -> Result<(), Box<Fault>> {
        let name = match self.plugin.kind {
            Kind::Dataset => "sample",
            Kind::Optimizer => "update",
            Kind::Model | Kind::Handler => "step",
        };
        self.call(name, self.plugin.raw.work, moment, callbacks)
    }

    pub fn save_state(&mut self) -> Result<Option<Arc<str>>, Box<Fault>> {
        let mut state = State(None);
        self.call("saving its state", self.plugin.raw.save_state, &Moment::default(), &mut state)?;
        Ok(state.0)
    }

    pub fn load_state(&mut self, saved: &Arc<str>) -> Result<(), Box<Fault>> {
        let mut state = State(Some(saved.clone()));
        self.call("loading its state", self.plugin.raw.load_state, &Moment::default(), &mut state)
    }

    pub fn destroy(mut self) -> Result<(), Box<Fault>> {
        self.call("its destructor", self.plugin.raw.destroy, &Moment::default(), &mut NoCallbacks)
    }

    fn call(
        &mut self,
        name: &str,
        hook: Hook,
        moment: &Moment,
        callbacks: &mut dyn HostCallbacks,
    ) -> Result<(), Box<Fault>> {
        let Some(hook) = hook else { return Ok(()) };
        // SAFETY: the instance came from this plugin's `create`, and only `destroy`, which takes
        // `self`, ends it. The call is live until the hook returns.
        self.enter(name, moment, callbacks, |call| unsafe { hook(self.raw, call) })
    }

    fn enter<R>(
        &self,
        name: &str,
        moment: &Moment,
        callbacks: &mut dyn HostCallbacks,
        hook: impl FnOnce(*const abi::Call) -> R,
    ) -> Result<R, Box<Fault>> {
        CALLING.set(Some(self.name.clone()));
        let (result, fault) = with_call(moment, callbacks, hook);
        CALLING.set(None);
        let Some(fault) = fault else { return Ok(result) };
        let plugin = format!("{} `{}`", self.plugin.kind.name(), self.name);
        Err(Box::new(Fault { plugin, hook: name.to_owned(), ..fault }))
    }
}

struct Creation<'a> {
    arguments: &'a Arguments,
    run_context: String,
    declaration: Declaration,
    tensors: &'a mut dyn HostCallbacks,
}

impl HostCallbacks for Creation<'_> {
    fn get(&mut self, topic: u32, name: &str, index: u64) -> Option<Value<'_>> {
        match (topic, name) {
            (topic::SETUP, "parameters") => Some(Value::text(&self.arguments.parameters)),
            (topic::SETUP, "variables") => Some(Value::text(&self.arguments.variables)),
            (topic::SETUP, "surroundings") => Some(Value::text(&self.run_context)),
            _ => self.tensors.get(topic, name, index),
        }
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        if topic != topic::DECLARATION {
            return self.tensors.put(topic, name, value);
        }
        self.declaration =
            declaration::read(value.text).map_err(|error| format!("its declaration: {error}"))?;
        Ok(())
    }
}

struct State(Option<Arc<str>>);

impl HostCallbacks for State {
    fn get(&mut self, topic: u32, _name: &str, _index: u64) -> Option<Value<'_>> {
        self.0.as_deref().filter(|_| topic == topic::STATE).map(Value::text)
    }

    fn put(&mut self, topic: u32, _name: &str, value: Value) -> Result<(), String> {
        if topic == topic::STATE {
            self.0 = Some(value.text.into());
        }
        Ok(())
    }
}
