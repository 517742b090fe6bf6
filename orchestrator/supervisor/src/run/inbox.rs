//! The one channel through which messages, exits, signals and other nodes reach the supervisor.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use orchestrator_os::Ending;
use orchestrator_protocol::message::FromChild;

use crate::attempt::{TICK, Who};
use crate::cluster::Event;

pub enum News {
    Message(Who, FromChild),
    Exited(Who, Ending),
    Signal(i32),
    /// From the supervisor with this number.
    Node(u32, Event),
}

pub struct Inbox {
    pub sender: Sender<News>,
    /// For the waits between nodes, which must leave the channel alone.
    pub first_signal: Arc<AtomicI32>,
    receiver: Receiver<News>,
    /// Taken from the channel in a search for a signal.
    kept: VecDeque<News>,
    last_tick: Instant,
}

impl Inbox {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        let (first_signal, kept) = Default::default();
        Self { sender, first_signal, receiver, kept, last_tick: Instant::now() }
    }

    pub fn signaller(&self) -> impl Fn(i32) + Send + use<> {
        let (sender, first) = (self.sender.clone(), self.first_signal.clone());
        move |signal| {
            let _ = first.compare_exchange(0, signal, SeqCst, SeqCst);
            let _ = sender.send(News::Signal(signal));
        }
    }

    /// Waits until the next tick at most.
    pub fn next(&mut self) -> Option<News> {
        let wait = TICK.saturating_sub(self.last_tick.elapsed());
        self.kept.pop_front().or_else(|| self.receiver.recv_timeout(wait).ok())
    }

    /// If one is due: the time since the last, less any for which the job was suspended.
    pub fn tick(&mut self) -> Option<Duration> {
        let passed = Some(self.last_tick.elapsed()).filter(|passed| *passed >= TICK)?;
        self.last_tick = Instant::now();
        Some(passed.min(2 * TICK))
    }

    pub fn take_signal(&mut self) -> Option<i32> {
        self.kept.extend(self.receiver.try_iter());
        let (index, signal) =
            self.kept.iter().enumerate().find_map(|(index, news)| match news {
                News::Signal(signal) => Some((index, *signal)),
                _ => None,
            })?;
        self.kept.remove(index);
        Some(signal)
    }

    /// What `take_signal` passed over.
    pub fn discard_kept(&mut self) {
        self.kept.clear();
    }
}
