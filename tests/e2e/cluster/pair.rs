//! Two nodes on loopback, with one rank each.

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;

use orchestrator_tests::{Finished, Running, wait_for};
use serde_json::Value;

use crate::crashes::rig::Rig;

pub const TRAIN: [&str; 5] = ["run", "experiment.toml", "--run-dir", "run", "--resume"];

/// Below the ports that the system hands out, so that nothing takes it before node 0 does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 90) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, SeqCst));
    // Closing isn't enough: a child that another test has just forked holds the socket too.
    let stop = |it: TcpListener| TcpStream::from(OwnedFd::from(it)).shutdown(Shutdown::Both);
    ports.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).map(stop).is_ok()).unwrap()
}

/// The nodes share a disk if they have one rig.
pub struct Pair<'a> {
    pub rigs: [&'a Rig; 2],
    pub master: String,
}

pub struct Both(pub [Running; 2]);

impl<'a> Pair<'a> {
    pub fn new(head: &'a Rig, other: &'a Rig) -> Self {
        Self { rigs: [head, other], master: format!("127.0.0.1:{}", free_port()) }
    }

    pub fn command(&self, node: usize, arguments: &[&str], faults: &[Value]) -> Command {
        let mut command = self.rigs[node].command(arguments);
        command.args(["--nodes", "2", "--node-rank", &node.to_string(), "--master", &self.master]);
        command.env("TEST_FAULTS", Value::from(faults).to_string());
        command
    }

    pub fn begin(&self, arguments: &[&str], faults: &[Value]) -> Both {
        Both([0, 1].map(|node| Running::start(self.command(node, arguments, faults))))
    }

    #[track_caller]
    pub fn go(&self, arguments: &[&str], faults: &[Value]) -> Finished {
        self.begin(arguments, faults).finish()
    }
}

impl Both {
    #[track_caller]
    pub fn until_held(mut self, rig: &Rig) -> Self {
        wait_for("a plugin to be held", || {
            assert!(!self.0[0].has_exited(), "{}", self.0[0].stderr());
            rig.path("held").exists().then_some(())
        });
        self
    }

    /// Node 0's result. The other prints none, and exits with the same code.
    #[track_caller]
    pub fn finish(self) -> Finished {
        let [head, other] = self.0;
        let (finished, (code, stdout, stderr)) = (head.finish(), other.wait());
        let both = format!("{}\n{stderr}", finished.stderr);
        assert_eq!((code, stdout.as_str()), (Some(finished.code), ""), "{both}");
        finished
    }
}
