//! Reading a struct that the other side may have compiled shorter or longer.

use std::mem::MaybeUninit;

use crate::{Call, Fault, Host, Library, Moment, Plugin, RawValue};

/// A struct that starts with its own size.
///
/// # Safety
/// Its first field must be that size, as a `usize`, and zero must be valid for every field beyond
/// [`FIRST_SIZE`](Self::FIRST_SIZE): a function added later is an `Option`.
pub unsafe trait Growing: Sized {
    /// Its size in version 1.0.
    const FIRST_SIZE: usize;

    /// A copy, with zeros for the fields that the other side lacks. A reference would claim bytes
    /// that may not be there. `None` if `start` is null, or its size is that of no version.
    ///
    /// # Safety
    /// `start` must be null, or point at as many bytes as its size says, with valid fields.
    unsafe fn read(start: *const Self) -> Option<Self> {
        // SAFETY: the caller's promise, and the implementor's.
        unsafe {
            let size = *start.cast::<usize>().as_ref().filter(|size| **size >= Self::FIRST_SIZE)?;
            let mut copy = MaybeUninit::<Self>::zeroed();
            let shared = size.min(size_of::<Self>());
            copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(start.cast(), shared);
            Some(copy.assume_init())
        }
    }
}

macro_rules! first_sizes {
    ($($name:ident: $size:literal,)*) => {$(
        // SAFETY: each starts with its size, and may gain only fields for which zero is valid.
        unsafe impl Growing for $name {
            const FIRST_SIZE: usize = $size;
        }

        const _: () = assert!(size_of::<$name>() >= $size, "plugins need 64-bit pointers");
    )*};
}

first_sizes! {
    Library: 48,
    Host: 40,
    Plugin: 80,
    Call: 48,
    Moment: 72,
    RawValue: 104,
    Fault: 64,
}
