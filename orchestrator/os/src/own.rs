//! A process's own descriptors, signals and end.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::thread;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill, killpg, raise};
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

/// Makes Ctrl-Z suspend this process's children too. The terminal doesn't reach them, since each
/// leads a process group.
pub fn suspend_with_children() -> io::Result<()> {
    let signal_children = |signal| {
        let own = std::process::id() as i32;
        for (child, _) in processes().into_iter().filter(|(_, parent)| *parent == own) {
            let _ = killpg(Pid::from_raw(child), signal);
        }
    };
    let wanted = [Signal::SIGTSTP].into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = Signals::new(wanted.map(|signal| signal as i32))?;
    let suspend = move |_| {
        // Not SIGSTOP: a sweep's trials have children of their own to pass it on to.
        signal_children(Signal::SIGTSTP);
        let _ = raise(Signal::SIGSTOP);
        signal_children(Signal::SIGCONT);
    };
    thread::Builder::new()
        .name("suspend".into())
        .spawn(move || signals.forever().for_each(suspend))
        .map(drop)
}

/// A file that outgrows `ulimit -f` is then an error that names the file, and not the death of
/// this process or of its children.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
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
    flush_c_output_by_line();
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel.peer_addr()?;
    dup2_stdin(File::open("/dev/null")?)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(channel)
}

/// C's `stdout` is a file here, whose last block would be lost with the process. NCCL logs there.
fn flush_c_output_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the C library sets it before `main`, and with a null buffer keeps its own.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}

/// Takes a descriptor that the supervisor left open for this process.
///
/// # Safety
/// Nothing else may own `fd`, so it can be adopted only once.
///
/// ```compile_fail,E0133
/// let _ = orchestrator_os::adopt_fd(3);
/// ```
pub unsafe fn adopt_fd(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the first call fails unless the descriptor is open, and it has no other owner.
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

/// Each with its parent.
fn processes() -> Vec<(i32, i32)> {
    let read = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        Some((pid, stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

fn kill_children_of(parent: i32) {
    let (mut family, others) = (vec![parent], processes());
    while let Some(parent) = family.pop() {
        for (child, _) in others.iter().filter(|(_, its_parent)| *its_parent == parent) {
            let _ = kill(Pid::from_raw(*child), Signal::SIGKILL);
            family.push(*child);
        }
    }
}
