//! Where Python stands after a stall. The interpreter's lock may never come free, so `faulthandler`
//! writes the stacks from a signal handler.

use std::fs;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

use crate::host::Host;

/// `factory.py` has registered it.
const DUMP: Signal = Signal::SIGUSR2;
const LOADER_PATIENCE: Duration = Duration::from_millis(200);
/// Also the frames of Python's own import machinery.
const NOT_THE_USERS: [&str; 2] = ["/orchestrator/_worker/", "<frozen "];

/// The words go on from "rank 0".
pub fn take(host: &Host) -> Option<String> {
    let is_reading = match host.awaited.load(SeqCst) {
        0 => raise(DUMP).map(|()| false),
        loader => kill(Pid::from_raw(loader), DUMP).map(|()| true),
    };
    if is_reading.ok()? {
        thread::sleep(LOADER_PATIENCE);
    }
    let dump = fs::read(format!("/proc/self/fd/{}", host.stacks.as_raw_fd())).ok()?;
    let frames = users_frames(&String::from_utf8_lossy(&dump));
    Some(match (is_reading.ok()?, frames.is_empty()) {
        (true, _) => format!("waited for a loader, which stood here:\n{frames}"),
        (false, false) => format!("stood here:\n{frames}"),
        (false, true) => "was in none of your Python code".into(),
    })
}

/// Of the main thread, which is listed last; the innermost last, as in a traceback.
fn users_frames(dump: &str) -> String {
    let frames = dump.lines().rev().take_while(|line| line.starts_with("  "));
    let frames = frames.filter(|line| !NOT_THE_USERS.iter().any(|ours| line.contains(ours)));
    Vec::from_iter(frames).join("\n")
}
