//! torchrun's agent holds `MASTER_PORT`, so node 0 listens elsewhere and leaves its port in the
//! agent's store. The supervisor loads no libtorch, and speaks these few of `TCPStore`'s queries
//! itself.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::endpoint::Endpoint;

const KEY: &str = "/orchestrator/port";
const MAGIC: u32 = 0x3C85_F7CE;
const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const CHECK: u8 = 5;
const READY: u8 = 0;

pub fn leave_port(store: &Endpoint, port: u16) -> io::Result<()> {
    let mut stream = open(store)?;
    stream.write_all(&[&[SET], &*sized(KEY.as_bytes()), &sized(&port.to_le_bytes())].concat())?;
    // Setting has no answer, so this shows that it was understood.
    read_port(&mut stream).map(drop)
}

/// It may be an earlier command's, so a node that finds nobody there asks again.
pub fn find_port(store: &Endpoint) -> io::Result<u16> {
    read_port(&mut open(store)?)
}

fn open(store: &Endpoint) -> io::Result<TcpStream> {
    let mut stream = store.connect()?;
    stream.set_read_timeout(Some(Duration::from_secs(20)))?;
    stream.write_all(&[&[VALIDATE][..], &MAGIC.to_ne_bytes()].concat())?;
    Ok(stream)
}

fn read_port(stream: &mut TcpStream) -> io::Result<u16> {
    let (mut state, mut value) = ([0], [0; 10]);
    stream.write_all(&[&[CHECK][..], &1u64.to_ne_bytes(), &sized(KEY.as_bytes())].concat())?;
    stream.read_exact(&mut state)?;
    if state != [READY] {
        return Err(io::Error::other("it has left no port in torchrun's store"));
    }
    stream.write_all(&[&[GET], &*sized(KEY.as_bytes())].concat())?;
    stream.read_exact(&mut value)?;
    let [_length @ .., low, high] = value;
    Ok(u16::from_le_bytes([low, high]))
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}
