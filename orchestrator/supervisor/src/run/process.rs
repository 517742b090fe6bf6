//! A worker or observer: its process, and the threads that keep the dispatcher from ever blocking
//! on it.

use std::fs::{self, File};
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use orchestrator_protocol::message::{self, Assignment, FromChild, ToChild};
use orchestrator_store::files::naming;

use super::inbox::News;
use crate::attempt::Who;

pub struct Process {
    /// `None` once the process is reaped, and its id may be another's.
    pid: Arc<Mutex<Option<u32>>>,
    outbox: Sender<ToChild>,
    unsent: Arc<AtomicUsize>,
    /// Notices that were dropped, since it couldn't keep up.
    pub missed: u64,
    log: PathBuf,
    /// Where this process's part of the log starts.
    log_start: u64,
}

impl Process {
    /// Its exit reaches `inbox` after all its messages.
    pub fn spawn(
        mut command: Command,
        who: Who,
        assignment: Assignment,
        log: PathBuf,
        inbox: &Sender<News>,
    ) -> io::Result<Self> {
        log.parent().map(fs::create_dir_all).transpose().map_err(naming(&log))?;
        let output = File::options().create(true).append(true).open(&log).map_err(naming(&log))?;
        let log_start = output.metadata()?.len();
        let (channel, theirs) = UnixStream::pair()?;
        let (reading, closing) = (channel.try_clone()?, channel.try_clone()?);
        command.stdin(OwnedFd::from(theirs)).stdout(output.try_clone()?).stderr(output);
        orchestrator_os::prepare_child(&mut command, assignment.inherited.all());
        let id = command.spawn().map_err(naming(command.get_program().as_ref()))?.id();
        let pid = Arc::new(Mutex::new(Some(id)));

        let (outbox, queued) = mpsc::channel();
        let unsent = Arc::new(AtomicUsize::new(0));
        let count = unsent.clone();
        thread::spawn(move || {
            for message in queued {
                let _ = message::send(&channel, &message);
                count.fetch_sub(1, SeqCst);
            }
        });
        let sender = inbox.clone();
        let reader = thread::spawn(move || {
            message::receive(reading)
                .map(|message| message.unwrap_or_else(FromChild::Failed))
                .for_each(|message| drop(sender.send(News::Message(who, message))))
        });
        let (sender, reaped) = (inbox.clone(), pid.clone());
        thread::spawn(move || {
            let forget = || *reaped.lock().unwrap_or_else(PoisonError::into_inner) = None;
            let ending = orchestrator_os::wait_and_sweep(id, forget).unwrap_or_default();
            // A plugin's forked child may still hold the other end.
            let _ = closing.shutdown(Shutdown::Both);
            let _ = reader.join();
            let _ = sender.send(News::Exited(who, ending));
        });

        let mut process = Self { pid, outbox, unsent, missed: 0, log, log_start };
        process.send(ToChild::Assign(Box::new(assignment)));
        Ok(process)
    }

    pub fn send(&mut self, message: ToChild) {
        match &message {
            ToChild::Notice(notice) if notice.is_too_much(self.unsent.load(SeqCst)) => {
                self.missed += 1
            }
            _ => {
                self.unsent.fetch_add(1, SeqCst);
                let _ = self.outbox.send(message);
            }
        }
    }

    pub fn kill(&self) {
        let pid = self.pid.lock().unwrap_or_else(PoisonError::into_inner);
        pid.into_iter().for_each(orchestrator_os::kill_group);
    }

    /// Its path, and the last lines that this process wrote there.
    pub fn log(&self) -> (PathBuf, String) {
        const BYTES: u64 = 4096;
        const LINES: usize = 15;
        let read = || {
            let file = File::open(&self.log)?;
            let end = file.metadata()?.len();
            let start = end.saturating_sub(BYTES).max(self.log_start).min(end);
            let mut bytes = vec![0; (end - start) as usize];
            file.read_exact_at(&mut bytes, start)
                .map(|()| String::from_utf8_lossy(&bytes).into_owned())
        };
        let text = read().unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        (self.log.clone(), lines[lines.len().saturating_sub(LINES)..].join("\n"))
    }
}

/// So that no error in the supervisor leaves a process behind.
impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
