//! No struct has grown yet, so this one stands for the first that will.

#![allow(unsafe_code)]

use orchestrator_abi::Growing;

#[repr(C)]
struct Grown {
    size: usize,
    first: usize,
    added: usize,
}

// SAFETY: it starts with its size, and zero is valid for the rest.
unsafe impl Growing for Grown {
    const FIRST_SIZE: usize = 16;
}

#[test]
fn a_struct_is_read_as_far_as_both_sides_have_it() {
    let read = |size| {
        let words: [usize; 4] = [size, 1, 2, 3];
        // SAFETY: no size below is more than that of `words`.
        unsafe { Grown::read(words.as_ptr().cast()) }.map(|grown| (grown.first, grown.added))
    };
    assert_eq!([0, 16, 24, 32].map(read), [None, Some((1, 0)), Some((1, 2)), Some((1, 2))]);
}
