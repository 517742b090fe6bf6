//! Node 0's port, from both sides.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use super::agent;
use super::endpoint::Endpoint;
use super::layout::Layout;
use super::link::{HEARTBEAT, POLL, Patient, read_frame, write_json};
use super::protocol::{Greeting, Hello};

/// A connection that says nothing for this long is no node.
const INTRODUCING: Duration = Duration::from_secs(30);
const MOST_HELLO_BYTES: u32 = 4096;
/// It may hold an experiment.
const MOST_GREETING_BYTES: u32 = 16 << 20;

pub struct JoinRequest {
    pub hello: Hello,
    pub stream: TcpStream,
}

impl JoinRequest {
    /// It may have waited a long time to be let in.
    pub fn has_left(&self) -> bool {
        let peeked = self.stream.set_nonblocking(true).and_then(|()| self.stream.peek(&mut [0]));
        self.stream.set_nonblocking(false).is_err()
            || !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Whatever connects without introducing itself is dropped, and holds nobody up.
pub fn open(layout: &Layout) -> io::Result<Receiver<JoinRequest>> {
    let Endpoint { host, port } = &layout.master;
    let listener = bind(host, if layout.has_agent { 0 } else { *port })?;
    if layout.has_agent {
        agent::leave_port(&layout.master, listener.local_addr()?.port())?;
    }
    let (sender, requests) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        for stream in listener.incoming() {
            let sender = sender.clone();
            let admit = |stream| move || introduce(stream).map(|request| sender.send(request));
            if stream.and_then(|stream| thread::Builder::new().spawn(admit(stream))).is_err() {
                thread::sleep(POLL);
            }
        }
    })?;
    Ok(requests)
}

/// A machine's own name often stands for loopback there, and for something else on the others. So a
/// name opens every interface, and an address only its own.
fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    match host.parse::<IpAddr>() {
        Ok(address) => TcpListener::bind((address, port)),
        Err(_) if host == "localhost" => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
        Err(_) => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))),
    }
}

fn introduce(stream: TcpStream) -> io::Result<JoinRequest> {
    stream.set_read_timeout(Some(INTRODUCING))?;
    let hello = serde_json::from_slice(&read_frame(&stream, MOST_HELLO_BYTES)?.1)?;
    Ok(JoinRequest { hello, stream })
}

/// One try. Node 0 answers when it is between attempts.
pub fn ask_to_join(
    layout: &Layout,
    hello: &Hello,
    keep_waiting: impl Fn() -> bool,
) -> io::Result<(TcpStream, Greeting)> {
    let mut endpoint = layout.master.clone();
    if layout.has_agent {
        endpoint.port = agent::find_port(&layout.master)?;
    }
    let stream = endpoint.connect()?;
    stream.set_read_timeout(Some(HEARTBEAT))?;
    write_json(&stream, hello)?;
    let reader = Patient { stream: &stream, keep_waiting: |_| keep_waiting() };
    let greeting = serde_json::from_slice(&read_frame(reader, MOST_GREETING_BYTES)?.1)?;
    Ok((stream, greeting))
}
