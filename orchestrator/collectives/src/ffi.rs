//! The shim's declarations. Each mirrors the one of the same name in `shim/`.

use std::ffi::{c_char, c_int};

pub use orchestrator_torch_ext::{Addresses, Failure, TensorRefs};
use torch_sys::C_tensor;

#[repr(C)]
pub struct StoreOptions {
    pub host: *const c_char,
    pub prefix: *const c_char,
    pub address: *const c_char,
    pub timeout_ms: i64,
    pub listener: c_int,
    pub rank: c_int,
    pub world_size: c_int,
    pub port: u16,
}

/// As `Order::additions`.
#[repr(C)]
pub struct Additions {
    pub data: *const [i64; 4],
    pub count: usize,
}

impl Additions {
    pub fn of(additions: &[[i64; 4]]) -> Self {
        Self { data: additions.as_ptr(), count: additions.len() }
    }
}

#[repr(C)]
pub struct Store {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct Group {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct Buckets {
    _opaque: [u8; 0],
}

// SAFETY: the signatures are the shim's.
unsafe extern "C" {
    pub fn shim_store_open(options: &StoreOptions, out: &mut *mut Store) -> Failure;
    pub fn shim_store_free(store: *mut Store);
    pub fn shim_group_gloo(store: *mut Store, out: &mut *mut Group) -> Failure;
    pub fn shim_group_nccl(store: *mut Store, gpu: c_int, out: &mut *mut Group) -> Failure;
    pub fn shim_group_abort(group: *const Group) -> Failure;
    pub fn shim_group_free(group: *mut Group);
    pub fn shim_sum(group: *const Group, terms: *const C_tensor, order: Additions) -> Failure;
    pub fn shim_exchange(
        group: *const Group,
        received: *const C_tensor,
        received_from: *const i64,
        sent: *const C_tensor,
        sent_to: *const i64,
    ) -> Failure;
    pub fn shim_broadcast(group: *const Group, tensor: *const C_tensor, root: u32) -> Failure;

    pub fn shim_buckets_new(
        group: *const Group,
        buckets: TensorRefs,
        places: TensorRefs,
        bucket_of: *const usize,
        heard: TensorRefs,
        order: Additions,
        out: &mut *mut Buckets,
    ) -> Failure;
    pub fn shim_buckets_free(buckets: *mut Buckets);
    pub fn shim_buckets_listen(buckets: *const Buckets, earlier: TensorRefs) -> Failure;
    pub fn shim_buckets_stop_listening(buckets: *const Buckets) -> usize;
    pub fn shim_buckets_start_rest(buckets: *const Buckets, gradients: TensorRefs) -> Failure;
    pub fn shim_buckets_start_norms(
        buckets: *const Buckets,
        p: f64,
        out: &mut *mut C_tensor,
    ) -> Failure;
    pub fn shim_buckets_wait(buckets: *const Buckets) -> Failure;
}
