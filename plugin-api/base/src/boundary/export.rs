//! From a Rust type to the descriptor and functions that the host calls.

use std::ffi::c_void;
use std::ptr;

use orchestrator_abi::{self as abi, Str, Value, topic};
use orchestrator_vocabulary::Declaration;
use serde::de::DeserializeOwned;

use super::panics::guard;
use super::{Call, host};
use crate::{Context, Event, EventKind, Handler, Result, Setup, State, parameters};

/// Exports a library's handlers, each under the name that `type = "…"` picks it by.
///
/// ```
/// # use orchestrator_plugin_base::*;
/// # struct Idle;
/// # impl Handler for Idle {
/// #     type Parameters = NoParameters;
/// #     fn new(_: NoParameters, _: &mut Setup) -> Result<Self> { Ok(Self) }
/// #     fn on_event(&mut self, _: &mut Event) -> Result<()> { Ok(()) }
/// # }
/// export!(handler "idle" => Idle);
/// ```
#[macro_export]
macro_rules! export {
    ($(handler $name:literal => $plugin:ty),+ $(,)?) => {
        $crate::export_library!([0; 3], $($name => $crate::boundary::handler<$plugin>),+);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_library {
    ($libtorch:expr, $($name:literal => $hooks:ty),+) => {
        #[unsafe(export_name = "orchestrator_library")]
        static ORCHESTRATOR_LIBRARY: $crate::boundary::abi::Library = $crate::boundary::library(
            $libtorch,
            &[$(&const { $crate::boundary::describe::<$hooks>($name) }),+],
        );
    };
}

/// What all four kinds of plugin come down to.
pub trait Hooks: Sized + Send + 'static {
    const KIND: u32;

    fn create(call: &Call) -> Result<Self>;

    fn on_event(&mut self, _event: &mut Event) -> Result<()> {
        Ok(())
    }

    fn work(&mut self, _call: &Call) -> Result<()> {
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        None
    }
}

pub struct HandlerHooks<H>(pub(crate) H);

impl<H: Handler> Hooks for HandlerHooks<H> {
    const KIND: u32 = match H::BACKGROUND {
        true => abi::kind::BACKGROUND_HANDLER,
        false => abi::kind::HANDLER,
    };

    fn create(call: &Call) -> Result<Self> {
        construct(call, H::new).map(Self)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        self.0.on_event(event)
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        self.0.state()
    }
}

/// Runs an author's constructor with its parameters, and passes on what it declared.
pub fn construct<P: DeserializeOwned, T>(
    call: &Call,
    new: impl FnOnce(P, &mut Setup) -> Result<T>,
) -> Result<T> {
    let json =
        |name| call.text(topic::SETUP, name).with_context(|| format!("the host sent no {name}"));
    let mut setup = Setup {
        run_context: serde_json::from_str(&json("surroundings")?)?,
        variables: serde_json::from_str(&json("variables")?)?,
        declaration: Declaration::default(),
    };
    let plugin = new(parameters::parse(&json("parameters")?)?, &mut setup)?;
    call.put(topic::DECLARATION, "", &Value::text(&serde_json::to_string(&setup.declaration)?));
    Ok(plugin)
}

pub const fn library(libtorch: [u32; 3], plugins: &'static [&'static abi::Plugin]) -> abi::Library {
    abi::Library {
        size: size_of::<abi::Library>(),
        major: abi::MAJOR,
        minor: abi::MINOR,
        libtorch,
        plugin_count: plugins.len() as u32,
        plugins: plugins.as_ptr().cast(),
        attach: Some(host::attach),
    }
}

pub const fn describe<H: Hooks>(name: &'static str) -> abi::Plugin {
    abi::Plugin {
        size: size_of::<abi::Plugin>(),
        kind: H::KIND,
        name: Str::new(name),
        create: Some(create::<H>),
        destroy: Some(destroy::<H>),
        on_event: Some(on_event::<H>),
        work: Some(work::<H>),
        save_state: Some(save_state::<H>),
        load_state: Some(load_state::<H>),
    }
}

unsafe extern "C" fn create<H: Hooks>(call: *const abi::Call) -> *mut c_void {
    // SAFETY: the host's argument to this hook.
    let call = unsafe { Call::new(call) };
    guard(&call, || H::create(&call))
        .map_or(ptr::null_mut(), |hooks| Box::into_raw(Box::new(hooks)).cast())
}

unsafe extern "C" fn destroy<H: Hooks>(instance: *mut c_void, call: *const abi::Call) {
    // SAFETY: the host gives back what `create` returned, once, with its argument to this hook.
    let (hooks, call) = unsafe { (Box::from_raw(instance.cast::<H>()), Call::new(call)) };
    guard(&call, || {
        drop(hooks);
        Ok(())
    });
}

/// Defines a hook that borrows its instance.
macro_rules! hook {
    ($name:ident, |$hooks:ident, $call:ident| $body:expr) => {
        unsafe extern "C" fn $name<H: Hooks>(instance: *mut c_void, call: *const abi::Call) {
            // SAFETY: the host passes what `create` returned, from one thread at a time, with its
            // argument to this hook.
            let ($hooks, $call) = unsafe { (&mut *instance.cast::<H>(), &Call::new(call)) };
            guard($call, || $body);
        }
    };
}

pub(crate) fn deliver(hooks: &mut impl Hooks, call: &Call) -> Result<()> {
    match EventKind::from_code(call.moment().event) {
        Some(kind) => hooks.on_event(&mut Event { kind, call }),
        None => Ok(()),
    }
}

hook!(on_event, |hooks, call| deliver(hooks, call));

hook!(work, |hooks, call| hooks.work(call));

hook!(save_state, |hooks, call| {
    if let Some(state) = hooks.state() {
        call.put(topic::STATE, "", &Value::text(&state.save()?));
    }
    Ok(())
});

hook!(load_state, |hooks, call| match (hooks.state(), call.text(topic::STATE, "saved")) {
    (Some(state), Some(saved)) => state.load(&saved).context("its saved state no longer fits"),
    _ => Ok(()),
});
