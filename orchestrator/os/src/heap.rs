//! The C library's allocator, which libtorch's CPU tensors come from.

/// Makes it keep freed blocks. Otherwise it gives large ones back to the kernel, and every step
/// faults the pages of its activations and gradients in anew.
pub fn keep_freed_memory() {
    /// The most that glibc accepts; larger blocks are always mapped by themselves.
    const MAPPED_FROM: i32 = 32 << 20;
    const KEPT_AT_MOST: i32 = 1 << 30;
    // SAFETY: both only set a threshold, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_FROM);
        libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_AT_MOST);
    }
}
