//! The declarations of version 1.0. Never change them: they stand for plugins already built.

#![allow(dead_code)]

use std::ffi::c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Str {
    pub ptr: *const u8,
    pub len: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Library {
    pub size: usize,
    pub major: u32,
    pub minor: u32,
    pub libtorch: [u32; 3],
    pub plugin_count: u32,
    pub plugins: *const *const Plugin,
    pub attach: Option<unsafe extern "C" fn(host: *const Host)>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Host {
    pub size: usize,
    pub context: *const c_void,
    pub log_level: u32,
    pub log: unsafe extern "C" fn(context: *const c_void, level: u32, message: Str),
    pub progress: unsafe extern "C" fn(),
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Plugin {
    pub size: usize,
    pub kind: u32,
    pub name: Str,
    pub create: Option<unsafe extern "C" fn(call: *const Call) -> *mut c_void>,
    pub destroy: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    pub on_event: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    pub work: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    pub save_state: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
    pub load_state: Option<unsafe extern "C" fn(instance: *mut c_void, call: *const Call)>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Call {
    pub size: usize,
    pub context: *mut c_void,
    pub moment: *const Moment,
    pub get: unsafe extern "C" fn(
        context: *mut c_void,
        topic: u32,
        name: Str,
        index: u64,
    ) -> *const RawValue,
    pub put:
        unsafe extern "C" fn(context: *mut c_void, topic: u32, name: Str, value: *const RawValue),
    pub fail: unsafe extern "C" fn(context: *mut c_void, fault: *const Fault),
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Moment {
    pub size: usize,
    pub event: u32,
    pub phase: u32,
    pub epoch: u64,
    pub step: u64,
    pub batch: u64,
    pub count: u64,
    pub stage: Str,
    pub leader: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawValue {
    pub size: usize,
    pub number: f64,
    pub weight: f64,
    pub text: Str,
    pub texts: *const Str,
    pub text_count: usize,
    pub bytes: *const u8,
    pub byte_count: usize,
    pub shape: *const i64,
    pub dimensions: u32,
    pub dtype: u32,
    pub tensor: *const c_void,
    pub weights: *const c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fault {
    pub size: usize,
    pub panicked: u32,
    pub message: Str,
    pub key: Str,
    pub backtrace: Str,
}

pub mod kind {
    pub const MODEL: u32 = 1;
    pub const HANDLER: u32 = 2;
    pub const BACKGROUND_HANDLER: u32 = 3;
    pub const DATASET: u32 = 4;
    pub const OPTIMIZER: u32 = 5;
}

pub mod topic {
    pub const SETUP: u32 = 1;
    pub const DECLARATION: u32 = 2;
    pub const STATE: u32 = 3;
    pub const PARAMETER: u32 = 4;
    pub const BUFFER: u32 = 5;
    pub const GRADIENT: u32 = 6;
    pub const FIELD: u32 = 7;
    pub const SAMPLES: u32 = 8;
    pub const OUTPUT: u32 = 9;
    pub const LOSS: u32 = 10;
    pub const METRIC: u32 = 11;
    pub const LEARNING_RATE: u32 = 12;
    pub const REQUEST: u32 = 13;
    pub const DETAIL: u32 = 14;
    pub const GATHERED: u32 = 15;
    pub const GOAL: u32 = 16;
    pub const SAMPLING: u32 = 17;
    pub const PLOTTED: u32 = 18;
    pub const HISTOGRAM: u32 = 19;
    pub const IMAGE: u32 = 20;
    pub const TEXT: u32 = 21;
}
