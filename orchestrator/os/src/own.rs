//! A process's own descriptors, signals and end.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::thread;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, dup2_stdin};
use signal_hook::iterator::{Handle, Signals};

/// The signals that ask a run to save and stop.
pub const STOP_SIGNALS: [Signal; 4] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGHUP];

/// Calls `react` on a thread of its own for each stop signal, until the handle is closed.
/// SIGHUP stays ignored if it was, as under `nohup`.
pub fn on_stop_signal(mut react: impl FnMut(i32) + Send + 'static) -> io::Result<Handle> {
    let wanted =
        STOP_SIGNALS.into_iter().filter(|signal| *signal != Signal::SIGHUP || !is_ignored(*signal));
    let mut signals = Signals::new(wanted.map(|signal| signal as i32))?;
    STOP_SIGNALS.into_iter().collect::<SigSet>().thread_unblock()?;
    let handle = signals.handle();
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || signals.forever().for_each(&mut react))?;
    Ok(handle)
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Takes the socket that the supervisor passed as standard input, out of reach of plugins and of
/// their children, and makes this process the reaper of those children.
pub fn take_channel() -> io::Result<UnixStream> {
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel.peer_addr()?;
    dup2_stdin(File::open("/dev/null")?)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(channel)
}

/// Takes a descriptor that the supervisor left open for this process. Call it once for each.
pub fn adopt_fd(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the first call fails unless the descriptor is open; nothing else here owns it.
    unsafe {
        Errno::result(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Waits until the other end of `channel` is gone, whatever is still unread.
pub fn wait_for_hang_up(channel: &UnixStream) {
    let mut watch = libc::pollfd { fd: channel.as_raw_fd(), events: 0, revents: 0 };
    // SAFETY: `watch` is one live `pollfd`.
    while unsafe { libc::poll(&mut watch, 1, -1) } < 0 && Errno::last() == Errno::EINTR {}
}

/// Kills this process's descendants and exits at once. Exit handlers are skipped: another thread
/// may be inside libtorch or a plugin, and their static destructors would crash it.
pub fn exit_with_children(code: i32) -> ! {
    kill_children_of(std::process::id() as i32);
    let _ = io::stderr().flush();
    // SAFETY: `_exit` is always safe to call.
    unsafe { libc::_exit(code) }
}

fn kill_children_of(parent: i32) {
    let mut family = vec![parent];
    let mut others: Vec<(i32, i32)> = Vec::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let parent_of = |stat: String| stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok();
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        others.extend(
            fs::read_to_string(entry.path().join("stat"))
                .ok()
                .and_then(parent_of)
                .map(|parent| (pid, parent)),
        );
    }
    while let Some(parent) = family.pop() {
        for (child, _) in others.iter().filter(|(_, its_parent)| *its_parent == parent) {
            let _ = kill(Pid::from_raw(*child), Signal::SIGKILL);
            family.push(*child);
        }
    }
}
