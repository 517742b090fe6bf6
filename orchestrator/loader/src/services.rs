//! What this process offers to plugins between calls: a log, and a watch for stalls.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use orchestrator_abi::{Host, Str, level};

pub struct Services {
    pub log_level: u32,
    /// Gets the level, the plugin's name and the message.
    pub log: Box<dyn Fn(u32, &str, &str) + Send + Sync>,
    pub progress: Box<dyn Fn() + Send + Sync>,
}

static SERVICES: OnceLock<Services> = OnceLock::new();

thread_local! {
    /// The plugin that this thread is calling.
    pub(crate) static CALLING: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// Call it once, before any library is loaded.
pub fn provide(services: Services) {
    let _ = SERVICES.set(services);
}

/// Lines from a library's own threads are logged under `name`.
pub(crate) fn host(name: &str) -> &'static Host {
    Box::leak(Box::new(Host {
        size: size_of::<Host>(),
        context: Box::into_raw(Box::new(name.to_owned())).cast(),
        log_level: SERVICES.get().map_or(level::WARN, |services| services.log_level),
        log,
        progress,
    }))
}

unsafe extern "C" fn log(context: *const c_void, level: u32, message: Str) {
    // SAFETY: `context` is the name leaked in `host`, and the message outlives this call.
    let (library, message) = unsafe { (&*context.cast::<String>(), message.as_str()) };
    // A thread-local destructor may log after `CALLING` is gone.
    let calling = CALLING.try_with(|name| name.borrow().clone()).ok().flatten();
    if let Some(services) = SERVICES.get() {
        (services.log)(level, calling.as_deref().unwrap_or(library), message);
    }
}

extern "C" fn progress() {
    if let Some(services) = SERVICES.get() {
        (services.progress)();
    }
}
