//! The `#[repr(C)]` structs. The C header is generated from this file, comments included.

use std::ffi::c_void;

/// Borrowed UTF-8, with no terminator. `ptr` may be null when `len` is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Str {
    pub ptr: *const u8,
    pub len: usize,
}

impl Str {
    pub const fn new(text: &str) -> Self {
        Self { ptr: text.as_ptr(), len: text.len() }
    }

    /// Bytes that aren't UTF-8, which a C plugin could send, are cut off where they start.
    ///
    /// # Safety
    /// `ptr` must point at `len` bytes that stay unchanged for `'a`.
    pub unsafe fn as_str<'a>(self) -> &'a str {
        // SAFETY: the caller's promise.
        let bytes = unsafe { crate::slice(self.ptr, self.len) };
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

/// What a library exports. Its first four fields stay where they are in every major version.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Library {
    pub size: usize,
    pub major: u32,
    pub minor: u32,
    /// The libtorch that it was built against; all zeros if it uses no tensors.
    pub libtorch: [u32; 3],
    pub plugin_count: u32,
    pub plugins: *const *const Plugin,
    /// Called once, before any plugin is created. `host` lives as long as the process. May be null.
    pub attach: Option<unsafe extern "C" fn(host: *const Host)>,
}

// SAFETY: a library's descriptor is constant, and points only at constants.
unsafe impl Sync for Library {}

/// Services that any thread of a plugin may call at any time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Host {
    pub size: usize,
    /// To be passed back to `log`.
    pub context: *const c_void,
    /// The most verbose [`level`](crate::level) that the host wants.
    pub log_level: u32,
    /// Writes one line to the run's log.
    pub log: unsafe extern "C" fn(context: *const c_void, level: u32, message: Str),
    /// Says that slow work is still advancing, so that it isn't taken for a stall.
    pub progress: unsafe extern "C" fn(),
}

// SAFETY: a host is constant, and its functions may be called from any thread.
unsafe impl Sync for Host {}
// SAFETY: as above.
unsafe impl Send for Host {}

/// One plugin of a library.
///
/// The host calls an instance from one thread at a time, but not always from the same one. A hook
/// that fails says so through [`Call::fail`] before it returns. A hook may be null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Plugin {
    pub size: usize,
    /// A [`kind`](crate::kind).
    pub kind: u32,
    /// What `type = "..."` picks it by.
    pub name: Str,
    /// Gets `SETUP`; puts `DECLARATION`, and `PARAMETER` and `BUFFER` for tensors that it keeps.
    /// What it returns is passed to the other hooks, unless it failed.
    pub create: Option<unsafe extern "C" fn(call: *const Call) -> *mut c_void>,
    /// The last call. A crash can keep it from coming.
    pub destroy: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    /// An event that the plugin subscribed to.
    pub on_event: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    /// A model's step, a dataset's batch or an optimizer's update.
    pub work: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    /// Puts `STATE`, or nothing if the plugin has none.
    pub save_state: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    /// Gets `STATE`: the text of an earlier `save_state`, perhaps from another process.
    pub load_state: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
}

/// The host's side of one call. It is valid on the calling thread, until the hook returns.
#[repr(C)]
pub struct Call {
    pub size: usize,
    /// To be passed back to `get`, `put` and `fail`.
    pub context: *mut c_void,
    pub moment: *const Moment,
    /// Null if there is no such value. What it returns is valid until the next `get` or `put`.
    /// An empty `name` lists the topic's names in `texts`. `index` is 0 unless the topic uses it.
    pub get: unsafe extern "C" fn(
        context: *mut c_void,
        topic: u32,
        name: Str,
        index: u64,
    ) -> *const RawValue,
    /// The host copies what it needs. A value that it refuses fails the call when the hook
    /// returns. A null `value` is an empty one.
    pub put:
        unsafe extern "C" fn(context: *mut c_void, topic: u32, name: Str, value: *const RawValue),
    /// Makes the call fail when the hook returns.
    pub fail: unsafe extern "C" fn(context: *mut c_void, fault: *const Fault),
}

/// Where the run is.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub size: usize,
    /// 0 outside `on_event`.
    pub event: u32,
    /// 0 outside a phase.
    pub phase: u32,
    /// From 1; 0 before the first.
    pub epoch: u64,
    /// The step in progress; outside a step, the last one completed.
    pub step: u64,
    /// The batch of this phase, from 1; 0 outside a batch.
    pub batch: u64,
    /// What a subscription's `every` divides.
    pub count: u64,
    /// The stage being trained, or empty.
    pub stage: Str,
    /// 1 on the one process that should write files for this event, else 0.
    pub leader: u32,
    /// Zero.
    pub reserved: u32,
}

/// Each [`topic`](crate::topic) says which fields it uses; the others are zero.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RawValue {
    pub size: usize,
    pub number: f64,
    pub weight: f64,
    pub text: Str,
    /// Null unless the value is a list of texts.
    pub texts: *const Str,
    pub text_count: usize,
    /// Null unless the value is an array: contiguous, little-endian, perhaps unaligned.
    pub bytes: *const u8,
    pub byte_count: usize,
    pub shape: *const i64,
    pub dimensions: u32,
    /// The type of an array's elements.
    pub dtype: u32,
    /// A borrowed `at::Tensor*`, or null. To keep it, the receiver makes its own shallow copy.
    pub tensor: *const c_void,
    /// Likewise.
    pub weights: *const c_void,
}

/// Why a hook failed.
#[repr(C)]
pub struct Fault {
    pub size: usize,
    /// 1 for a panic, 0 for an error that the plugin returned.
    pub panicked: u32,
    pub message: Str,
    /// The parameter at fault, if one is.
    pub key: Str,
    pub backtrace: Str,
}
