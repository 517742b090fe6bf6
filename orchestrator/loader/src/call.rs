//! One call into a plugin: the host functions that it calls back, and what they reach.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use orchestrator_abi::{self as abi, Growing, RawValue, Str, Value};
use orchestrator_vocabulary::{EventKind, Phase};

use crate::Fault;

/// What a plugin can read and hand over during a call, by [`topic`](orchestrator_abi::topic).
pub trait HostCallbacks {
    fn get(&mut self, _topic: u32, _name: &str, _index: u64) -> Option<Value<'_>> {
        None
    }

    /// An error fails the call, once the plugin has returned.
    fn put(&mut self, _topic: u32, _name: &str, _value: Value) -> Result<(), String> {
        Ok(())
    }
}

pub struct NoCallbacks;

impl HostCallbacks for NoCallbacks {}

/// Where the run is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment<'a> {
    pub event: Option<EventKind>,
    pub phase: Option<Phase>,
    pub epoch: u64,
    pub step: u64,
    pub batch: u64,
    pub count: u64,
    pub stage: Option<&'a str>,
    pub leader: bool,
}

struct Context<'a> {
    callbacks: &'a mut dyn HostCallbacks,
    value: Option<RawValue>,
    texts: Vec<Str>,
    fault: Option<Fault>,
}

/// Runs `hook` with a call that reaches `callbacks`. The fault lacks its plugin and hook.
pub(crate) fn with_call<R>(
    moment: &Moment,
    callbacks: &mut dyn HostCallbacks,
    hook: impl FnOnce(*const abi::Call) -> R,
) -> (R, Option<Fault>) {
    let moment = abi::Moment {
        size: size_of::<abi::Moment>(),
        event: moment.event.map_or(0, |event| event as u32),
        phase: moment.phase.map_or(0, |phase| phase as u32),
        epoch: moment.epoch,
        step: moment.step,
        batch: moment.batch,
        count: moment.count,
        stage: Str::new(moment.stage.unwrap_or_default()),
        leader: moment.leader.into(),
        reserved: 0,
    };
    let mut context = Context { callbacks, value: None, texts: Vec::new(), fault: None };
    let call = abi::Call {
        size: size_of::<abi::Call>(),
        context: (&raw mut context).cast(),
        moment: &moment,
        get,
        put,
        fail,
    };
    (hook(&call), context.fault)
}

/// A panic can't unwind through the plugin, and would abort. tch panics when libtorch fails.
fn unless_it_panics<R>(fault: &mut Option<Fault>, work: impl FnOnce() -> R) -> Option<R> {
    let keep = |payload: Box<dyn Any + Send>| {
        let message =
            format!("the orchestrator couldn't serve it: {}", Fault::panic_message(&*payload));
        fault.get_or_insert(Fault { message, ..Fault::default() });
    };
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(keep).ok()
}

unsafe extern "C" fn get(
    context: *mut c_void,
    topic: u32,
    name: Str,
    index: u64,
) -> *const RawValue {
    // SAFETY: the plugin passes back our context, on the calling thread, with a live name.
    let (context, name) = unsafe { (&mut *context.cast::<Context>(), name.as_str()) };
    let Context { callbacks, texts, fault, .. } = context;
    context.value =
        unless_it_panics(fault, || Some(callbacks.get(topic, name, index)?.to_raw(texts)))
            .flatten();
    context.value.as_ref().map_or(ptr::null(), ptr::from_ref)
}

unsafe extern "C" fn put(context: *mut c_void, topic: u32, name: Str, value: *const RawValue) {
    // SAFETY: as in `get`; the value is live until we return.
    let (context, name, given) = unsafe {
        let given = RawValue::read(value).map(|raw| Value::from_raw(&raw));
        (&mut *context.cast::<Context>(), name.as_str(), given)
    };
    let taken = match given.or_else(|| value.is_null().then(Value::default)) {
        Some(given) => {
            let put = || context.callbacks.put(topic, name, given);
            unless_it_panics(&mut context.fault, put).unwrap_or(Ok(()))
        }
        None => Err(format!("it put a value, `{name}`, without setting its `size`")),
    };
    if let Err(message) = taken {
        context.fault.get_or_insert(Fault { message, ..Fault::default() });
    }
}

unsafe extern "C" fn fail(context: *mut c_void, fault: *const abi::Fault) {
    // SAFETY: as in `get`; the fault is live until we return.
    let (context, fault) = unsafe { (&mut *context.cast::<Context>(), abi::Fault::read(fault)) };
    let Some(fault) = fault else {
        let message = "it gave a fault without setting its `size`".into();
        context.fault = Some(Fault { message, ..Fault::default() });
        return;
    };
    // SAFETY: so are its texts.
    let [message, key, backtrace] =
        [fault.message, fault.key, fault.backtrace].map(|text| unsafe { text.as_str() });
    context.fault = Some(Fault {
        panicked: fault.panicked != 0,
        message: Fault::without_cpp_stack(message),
        key: (!key.is_empty()).then(|| key.to_owned()),
        backtrace: backtrace.to_owned(),
        ..Fault::default()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Panicking;

    impl HostCallbacks for Panicking {
        fn get(&mut self, _: u32, _: &str, _: u64) -> Option<Value<'_>> {
            panic!("in get")
        }

        fn put(&mut self, _: u32, _: &str, _: Value) -> Result<(), String> {
            panic!("in put")
        }
    }

    #[test]
    fn a_panic_in_a_callback_is_a_fault() {
        let (value, fault) = with_call(&Moment::default(), &mut Panicking, |call| {
            // SAFETY: the call is live, and is used as a plugin would.
            unsafe { ((*call).get)((*call).context, 0, Str::new(""), 0) }
        });
        assert!(value.is_null() && fault.unwrap().message.ends_with("in get"));
        let ((), fault) = with_call(&Moment::default(), &mut Panicking, |call| {
            // SAFETY: as above.
            unsafe { ((*call).put)((*call).context, 0, Str::new(""), ptr::null()) }
        });
        assert!(fault.unwrap().message.ends_with("in put"));
    }
}
