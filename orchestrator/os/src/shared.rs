//! Memory that outlives the process that wrote it.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// A file in memory with no name, which vanishes with its last descriptor.
pub fn memory_file(label: &str) -> io::Result<File> {
    Ok(memfd_create(label, MFdFlags::MFD_CLOEXEC)?.into())
}

/// Allocates a memory file's pages, which otherwise makes its first write many times slower.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::empty(), 0, bytes as i64)?)
}

/// A file that several processes map, and touch through atomics alone.
pub struct SharedWords(MmapRaw);

impl SharedWords {
    pub fn map(file: &File) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the map is page-aligned and lives as long as `self`; any bits are a valid atomic,
        // and atomics may change behind a shared reference.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
