//! The connection between node 0 and another, with the threads that keep anyone from blocking on
//! it. A frame is its length, a byte for its kind, and JSON or raw bytes; an empty one is a
//! heartbeat.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use orchestrator_config::options::units::Span;
use orchestrator_install::StartError;
use orchestrator_store::result::RunResult;
use orchestrator_vocabulary::{Failure, FailureKind};
use serde::Serialize;

use super::protocol::{Event, Message};

pub const HEARTBEAT: Duration = Duration::from_millis(200);
/// How often a wait looks for signals and deadlines.
pub const POLL: Duration = Duration::from_millis(25);
const JSON: u8 = 0;
const RAW: u8 = 1;

pub struct Link {
    /// The one at the other end.
    pub node: u32,
    pub own_address: IpAddr,
    pub their_address: IpAddr,
    outbox: Sender<Message>,
    inbox: Receiver<Message>,
    stream: TcpStream,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// Counted, not timed, so that a job that was suspended as a whole doesn't wake up to a loss.
    missed_beats: AtomicU32,
    end: OnceLock<RunResult>,
    /// With why, if it sent what can't be read.
    is_lost: OnceLock<Option<String>>,
}

/// Takes what can't wait to be asked for, with the node that it is from.
pub type Deliver = Arc<dyn Fn(u32, Event) + Send + Sync>;

#[derive(Clone)]
pub struct LinkOptions {
    pub deliver: Deliver,
    /// The first signal that reached this node or was passed on to it.
    pub signal: Arc<AtomicI32>,
    pub timeout: Duration,
}

impl Link {
    pub fn open(stream: TcpStream, node: u32, options: LinkOptions) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(HEARTBEAT))?;
        let (reading, writing) = (stream.try_clone()?, stream.try_clone()?);
        let ((outbox, queued), (answers, inbox)) = (mpsc::channel(), mpsc::channel());
        let link = Self {
            node,
            own_address: stream.local_addr()?.ip().to_canonical(),
            their_address: stream.peer_addr()?.ip().to_canonical(),
            outbox: outbox.clone(),
            inbox,
            stream,
            state: Arc::default(),
        };
        let state = link.state.clone();
        thread::Builder::new().spawn(move || speak(&writing, &queued))?;
        thread::Builder::new().spawn(move || {
            let error = listen(&reading, node, &state, &options, &outbox, &answers).err();
            let garbled = error.filter(|error| error.kind() == ErrorKind::InvalidData);
            let _ = reading.shutdown(Shutdown::Both);
            let _ = state.is_lost.set(garbled.map(|error| error.to_string()));
            (options.deliver)(node, Event::Lost);
        })?;
        Ok(link)
    }

    pub fn send(&self, message: Message) {
        let _ = self.outbox.send(message);
    }

    pub fn report(&self, event: Event) {
        self.send(Message::Event(event));
    }

    /// The next message that is no event. `meanwhile` is called now and then, and may end the wait.
    pub fn receive(
        &self,
        mut meanwhile: impl FnMut() -> Result<(), StartError>,
    ) -> Result<Message, StartError> {
        loop {
            meanwhile()?;
            match self.inbox.recv_timeout(POLL) {
                Ok(Message::Refused(why)) => {
                    return Err(StartError::refused(format!("on node {}: {why}", self.node)));
                }
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Timeout) if self.end().is_none() => {}
                Err(_) => return Err(self.loss().into()),
            }
        }
    }

    pub fn try_receive(&self) -> Option<Message> {
        self.inbox.try_recv().ok()
    }

    /// Both ends run one version, so this would be a fault of ours.
    pub fn out_of_turn(&self) -> StartError {
        Failure::new(FailureKind::Error, format!("node {} spoke out of turn", self.node)).into()
    }

    pub fn silence(&self) -> Duration {
        HEARTBEAT * self.state.missed_beats.load(SeqCst)
    }

    pub fn is_lost(&self) -> bool {
        self.state.is_lost.get().is_some()
    }

    /// How the command ended, once node 0 has said.
    pub fn end(&self) -> Option<&RunResult> {
        self.state.end.get()
    }

    pub fn loss(&self) -> Failure {
        let (kind, what) = match (self.state.is_lost.get(), self.silence().as_secs()) {
            (Some(Some(why)), _) => {
                (FailureKind::Error, format!("sent a message that can't be read: {why}"))
            }
            (_, 0) => (
                FailureKind::Signal,
                "is gone: its supervisor was killed, or gave up on this node".into(),
            ),
            (_, seconds) => {
                let silence = Span::seconds(seconds);
                (
                    FailureKind::Stall,
                    format!("has been silent for {silence}: it is down or cut off"),
                )
            }
        };
        Failure::new(kind, format!("node {} ({}) {what}", self.node, self.their_address))
    }

    pub fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

fn speak(stream: &TcpStream, queued: &Receiver<Message>) -> io::Result<()> {
    loop {
        match queued.recv_timeout(HEARTBEAT) {
            Ok(Message::Chunk(bytes)) => write_frame(stream, RAW, &bytes)?,
            Ok(message) => write_json(stream, &message)?,
            Err(RecvTimeoutError::Timeout) => write_frame(stream, JSON, &[])?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn listen(
    stream: &TcpStream,
    node: u32,
    state: &State,
    options: &LinkOptions,
    outbox: &Sender<Message>,
    answers: &Sender<Message>,
) -> io::Result<()> {
    let keep_waiting = |missed: u32| {
        state.missed_beats.store(missed, SeqCst);
        HEARTBEAT * missed < options.timeout
    };
    let mut reader = BufReader::new(Patient { stream, keep_waiting });
    loop {
        let message = match read_frame(&mut reader, u32::MAX)? {
            (RAW, bytes) => Message::Chunk(bytes),
            (_, heartbeat) if heartbeat.is_empty() => continue,
            (_, json) => serde_json::from_slice(&json)?,
        };
        match message {
            Message::Event(event) => {
                if let Event::Signalled(signal) = event {
                    let _ = options.signal.compare_exchange(0, signal, SeqCst, SeqCst);
                }
                (options.deliver)(node, event);
            }
            Message::End(result) => {
                let _ = state.end.set(*result);
                let _ = outbox.send(Message::Bye);
            }
            answer => drop(answers.send(answer)),
        }
    }
}

/// Reads from a stream whose timeout is a [`HEARTBEAT`]. `keep_waiting` hears how many have passed in
/// silence, and 0 when bytes come.
pub struct Patient<'a, F> {
    pub stream: &'a TcpStream,
    pub keep_waiting: F,
}

impl<F: FnMut(u32) -> bool> Read for Patient<'_, F> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        for missed in 1.. {
            match self.stream.read(bytes) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if (self.keep_waiting)(missed) => {}
                Err(_) => break,
                Ok(count) => {
                    (count > 0).then(|| (self.keep_waiting)(0));
                    return Ok(count);
                }
            }
        }
        Err(io::Error::new(ErrorKind::TimedOut, "it doesn't answer"))
    }
}

pub fn write_json(stream: &TcpStream, message: &impl Serialize) -> io::Result<()> {
    write_frame(stream, JSON, &serde_json::to_vec(message)?)
}

fn write_frame(mut stream: &TcpStream, kind: u8, body: &[u8]) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_le_bytes()[..], &[kind], body].concat())
}

pub fn read_frame(mut reader: impl Read, most_bytes: u32) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [0; 5];
    reader.read_exact(&mut head)?;
    let [length @ .., kind] = head;
    if u32::from_le_bytes(length) > most_bytes || kind > RAW {
        return Err(io::Error::new(ErrorKind::InvalidData, "what answers is no orchestrator"));
    }
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    reader.read_exact(&mut body)?;
    Ok((kind, body))
}
