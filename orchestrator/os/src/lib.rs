//! The operating-system calls that need `unsafe`, so that no other part of a run does.

#![allow(unsafe_code)]

mod child;
mod cores;
mod heap;
mod own;
mod shared;

pub use child::{Ending, kill_group, prepare_child, wait_and_sweep};
pub use cores::{allowed_cores, bind_child};
pub use heap::{keep_freed_memory, prefer_huge_pages};
pub use own::{
    STOP_SIGNALS, adopt_fd, exit_with_children, on_stop_signal, survive_file_size_limit,
    suspend_with_children, take_channel, wait_for_hang_up,
};
pub use shared::{SharedWords, memory_file, reserve};
