//! How a node finds the others, the first time and after a loss.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use orchestrator_install::StartError;

use super::layout::Layout;
use super::link::{Deliver, LinkOptions};
use super::protocol::{Hello, VERSION, random_id};
use crate::failure;

/// A wait that lasts this long is mentioned.
pub const NOTICEABLE: Duration = Duration::from_secs(2);

pub struct Rendezvous<'a> {
    pub layout: Layout,
    /// All nodes must name the same.
    pub command: &'a str,
    /// The run folder that the command may take its experiment from.
    pub run: Option<&'a Path>,
    pub join_timeout: Duration,
    pub node_timeout: Duration,
}

pub struct JoinOptions {
    pub layout: Layout,
    pub hello: Hello,
    pub link: LinkOptions,
    pub join_timeout: Duration,
}

impl JoinOptions {
    pub fn new(rendezvous: Rendezvous, deliver: Deliver, signal: Arc<AtomicI32>) -> Self {
        let Rendezvous { layout, command, join_timeout, node_timeout, .. } = rendezvous;
        let hello = Hello {
            orchestrator: VERSION.to_owned(),
            job: layout.job.clone(),
            command: command.to_owned(),
            node: layout.node,
            nodes: layout.nodes,
            instance: random_id(),
        };
        let link = LinkOptions { deliver, signal, timeout: node_timeout };
        Self { layout, hello, link, join_timeout }
    }

    pub fn signal(&self) -> Option<i32> {
        Some(self.link.signal.load(SeqCst)).filter(|signal| *signal != 0)
    }

    pub fn unless_signalled(&self) -> Result<(), StartError> {
        self.signal().map_or(Ok(()), |signal| Err(failure::interrupt(signal).into()))
    }
}
