//! A host and a port.

use std::net::{Ipv4Addr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

const CONNECTING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn loopback(port: u16) -> Self {
        Self { host: Ipv4Addr::LOCALHOST.to_string(), port }
    }

    pub(crate) fn connect(&self) -> io::Result<TcpStream> {
        let mut addresses: Vec<_> = (self.host.as_str(), self.port).to_socket_addrs()?.collect();
        // Gloo can't mix the two families, and every node has IPv4 if it has both.
        addresses.sort_by_key(|address| address.is_ipv6());
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in addresses {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECTING));
        }
        outcome
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| {
            let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            let host = bracketed.or((!host.contains([':', '/', ' '])).then_some(host))?;
            Some(Self { host: host.to_owned(), port: port.parse().ok()? })
        });
        parts
            .filter(|parts| !parts.host.is_empty() && parts.port > 0)
            .ok_or("expected HOST:PORT, as in node0:29400 or [fd00::1]:29400")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
