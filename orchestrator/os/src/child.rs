//! Starting a child in a process group of its own, and ending that group.

use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;

use crate::STOP_SIGNALS;

/// The child leads a process group, inherits `fds`, and starts with the stop signals blocked: one
/// that comes while libtorch is still loading waits until
/// [`on_stop_signal`](crate::on_stop_signal).
pub fn prepare_child(command: &mut Command, fds: Vec<RawFd>) {
    let blocked: SigSet = STOP_SIGNALS.into_iter().collect();
    let before_exec = move || {
        for fd in &fds {
            // SAFETY: this only clears a flag of a descriptor.
            Errno::result(unsafe { libc::fcntl(*fd, libc::F_SETFD, 0) })?;
        }
        crate::survive_file_size_limit();
        Ok(blocked.thread_block()?)
    };
    // SAFETY: the closure neither allocates nor locks, so it may run between fork and exec.
    unsafe { command.process_group(0).pre_exec(before_exec) };
}

pub fn kill_group(leader: u32) {
    let _ = killpg(Pid::from_raw(leader as i32), Signal::SIGKILL);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub peak_memory_bytes: u64,
}

/// Waits for a child, kills what is left of its group, and only then reaps it, so that its id can't
/// have passed to a stranger. `before_reaping` is the last moment at which that id is safe to use.
pub fn wait_and_sweep(pid: u32, before_reaping: impl FnOnce()) -> io::Result<Ending> {
    fn retried(mut call: impl FnMut() -> i32) -> io::Result<()> {
        loop {
            match Errno::result(call()) {
                Err(Errno::EINTR) => {}
                other => return Ok(other.map(drop)?),
            }
        }
    }
    // SAFETY: both are plain C structs, for which zeros are valid.
    let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = unsafe { std::mem::zeroed() };
    // SAFETY: `info` is live and of the right type.
    retried(|| unsafe {
        libc::waitid(libc::P_PID, pid, &mut info, libc::WEXITED | libc::WNOWAIT)
    })?;
    kill_group(pid);
    before_reaping();
    let mut status = 0;
    // SAFETY: `status` and `usage` are live and of the right types.
    retried(|| unsafe { libc::wait4(pid as i32, &mut status, 0, &mut usage) })?;
    let status = ExitStatus::from_raw(status);
    let peak_memory_bytes = usage.ru_maxrss as u64 * 1024;
    Ok(Ending { code: status.code(), signal: status.signal(), peak_memory_bytes })
}
