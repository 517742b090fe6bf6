//! The shim's declarations. Each mirrors the one of the same name in `shim/script.cpp`.

use std::ffi::{CStr, c_char, c_void};

use tch::Tensor;
use torch_sys::C_tensor;

use crate::Error;

#[derive(Clone, Copy, PartialEq)]
#[repr(i32)]
#[allow(dead_code, reason = "the shim constructs them")]
pub enum Tag {
    Failure,
    Parameter,
    Buffer,
    Submodule,
    RequiredArgument,
    OptionalArgument,
    Traced,
    AutocastBlock,
    Unkept,
    Keyed,
    Unkeyed,
}

/// One thing that the shim told.
pub struct Item {
    pub tag: Tag,
    pub name: String,
    pub type_name: String,
    pub tensor: Option<Tensor>,
}

#[repr(C)]
pub struct Sink {
    items: *mut c_void,
    push: unsafe extern "C" fn(*mut c_void, Tag, *const c_char, *const c_char, *const C_tensor),
}

/// Collects what the shim tells during `call`, which must not keep the sink.
pub fn listen(call: impl FnOnce(Sink)) -> Result<Vec<Item>, Error> {
    let mut items: Vec<Item> = Vec::new();
    call(Sink { items: (&raw mut items).cast(), push });
    match items.iter().find(|item| item.tag == Tag::Failure) {
        Some(failure) => Err(Error::new(&failure.name)),
        None => Ok(items),
    }
}

unsafe extern "C" fn push(
    items: *mut c_void,
    tag: Tag,
    name: *const c_char,
    type_name: *const c_char,
    tensor: *const C_tensor,
) {
    // SAFETY: the shim passes terminated strings, which live for this call.
    let text = |text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned();
    // SAFETY: it is a live tensor, and is only read.
    let tensor = (!tensor.is_null()).then(|| unsafe { Tensor::clone_from_ptr(tensor.cast_mut()) });
    let item = Item { tag, name: text(name), type_name: text(type_name), tensor };
    // SAFETY: `items` is the list in `listen`, which doesn't touch it until the shim returns.
    unsafe { &mut *items.cast::<Vec<Item>>() }.push(item);
}

unsafe extern "C" {
    pub fn script_load(path: *const c_char, gpu: i32, sink: Sink) -> *mut c_void;
    pub fn script_free(script: *mut c_void);
    pub fn script_set_training(script: *mut c_void, modes: *const bool, sink: Sink);
    pub fn script_call(script: *mut c_void, given: *const *const C_tensor, sink: Sink);
}
