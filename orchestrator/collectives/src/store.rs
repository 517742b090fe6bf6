//! c10d's key-value store, through which the ranks of a process group find each other.

use std::ffi::{CString, c_int};
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use crate::{Error, Result, ffi};

/// c10d hands its timeout to `poll`, whose milliseconds overflow after 24 days.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 24 * 60 * 60);

/// Where the ranks meet, and which of them this is.
pub struct Rendezvous<'a> {
    /// Where the store is served.
    pub host: &'a str,
    pub port: u16,
    /// A socket bound to `port`, on the one rank that serves the store.
    pub listener: Option<OwnedFd>,
    /// Keeps these keys apart from those of others who use the same store.
    pub prefix: &'a str,
    pub rank: u32,
    pub world_size: u32,
    /// The address of this machine on which the other ranks reach this one.
    pub address: &'a str,
    /// For the rendezvous, and for each collective; 24 days at most.
    pub timeout: Duration,
}

pub struct Store {
    pub(crate) raw: *mut ffi::Store,
    pub(crate) rank: u32,
    pub(crate) world_size: u32,
}

impl Store {
    pub fn open(rendezvous: Rendezvous) -> Result<Self> {
        let Rendezvous { host, port, listener, prefix, rank, world_size, address, timeout } =
            rendezvous;
        if rank >= world_size || c_int::try_from(world_size).is_err() {
            return Err(Error::new(format!("there is no rank {rank} in a group of {world_size}")));
        }
        let (c_host, c_prefix, c_address) =
            (c_string(host)?, c_string(prefix)?, c_string(address)?);
        let timeout = timeout.clamp(Duration::from_millis(1), LONGEST_TIMEOUT);
        if listener.is_none() {
            await_store(host, port, timeout).map_err(|cause| {
                Error::new(format!("can't reach the other ranks at {host}:{port}: {cause}"))
            })?;
        }
        let options = ffi::StoreOptions {
            host: c_host.as_ptr(),
            prefix: c_prefix.as_ptr(),
            address: c_address.as_ptr(),
            timeout_ms: timeout.as_millis() as i64,
            listener: listener.map_or(-1, IntoRawFd::into_raw_fd),
            rank: rank as c_int,
            world_size: world_size as c_int,
            port,
        };
        let mut store = ptr::null_mut();
        // SAFETY: the strings outlive the call, and the socket has no other owner left.
        unsafe { ffi::shim_store_open(&options, &mut store) }.check()?;
        Ok(Self { raw: store, rank, world_size })
    }
}

/// The groups that were made through it keep what they need of it.
impl Drop for Store {
    fn drop(&mut self) {
        // SAFETY: it came from the shim, and this is its only owner.
        unsafe { ffi::shim_store_free(self.raw) }
    }
}

fn c_string(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| Error::new(format!("{name:?} is not a host name")))
}

/// c10d's client sleeps for up to a second after a refused connection, so wait here instead.
fn await_store(host: &str, port: u16, timeout: Duration) -> io::Result<()> {
    let started = Instant::now();
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    let patience = timeout.min(Duration::from_secs(5));
    loop {
        let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
        for address in &addresses {
            match TcpStream::connect_timeout(address, patience) {
                Ok(_) => return Ok(()),
                Err(error) => failure = error,
            }
        }
        let waited = started.elapsed();
        if waited >= timeout {
            return Err(failure);
        }
        thread::sleep((waited / 20).clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
}
