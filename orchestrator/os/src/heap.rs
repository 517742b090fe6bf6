//! The C library's allocator, which CPU tensors come from in a Python process.

/// The most that glibc accepts; larger blocks are always mapped by themselves.
const MAPPED_FROM: i32 = 32 << 20;

/// For a block that is about to be filled. One that is mapped anew would take a fault for every page.
pub fn prefer_huge_pages(block: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    if block.len() >= MAPPED_FROM as usize {
        let start = block.as_ptr().align_offset(HUGE_PAGE);
        let length = (block.len() - start) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range is within the block, and this advice changes none of its contents.
        unsafe { libc::madvise(block[start..].as_mut_ptr().cast(), length, libc::MADV_HUGEPAGE) };
    }
}

/// Makes it keep freed blocks. Otherwise it gives large ones back to the kernel, and every step
/// faults the pages of its activations and gradients in anew.
pub fn keep_freed_memory() {
    const KEPT_AT_MOST: i32 = 1 << 30;
    // SAFETY: both only set a threshold, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_FROM);
        libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_AT_MOST);
    }
}
