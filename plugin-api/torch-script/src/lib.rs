//! TorchScript modules, through a small C++ shim. tch's own hide their buffers, rename their
//! parameters and switch all submodules' modes at once.

#![allow(unsafe_code, reason = "this crate is the shim's wrapper")]

mod error;
mod ffi;

use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

pub use error::Error;
use ffi::Tag;
use tch::{Device, Tensor};

/// What `torch.jit.save` wrote, ready to be called.
pub struct Script {
    raw: *mut c_void,
    contents: Contents,
}

/// Names are those of PyTorch's `state_dict`. A tied tensor is listed under each of its names.
#[derive(Default)]
#[non_exhaustive]
pub struct Contents {
    pub parameters: Vec<(String, Tensor)>,
    /// These stay the module's buffers, even where its code assigns new tensors to them.
    pub buffers: Vec<(String, Tensor)>,
    /// The module itself comes first, with an empty name.
    pub submodules: Vec<String>,
    /// Those of `forward`.
    pub arguments: Vec<Argument>,
    /// Whether any of its code was traced.
    pub is_traced: bool,
    /// Whether its code has a `with autocast(…)`. That can't switch off the caller's autocast.
    pub has_autocast_block: bool,
    /// The attributes that its code assigns to, and that are not among `buffers`.
    pub assigned_attributes: Vec<String>,
}

#[non_exhaustive]
pub struct Argument {
    pub name: String,
    /// As in Python, such as `Optional[Tensor]`.
    pub type_name: String,
    pub has_default: bool,
}

/// What `forward` returned, or one element of it if that is a tuple, a list or a dict.
#[non_exhaustive]
pub struct Returned {
    /// Its key in a dict, or its field in a named tuple.
    pub key: Option<String>,
    /// As in Python, such as `NoneType`.
    pub type_name: String,
    pub tensor: Option<Tensor>,
}

// SAFETY: a module belongs to no thread, and only `&mut self` reaches it.
unsafe impl Send for Script {}

impl Script {
    pub fn load(path: &Path, device: Device) -> Result<Self, Error> {
        let gpu = match device {
            Device::Cpu => -1,
            Device::Cuda(index) => index as i32,
            other => return Err(Error::new(&format!("a module can't be put on {other:?}"))),
        };
        let path = CString::new(path.as_os_str().as_bytes());
        let path = path.map_err(|error| Error::new(&error.to_string()))?;
        let mut raw = ptr::null_mut();
        let items = ffi::listen(|sink| {
            // SAFETY: the path is terminated.
            raw = unsafe { ffi::script_load(path.as_ptr(), gpu, sink) };
        })?;
        let mut contents = Contents::default();
        for ffi::Item { tag, name, type_name, tensor } in items {
            match (tag, tensor) {
                (Tag::Parameter, Some(tensor)) => contents.parameters.push((name, tensor)),
                (Tag::Buffer, Some(tensor)) => contents.buffers.push((name, tensor)),
                (Tag::Submodule, _) => contents.submodules.push(name),
                (Tag::RequiredArgument | Tag::OptionalArgument, _) => {
                    let has_default = tag == Tag::OptionalArgument;
                    contents.arguments.push(Argument { name, type_name, has_default });
                }
                (Tag::Traced, _) => contents.is_traced = true,
                (Tag::AutocastBlock, _) => contents.has_autocast_block = true,
                (Tag::Unkept, _) => contents.assigned_attributes.push(name),
                _ => {}
            }
        }
        Ok(Self { raw, contents })
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Puts each submodule, asked about by name, in train or eval mode.
    pub fn set_training(&mut self, trains: impl Fn(&str) -> bool) -> Result<(), Error> {
        let modes: Vec<bool> = self.contents.submodules.iter().map(|name| trains(name)).collect();
        // SAFETY: the module is alive, and there is a mode for each submodule.
        ffi::listen(|sink| unsafe { ffi::script_set_training(self.raw, modes.as_ptr(), sink) })?;
        Ok(())
    }

    /// Calls the module with its hooks, and with graph optimisation off, so that every call rounds
    /// alike. An argument that is `None`, or beyond the end of `arguments`, gets its default.
    pub fn call(&mut self, arguments: &[Option<Tensor>]) -> Result<Vec<Returned>, Error> {
        let address = |index| match arguments.get(index) {
            Some(Some(tensor)) => Tensor::as_ptr(tensor),
            _ => ptr::null(),
        };
        let given: Vec<_> = (0..self.contents.arguments.len()).map(address).collect();
        // SAFETY: the module is alive, and each of its arguments has a borrowed tensor or null.
        let items =
            ffi::listen(|sink| unsafe { ffi::script_call(self.raw, given.as_ptr(), sink) })?;
        let returned = |ffi::Item { tag, name, type_name, tensor }| Returned {
            key: (tag == Tag::Keyed).then_some(name),
            type_name,
            tensor,
        };
        Ok(items.into_iter().map(returned).collect())
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // SAFETY: `script_load` made it, and nothing uses it after this.
        unsafe { ffi::script_free(self.raw) }
    }
}
