//! The shim's declarations. Each mirrors the one of the same name in `shim/`.

use std::borrow::Borrow;
use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;

use tch::Tensor;
use torch_sys::C_tensor;

use crate::{Error, Result};

/// Null, or a message that the shim allocated. Only the shim makes one.
#[must_use]
#[repr(transparent)]
pub struct Failure(*const c_char);

impl Failure {
    pub fn check(self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: the shim returns a terminated string, which is ours until it is freed.
        let error = Error::new(unsafe { CStr::from_ptr(self.0) }.to_string_lossy());
        // SAFETY: `self` is consumed, so the string is freed once.
        unsafe { shim_free_failure(self.0) };
        Err(error)
    }
}

/// The addresses of tensors that live for `'a`.
pub struct Addresses<'a>(Vec<*const C_tensor>, PhantomData<&'a Tensor>);

impl<'a> Addresses<'a> {
    pub fn of(tensors: &'a [impl Borrow<Tensor>]) -> Self {
        Self(tensors.iter().map(|tensor| tensor.borrow().as_ptr()).collect(), PhantomData)
    }

    /// Only for the shim's functions that expect null among them.
    pub fn with_gaps(tensors: impl IntoIterator<Item = Option<&'a Tensor>>) -> Self {
        let address = |tensor: Option<&Tensor>| tensor.map_or(std::ptr::null(), Tensor::as_ptr);
        Self(tensors.into_iter().map(address).collect(), PhantomData)
    }

    pub fn refs(&self) -> TensorRefs<'_> {
        TensorRefs { data: self.0.as_ptr(), count: self.0.len(), lender: PhantomData }
    }
}

#[repr(C)]
pub struct TensorRefs<'a> {
    data: *const *const C_tensor,
    count: usize,
    lender: PhantomData<&'a ()>,
}

#[repr(i32)]
pub enum Op {
    Copy,
    Add,
    Lerp,
    MulEach,
    DivEach,
    Maximum,
    AddProduct,
    AddQuotient,
    Fill,
    AddNumber,
    Mul,
    ClampMin,
    ClampMax,
    Sqrt,
    Abs,
    Sign,
}

#[repr(C)]
pub struct AutocastMode {
    pub cuda: bool,
    pub enabled: bool,
    /// A `c10::ScalarType`.
    pub dtype: i8,
}

#[repr(C)]
pub struct CudaOptions {
    pub deterministic: bool,
    /// For matrix products.
    pub tf32: bool,
    pub cudnn_benchmark: bool,
}

/// In bytes.
#[derive(Default)]
#[repr(C)]
pub struct CudaMemory {
    pub allocated: u64,
    /// The most that was ever allocated.
    pub peak: u64,
    /// With what is kept for later allocations.
    pub reserved: u64,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SgdStep {
    pub lr: f64,
    pub momentum: f64,
    pub dampening: f64,
    pub weight_decay: f64,
    pub nesterov: bool,
    pub maximize: bool,
    /// The buffers start as the gradients, undamped.
    pub first: bool,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AdamStep {
    pub lr: f64,
    pub beta1: f64,
    pub beta2: f64,
    pub eps: f64,
    pub weight_decay: f64,
    /// The number of this update, from 1.
    pub step: f64,
    /// AdamW's weight decay.
    pub decoupled: bool,
    pub maximize: bool,
}

// SAFETY: the signatures are the shim's. Those marked `safe` take only values and borrows that
// their types keep alive, and check every length and shape themselves.
unsafe extern "C" {
    fn shim_free_failure(failure: *const c_char);

    pub fn shim_gradients(
        terms: TensorRefs,
        factors: *const f64,
        parameters: TensorRefs,
        keep_graph: bool,
        out: *mut *mut C_tensor,
    ) -> Failure;
    pub safe fn shim_prefer_deterministic() -> Failure;
    pub safe fn shim_set_flush_denormal(on: bool) -> bool;
    pub safe fn shim_swap_autocast(mode: &mut AutocastMode) -> Failure;

    pub safe fn shim_cuda_start(gpu: c_int, options: CudaOptions) -> Failure;
    pub safe fn shim_cuda_follow_uploads(gpu: c_int) -> Failure;
    pub safe fn shim_cuda_memory(gpu: c_int, out: &mut CudaMemory) -> Failure;
    pub safe fn shim_cuda_free_bytes(gpu: c_int, out: &mut u64) -> Failure;
    pub safe fn shim_before_terminate(handler: extern "C" fn());
    pub safe fn shim_cuda_try(gpu: c_int) -> Failure;
    pub safe fn shim_cuda_wait(gpu: c_int) -> Failure;
    pub fn shim_cuda_upload(
        tensor: *const C_tensor,
        gpu: c_int,
        out: &mut *mut C_tensor,
    ) -> Failure;

    pub safe fn shim_foreach(
        op: Op,
        targets: TensorRefs,
        a: TensorRefs,
        b: TensorRefs,
        value: f64,
    ) -> Failure;
    pub fn shim_numbers(tensors: TensorRefs, out: *mut f64) -> Failure;
    pub fn shim_totals(tensors: TensorRefs, out: *mut f64) -> Failure;
    pub fn shim_norms(tensors: TensorRefs, p: f64, out: *mut f64) -> Failure;
    pub safe fn shim_start_norms(tensors: TensorRefs, p: f64, out: &mut *mut C_tensor) -> Failure;
    pub safe fn shim_all_finite(tensors: TensorRefs, out: &mut bool) -> Failure;
    pub safe fn shim_fused_sgd(
        parameters: TensorRefs,
        gradients: TensorRefs,
        buffers: TensorRefs,
        step: &SgdStep,
    ) -> Failure;
    pub safe fn shim_fused_adam(
        parameters: TensorRefs,
        gradients: TensorRefs,
        means: TensorRefs,
        squares: TensorRefs,
        maxima: TensorRefs,
        counter: TensorRefs,
        step: &AdamStep,
    ) -> Failure;
}
