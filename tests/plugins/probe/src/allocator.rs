//! The whole library runs on an allocator of its own. Its blocks start inside the system's, so the
//! process aborts if either side of the boundary frees what the other allocated.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};

pub static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

#[global_allocator]
static ALLOCATOR: Offset = Offset;

struct Offset;

const MARK: u8 = 0xa5;

fn padded(layout: Layout) -> (Layout, usize) {
    let padding = layout.align().max(64);
    let outer = Layout::from_size_align(layout.size() + padding, layout.align());
    (outer.unwrap_or_else(|_| std::process::abort()), padding)
}

// SAFETY: a block is the aligned end of a system block that is larger by the padding.
unsafe impl GlobalAlloc for Offset {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        let (outer, padding) = padded(layout);
        // SAFETY: the padding lies within the block just allocated.
        unsafe {
            let start = System.alloc(outer);
            if start.is_null() {
                return start;
            }
            start.write_bytes(MARK, padding);
            start.add(padding)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (outer, padding) = padded(layout);
        // SAFETY: the block came from `alloc` with this layout, so the padding precedes it.
        unsafe {
            if block.sub(1).read() != MARK {
                std::process::abort();
            }
            System.dealloc(block.sub(padding), outer);
        }
    }
}
