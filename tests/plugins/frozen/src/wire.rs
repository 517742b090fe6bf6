//! As little as it takes to speak through the frozen declarations.

use std::ffi::c_void;
use std::{ptr, slice};

use orchestrator_plugin::tch::Tensor;

use crate::abi::{Call, Moment, Plugin, RawValue, Str};

pub const fn str(text: &str) -> Str {
    Str { ptr: text.as_ptr(), len: text.len() }
}

pub const EMPTY: RawValue = RawValue {
    size: size_of::<RawValue>(),
    // SAFETY: numbers and raw pointers may be zero.
    ..unsafe { std::mem::zeroed() }
};

/// A hook's call, which is live for as long as the hook has it.
pub struct Wire(Call);

impl Wire {
    pub fn moment(&self) -> Moment {
        // SAFETY: the host keeps it alive during the call.
        unsafe { *self.0.moment }
    }

    fn get(&self, topic: u32, name: &str) -> RawValue {
        // SAFETY: the call is live, and the value is copied at once.
        let value = unsafe { (self.0.get)(self.0.context, topic, str(name), 0).as_ref() };
        *value.unwrap_or_else(|| panic!("topic {topic} has no `{name}`"))
    }

    pub fn number(&self, topic: u32, name: &str) -> f64 {
        self.get(topic, name).number
    }

    pub fn text(&self, topic: u32, name: &str) -> String {
        let Str { ptr, len } = self.get(topic, name).text;
        // SAFETY: it is valid until the next `get` or `put`.
        String::from_utf8_lossy(unsafe { slice::from_raw_parts(ptr, len) }).into()
    }

    pub fn array<const WIDTH: usize>(
        &self,
        topic: u32,
        name: &str,
        dtype: u32,
    ) -> Vec<[u8; WIDTH]> {
        let value = self.get(topic, name);
        assert_eq!(value.dtype, dtype);
        // SAFETY: as in `text`.
        unsafe { slice::from_raw_parts(value.bytes, value.byte_count) }.as_chunks().0.to_vec()
    }

    pub fn tensor(&self, topic: u32, name: &str) -> Tensor {
        // SAFETY: as in `text`; this makes a shallow copy.
        unsafe { Tensor::clone_from_ptr(self.get(topic, name).tensor.cast_mut().cast()) }
    }

    pub fn put(&self, topic: u32, name: &str, value: RawValue) {
        // SAFETY: the call is live, and so is what our values point at.
        unsafe { (self.0.put)(self.0.context, topic, str(name), &value) }
    }

    pub fn put_text(&self, topic: u32, text: &str) {
        self.put(topic, "", RawValue { text: str(text), ..EMPTY });
    }

    pub fn put_tensor(&self, topic: u32, name: &str, tensor: &Tensor) {
        self.put(topic, name, RawValue { tensor: tensor.as_ptr().cast(), ..EMPTY });
    }
}

pub trait Hooks: Sized {
    fn create(wire: &Wire) -> Self;

    /// Both `on_event` and `work`.
    fn act(&mut self, wire: &Wire);

    fn save_state(&mut self, _: &Wire) {}

    fn load_state(&mut self, _: &Wire) {}
}

macro_rules! hook {
    ($name:ident) => {
        unsafe extern "C" fn $name<H: Hooks>(instance: *mut c_void, call: *const Call) {
            // SAFETY: the host passes what `create` returned, with a live call.
            unsafe { (*instance.cast::<H>()).$name(&Wire(*call)) }
        }
    };
}

hook!(act);
hook!(save_state);
hook!(load_state);

unsafe extern "C" fn create<H: Hooks>(call: *const Call) -> *mut c_void {
    // SAFETY: the host passes a live call.
    ptr::from_mut(Box::leak(Box::new(H::create(&Wire(unsafe { *call }))))).cast()
}

pub const fn describe<H: Hooks>(kind: u32, name: &'static str) -> Plugin {
    Plugin {
        size: size_of::<Plugin>(),
        kind,
        name: str(name),
        create: Some(create::<H>),
        destroy: None,
        on_event: Some(act::<H>),
        work: Some(act::<H>),
        save_state: Some(save_state::<H>),
        load_state: Some(load_state::<H>),
    }
}
