//! The cores that a process may run on, and binding a child to some of them.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpid, getppid};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The cores that this process may run on; none where the system won't say.
pub fn allowed_cores() -> Vec<usize> {
    let set = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    (0..CpuSet::count()).filter(|core| set.is_set(*core) == Ok(true)).collect()
}

/// The child and its own children run on `cores`, and it gets SIGTERM when the calling thread ends,
/// however that happens.
pub fn bind_child(command: &mut Command, cores: &[usize]) {
    let (mut set, parent) = (CpuSet::new(), getpid());
    for core in cores {
        let _ = set.set(*core);
    }
    let before_exec = move || {
        // If it is refused, the child merely roams.
        let _ = sched_setaffinity(THIS_THREAD, &set);
        set_pdeathsig(Signal::SIGTERM)?;
        // A parent that has died already sends nothing.
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the closure neither allocates nor locks, so it may run between fork and exec.
    unsafe { command.pre_exec(before_exec) };
}
