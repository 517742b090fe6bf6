//! What this process offers to plugins between calls: a log, and a watch for stalls.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use orchestrator_abi::{Host, Str, level};
use orchestrator_protocol::log::{LEVEL_NAMES, wanted_level};
use orchestrator_protocol::message::FromChild;

struct Services {
    process: String,
    log_level: u32,
    console_level: u32,
    to_supervisor: Box<dyn Fn(FromChild) + Send + Sync>,
    progress: Box<dyn Fn() + Send + Sync>,
}

static SERVICES: OnceLock<Services> = OnceLock::new();

thread_local! {
    /// The plugin that this thread is calling.
    pub(crate) static CALLING: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// Call it once, before any library is loaded. Plugins' lines go to standard error, which is this
/// process's log, as far as `RUST_LOG` allows. Warnings go to the supervisor too, and so does all
/// the rest from the `leader`.
pub fn provide(
    process: String,
    leader: bool,
    to_supervisor: impl Fn(FromChild) + Send + Sync + 'static,
    progress: impl Fn() + Send + Sync + 'static,
) {
    let log_level = wanted_level();
    let _ = SERVICES.set(Services {
        process,
        log_level,
        console_level: if leader { log_level } else { level::WARN },
        to_supervisor: Box::new(to_supervisor),
        progress: Box::new(progress),
    });
}

/// The plugins of one library that are in use. A line from one of its own threads may be any of
/// theirs.
pub(crate) type InUse = Mutex<BTreeSet<&'static str>>;

pub(crate) fn host(in_use: &'static InUse) -> &'static Host {
    Box::leak(Box::new(Host {
        size: size_of::<Host>(),
        context: std::ptr::from_ref(in_use).cast(),
        log_level: SERVICES.get().map_or(level::WARN, |services| services.log_level),
        log,
        progress,
    }))
}

unsafe extern "C" fn log(context: *const c_void, level: u32, message: Str) {
    // SAFETY: `context` is the static given to `host`, and the message outlives this call.
    let (in_use, message) = unsafe { (&*context.cast::<InUse>(), message.as_str()) };
    // A thread-local destructor may log after `CALLING` is gone.
    let calling = CALLING.try_with(|name| name.borrow().clone()).ok().flatten();
    let Some(services) = SERVICES.get().filter(|services| level <= services.log_level) else {
        return;
    };
    let any_in_use = || {
        Vec::from_iter(in_use.lock().unwrap_or_else(PoisonError::into_inner).clone()).join(" or ")
    };
    let plugin = calling.map_or_else(any_in_use, |name| name.to_string());
    let text = format!("[{}] {plugin}: {message}", services.process);
    // One write, so that lines from several threads don't mix.
    let _ =
        io::stderr().write_all(format!("{:5} {text}\n", LEVEL_NAMES[level as usize]).as_bytes());
    if level <= services.console_level {
        (services.to_supervisor)(FromChild::Log { level, text });
    }
}

extern "C" fn progress() {
    if let Some(services) = SERVICES.get() {
        (services.progress)();
    }
}
