//! Node 0's port, from both sides.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use super::layout::{Endpoint, Layout};
use super::link::{BEAT, Patient, read_frame, write_json};
use super::protocol::{Greeting, Hello};
use super::{POLL, agent};

const CONNECTING: Duration = Duration::from_secs(2);
/// A connection that says nothing for this long is a stray.
const INTRODUCING: Duration = Duration::from_secs(30);
const MOST_HELLO_BYTES: u32 = 4096;
/// It may hold an experiment.
const MOST_GREETING_BYTES: u32 = 16 << 20;

pub struct Arrival {
    pub hello: Hello,
    pub stream: TcpStream,
}

impl Arrival {
    /// It may have waited a long time to be let in.
    pub fn has_left(&self) -> bool {
        let peeked = self.stream.set_nonblocking(true).and_then(|()| self.stream.peek(&mut [0]));
        self.stream.set_nonblocking(false).is_err()
            || !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Whatever connects without introducing itself is dropped, and holds nobody up.
pub fn open(layout: &Layout) -> io::Result<Receiver<Arrival>> {
    let Endpoint { host, port } = &layout.master;
    let listener = bind(host, if layout.has_agent { 0 } else { *port })?;
    if layout.has_agent {
        agent::leave_port(&layout.master, listener.local_addr()?.port())?;
    }
    let (sender, arrivals) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        for stream in listener.incoming() {
            let sender = sender.clone();
            let admit = |stream| move || introduce(stream).map(|arrival| sender.send(arrival));
            if stream.and_then(|stream| thread::Builder::new().spawn(admit(stream))).is_err() {
                thread::sleep(POLL);
            }
        }
    })?;
    Ok(arrivals)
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

fn introduce(stream: TcpStream) -> io::Result<Arrival> {
    stream.set_read_timeout(Some(INTRODUCING))?;
    let hello = serde_json::from_slice(&read_frame(&stream, MOST_HELLO_BYTES)?.1)?;
    Ok(Arrival { hello, stream })
}

/// One try. Node 0 answers when it is between attempts.
pub fn knock(
    layout: &Layout,
    hello: &Hello,
    keep_waiting: impl Fn() -> bool,
) -> io::Result<(TcpStream, Greeting)> {
    let mut door = layout.master.clone();
    if layout.has_agent {
        door.port = agent::find_port(&layout.master)?;
    }
    let stream = connect(&door)?;
    stream.set_read_timeout(Some(BEAT))?;
    write_json(&stream, hello)?;
    let reader = Patient { stream: &stream, keep_waiting: |_| keep_waiting() };
    let greeting = serde_json::from_slice(&read_frame(reader, MOST_GREETING_BYTES)?.1)?;
    Ok((stream, greeting))
}

pub fn connect(Endpoint { host, port }: &Endpoint) -> io::Result<TcpStream> {
    let mut addresses: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
    // Gloo can't mix the two families, and every node has IPv4 if it has both.
    addresses.sort_by_key(|address| address.is_ipv6());
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECTING));
    }
    outcome
}
