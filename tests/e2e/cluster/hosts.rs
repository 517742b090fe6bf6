//! Two machines made of namespaces, `node0` and `node1`, joined by one cable. They need root.

use std::fs;
use std::path::Path;
use std::process::Command;

use orchestrator_tests::{Running, Signal, send, wait_for};

use crate::crashes::rig::Rig;

pub const ADDRESSES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];

pub struct Host<'a> {
    pub rig: &'a Rig,
    /// Its first process, which takes all the others with it when it dies.
    init: u32,
    _unshare: Running,
}

/// Each host's commands run in its rig's folder. With two rigs, neither sees the other's.
pub fn connect<'a>(rigs: [&'a Rig; 2]) -> [Host<'a>; 2] {
    let hosts = [0, 1].map(|node| Host::boot(node, rigs[node], rigs[1 - node]));
    let [first, second] = hosts.each_ref().map(|host| host.init.to_string());
    let mut cable = Command::new("ip");
    cable.args(["link", "add", "eth0", "netns", &first, "type", "veth"]);
    assert!(cable.args(["peer", "name", "eth0", "netns", &second]).status().unwrap().success());
    for (host, address) in hosts.iter().zip(ADDRESSES) {
        host.shell(&format!(
            "ip link set lo up; ip addr add {address}/24 dev eth0; ip link set eth0 up"
        ));
    }
    hosts
}

impl<'a> Host<'a> {
    fn boot(node: usize, rig: &'a Rig, other: &Rig) -> Self {
        // As on Debian, where a machine's own name stands for loopback.
        let (peer, address) = (1 - node, ADDRESSES[1 - node]);
        let names = format!("127.0.0.1 localhost\n127.0.1.1 node{node}\n{address} node{peer}\n");
        rig.write(&format!("hosts{node}"), names);
        let script = format!(
            "hostname node{node}; mount --bind hosts{node} /etc/hosts
             [ \"$1\" -ef . ] || mount -t tmpfs none \"$1\"
             echo up >&2; sleep infinity & wait"
        );
        let mut unshare = rig.program("unshare");
        unshare.args(["--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]);
        unshare.args(["bash", "-ec", &script, "init"]).arg(other.path(""));
        let mut unshare = Running::start(unshare);
        wait_for("a host to boot", || {
            assert!(!unshare.has_exited(), "{}", unshare.stderr());
            unshare.stderr().contains("up\n").then_some(())
        });
        let pid = unshare.pid();
        let child = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        Self { rig, init: child.trim().parse().unwrap(), _unshare: unshare }
    }

    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.rig.program("nsenter");
        command.args(["--net", "--uts", "--pid", "--mount", "--wd", "--target"]);
        command.arg(self.init.to_string()).arg(program.as_ref());
        command
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.program("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The addresses that something listens on, without their ports.
    pub fn listening(&self) -> Vec<String> {
        let sockets = self.shell("ss --no-header --listening --tcp --numeric");
        let address =
            |line: &str| Some(line.split_whitespace().nth(3)?.rsplit_once(':')?.0.to_owned());
        let mut addresses = Vec::from_iter(sockets.lines().filter_map(address));
        addresses.sort();
        addresses.dedup();
        addresses
    }

    pub fn power_off(&self) {
        send(self.init, Signal::SIGKILL);
    }
}
