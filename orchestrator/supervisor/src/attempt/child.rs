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

use super::{Input, Who};
use crate::cluster::{Event, Link, Message};

pub struct Child {
    place: Place,
    /// Until the dispatcher has handled its exit.
    pub is_alive: bool,
}

enum Place {
    Here(Process),
    /// A rank of another node, with what that one last told of its log.
    There {
        node: u32,
        outbox: Sender<Message>,
        attempt: u64,
        rank: u32,
        log: Option<(PathBuf, String)>,
    },
}

struct Process {
    /// `None` once the process is reaped, and its id may be another's.
    pid: Arc<Mutex<Option<u32>>>,
    outbox: Sender<ToChild>,
    unsent: Arc<AtomicUsize>,
    log: PathBuf,
    /// Where this process's part of the log starts.
    log_start: u64,
}

impl Child {
    /// Its exit reaches `inputs` after all its messages.
    pub fn spawn(
        mut command: Command,
        who: Who,
        assignment: Assignment,
        log: PathBuf,
        inputs: &Sender<Input>,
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
        let sender = inputs.clone();
        let reader = thread::spawn(move || {
            message::receive(reading)
                .map(|message| message.unwrap_or_else(FromChild::Failed))
                .for_each(|message| drop(sender.send(Input::Message(who, message))))
        });
        let (sender, reaped) = (inputs.clone(), pid.clone());
        thread::spawn(move || {
            let forget = || *reaped.lock().unwrap_or_else(PoisonError::into_inner) = None;
            let ending = orchestrator_os::wait_and_sweep(id, forget).unwrap_or_default();
            // A plugin's forked child may still hold the other end.
            let _ = closing.shutdown(Shutdown::Both);
            let _ = reader.join();
            let _ = sender.send(Input::Exited(who, ending));
        });

        let child = Self {
            place: Place::Here(Process { pid, outbox, unsent, log, log_start }),
            is_alive: true,
        };
        child.send(ToChild::Assign(Box::new(assignment)));
        Ok(child)
    }

    pub fn remote(link: &Link, attempt: u64, rank: u32) -> Self {
        let place =
            Place::There { node: link.node, outbox: link.outbox.clone(), attempt, rank, log: None };
        Self { place, is_alive: true }
    }

    pub fn send(&self, message: ToChild) {
        self.order(Some(message));
    }

    pub fn kill(&self) {
        self.order(None);
    }

    /// `None` is to kill it.
    fn order(&self, message: Option<ToChild>) {
        match (&self.place, message) {
            (Place::Here(process), Some(message)) => {
                process.unsent.fetch_add(1, SeqCst);
                let _ = process.outbox.send(message);
            }
            (Place::Here(process), None) => {
                let pid = process.pid.lock().unwrap_or_else(PoisonError::into_inner);
                pid.into_iter().for_each(orchestrator_os::kill_group);
            }
            (&Place::There { ref outbox, attempt, rank, .. }, message) if self.is_alive => {
                let _ = outbox.send(Message::Event(Event::Order { attempt, rank, message }));
            }
            (Place::There { .. }, _) => {}
        }
    }

    pub fn unsent(&self) -> usize {
        match &self.place {
            Place::Here(process) => process.unsent.load(SeqCst),
            Place::There { .. } => 0,
        }
    }

    pub fn hear_of_log(&mut self, path: PathBuf, tail: String) {
        if let Place::There { log, .. } = &mut self.place {
            *log = Some((path, tail));
        }
    }

    /// With its node, if that is another.
    pub fn log(&self) -> Option<(PathBuf, Option<u32>)> {
        match &self.place {
            Place::Here(process) => Some((process.log.clone(), None)),
            Place::There { node, log, .. } => {
                log.as_ref().map(|(path, _)| (path.clone(), Some(*node)))
            }
        }
    }

    pub fn log_tail(&self) -> String {
        match &self.place {
            Place::Here(process) => process.log_tail(),
            Place::There { log, .. } => {
                log.as_ref().map(|(_, tail)| tail.clone()).unwrap_or_default()
            }
        }
    }
}

impl Process {
    fn log_tail(&self) -> String {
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
        lines[lines.len().saturating_sub(LINES)..].join("\n")
    }
}

/// So that no error in the supervisor leaves a process behind.
impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
