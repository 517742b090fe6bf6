//! Turning errors and panics into faults, so that neither crosses the boundary.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};

use super::Call;
use crate::{Invalid, Result};

thread_local! {
    static IN_HOOK: Cell<bool> = const { Cell::new(false) };
    /// The place and backtrace of this thread's last panic; unwinding carries only its message.
    static TRACE: RefCell<Option<(String, String)>> = const { RefCell::new(None) };
}

/// A library has its own copy of std, so this touches no panic but its own.
pub(super) fn keep_traces() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !IN_HOOK.get() {
            return print(info);
        }
        let place = info.location().map(|place| format!(" (at {place})")).unwrap_or_default();
        TRACE.set(Some((place, Backtrace::force_capture().to_string())));
    }));
}

pub(super) fn guard<T>(call: &Call, hook: impl FnOnce() -> Result<T>) -> Option<T> {
    IN_HOOK.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(hook));
    IN_HOOK.set(false);
    match outcome {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => match error.downcast_ref::<Invalid>() {
            Some(invalid) => call.fail(false, &invalid.message, &invalid.key, ""),
            None => call.fail(false, &format!("{error:#}"), "", ""),
        },
        Err(payload) => {
            let message = payload.downcast_ref::<String>().map(String::as_str);
            let message = message.or(payload.downcast_ref::<&str>().copied());
            let (place, backtrace) = TRACE.take().unwrap_or_default();
            call.fail(true, &format!("{}{place}", message.unwrap_or("no message")), "", &backtrace);
        }
    }
    None
}
