//! The cores that a process may run on, and binding a child to some of them.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};

const SET_BYTES: usize = size_of::<libc::cpu_set_t>();

fn no_cores() -> libc::cpu_set_t {
    // SAFETY: it is an array of bits, and zeros are the empty set.
    unsafe { std::mem::zeroed() }
}

/// The cores that this process may run on; none where the system won't say.
pub fn allowed_cores() -> Vec<usize> {
    let mut set = no_cores();
    // SAFETY: `set` is live and of the size given.
    unsafe { libc::sched_getaffinity(0, SET_BYTES, &mut set) };
    // SAFETY: each index is within the set.
    (0..SET_BYTES * 8).filter(|core| unsafe { libc::CPU_ISSET(*core, &set) }).collect()
}

/// The child and its own children run on `cores`, and it gets SIGTERM when the calling thread ends,
/// however that happens.
pub fn bind_child(command: &mut Command, cores: &[usize]) {
    let (mut set, parent) = (no_cores(), getpid());
    for core in cores.iter().filter(|core| **core < SET_BYTES * 8) {
        // SAFETY: each index is within the set.
        unsafe { libc::CPU_SET(*core, &mut set) };
    }
    let before_exec = move || {
        // SAFETY: `set` is live and of the size given. If it is refused, the child merely roams.
        unsafe { libc::sched_setaffinity(0, SET_BYTES, &set) };
        set_pdeathsig(Signal::SIGTERM)?;
        // A parent that has died already sends nothing.
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the closure neither allocates nor locks, so it may run between fork and exec.
    unsafe { command.pre_exec(before_exec) };
}
