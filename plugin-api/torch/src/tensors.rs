//! How tensors cross the C ABI. The engine uses the same functions from its side.

#![allow(unsafe_code)]

use orchestrator_abi::{ArrayRef, TensorRef, Value};
use orchestrator_plugin_base::boundary::Call;
use tch::{Kind, Tensor};

use crate::DType;

pub fn lend(tensor: &Tensor) -> Value<'_> {
    // SAFETY: the result borrows the tensor that it points at.
    Value { tensor: unsafe { TensorRef::new(tensor.as_ptr().cast()) }, ..Value::default() }
}

/// A handle of our own on the same tensor, graph included.
pub fn adopt(tensor: TensorRef) -> Tensor {
    // SAFETY: a `TensorRef` is a live tensor of this process's libtorch, and is only read here.
    unsafe { Tensor::clone_from_ptr(tensor.as_ptr().cast_mut().cast()) }
}

pub(crate) fn tensor(call: &Call, topic: u32, name: &str) -> Option<Tensor> {
    call.get(topic, name, 0, |value| value.tensor.map(adopt))
}

pub(crate) fn tensors(call: &Call, topic: u32) -> Vec<(String, Tensor)> {
    let names = call.names(topic).into_iter();
    names.filter_map(|name| tensor(call, topic, &name).map(|tensor| (name, tensor))).collect()
}

const KINDS: [(DType, Kind); 10] = [
    (DType::Bool, Kind::Bool),
    (DType::U8, Kind::Uint8),
    (DType::I8, Kind::Int8),
    (DType::I16, Kind::Int16),
    (DType::I32, Kind::Int),
    (DType::I64, Kind::Int64),
    (DType::F16, Kind::Half),
    (DType::Bf16, Kind::BFloat16),
    (DType::F32, Kind::Float),
    (DType::F64, Kind::Double),
];

pub fn dtype_of(kind: Kind) -> Option<DType> {
    KINDS.iter().find(|pair| pair.1 == kind).map(|pair| pair.0)
}

/// Copies the bytes into libtorch's own, aligned memory. `None` if they don't fill the shape.
pub fn tensor_from(array: ArrayRef) -> Option<Tensor> {
    let kind = KINDS.iter().find(|pair| pair.0 as u32 == array.dtype)?.1;
    let mut sizes = array.shape.iter().map(|size| usize::try_from(*size).ok());
    let bytes = sizes.try_fold(kind.elt_size_in_bytes(), |bytes, size| bytes.checked_mul(size?))?;
    // tch's own way would fill the tensor with zeros first.
    let tensor = (bytes == array.bytes.len())
        .then(|| Tensor::empty(array.shape, (kind, tch::Device::Cpu)))?;
    if bytes > 0 {
        // SAFETY: the tensor is new, contiguous, on the CPU, and as long as the bytes.
        unsafe { array.bytes.as_ptr().copy_to_nonoverlapping(tensor.data_ptr().cast(), bytes) };
    }
    Some(tensor)
}
