//! libtorch's profiler. It follows the thread that started it, and the work which that hands on.

#![allow(unsafe_code, reason = "this crate is its shim's wrapper")]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orchestrator_torch_ext::{Error, Failure, Result};

unsafe extern "C" {
    safe fn profiler_start(has_gpu: bool) -> Failure;
    fn profiler_stop(path: *const c_char) -> Failure;
    fn profiler_open_range(name: *const c_char) -> *mut c_void;
    fn profiler_close_range(range: *mut c_void);
}

thread_local! {
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
}

pub fn start(has_gpu: bool) -> Result<()> {
    profiler_start(has_gpu).check().inspect(|()| IS_TRACING.set(true))
}

/// Writes what it has seen as a Chrome trace.
pub fn stop(path: &Path) -> Result<()> {
    IS_TRACING.set(false);
    let path =
        CString::new(path.as_os_str().as_bytes()).map_err(|it| Error::new(it.to_string()))?;
    // SAFETY: the string outlives the call.
    unsafe { profiler_stop(path.as_ptr()) }.check()
}

/// A named span of the trace, which lasts until this is dropped.
pub struct Range(*mut c_void);

/// It costs next to nothing while there is no trace.
pub fn range(name: &'static CStr) -> Option<Range> {
    // SAFETY: the name lives for ever.
    IS_TRACING.get().then(|| Range(unsafe { profiler_open_range(name.as_ptr()) }))
}

pub fn during<R>(name: &'static CStr, work: impl FnOnce() -> R) -> R {
    let _range = range(name);
    work()
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: the shim made it, on this thread, and it is released once.
        unsafe { profiler_close_range(self.0) }
    }
}
