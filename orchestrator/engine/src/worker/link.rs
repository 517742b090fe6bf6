//! The line to the supervisor: a socket for messages, and shared memory for the status.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Mutex, PoisonError};

use orchestrator_protocol::message::{self, FromChild};
use orchestrator_protocol::status::{SharedStatus, Slot};

use crate::parts::Reporter;

pub struct Link {
    rank: u32,
    /// Among its supervisor's ranks, which need not be all of the machine's.
    slot: u32,
    /// Of all those ranks.
    pub(super) shared: SharedStatus,
    pub(super) written: AtomicU64,
    channel: Mutex<UnixStream>,
    interrupted: AtomicBool,
    signal: AtomicI32,
}

impl Link {
    pub(super) fn new(channel: UnixStream, shared: SharedStatus, rank: u32, slot: u32) -> Self {
        let (written, interrupted, signal) = Default::default();
        Self { rank, slot, shared, written, channel: Mutex::new(channel), interrupted, signal }
    }

    /// For whoever catches the process's signals.
    pub fn signalled(&self, signal: i32) {
        self.send(FromChild::Signalled(signal));
        let _ = self.signal.compare_exchange(0, signal, SeqCst, SeqCst);
        self.interrupt();
    }

    pub(super) fn interrupt(&self) {
        self.interrupted.store(true, SeqCst);
    }

    pub(super) fn signal(&self) -> Option<i32> {
        Some(self.signal.load(SeqCst)).filter(|signal| *signal != 0)
    }
}

impl Reporter for Link {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn status(&self) -> Slot<'_> {
        self.shared.slot(self.slot)
    }

    /// A supervisor that is gone is the control thread's business, so errors are ignored here.
    fn send(&self, message: FromChild) {
        let _ =
            message::send(&*self.channel.lock().unwrap_or_else(PoisonError::into_inner), &message);
    }

    /// A full disk must not turn it into a panic.
    fn log(&self, line: &str) {
        let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
    }

    fn records_written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }
}
