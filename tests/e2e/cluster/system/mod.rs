//! On hosts made of network namespaces: by hand, under torchrun and under Slurm.

mod slurm;
mod torchrun;

use std::fs;

use orchestrator_tests::{Running, binary, wait_for};
use serde_json::Value;

use super::elastic::{dawdling_from, hurry};
use super::hosts::{ADDRESSES, Host, connect};
use super::pair::{Both, TRAIN};
use crate::crashes::rig::*;

fn begin(hosts: &[Host; 2], arguments: &[&str], faults: &[Value]) -> Both {
    Both([0, 1].map(|node| {
        for marker in ["held", "released"] {
            let _ = fs::remove_file(hosts[node].rig.path(marker));
        }
        let mut command = hosts[node].program(binary());
        command.args(arguments).args(["--nodes", "2", "--node-rank", &node.to_string()]);
        command.args(["--master", "node0:29400", "--node-timeout", "5s"]);
        command.env("TEST_FAULTS", Value::from(faults).to_string());
        Running::start(command)
    }))
}

#[test]
#[ignore = "make test-system"]
fn two_machines_give_the_weights_of_one_which_listens_on_loopback_only() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let hosts = connect([&head, &other]);
    let both = begin(&hosts, &TRAIN, &[in_step("hold", 2, 1)]).until_held(&other);
    assert_eq!(
        hosts.each_ref().map(Host::listening),
        [vec!["*", ADDRESSES[0]], vec![ADDRESSES[1]]]
    );
    other.release();
    Bits::of(&both.finish().completed()).assert_same(unbroken(2));

    let mut alone = hosts[0].program(binary());
    alone.args(["run", "experiment.toml", "--processes", "2", "--set", "launch.backend=gloo"]);
    alone.env("TEST_FAULTS", Value::from([in_step("hold", 2, 1)]).to_string());
    let alone = Running::start(alone);
    wait_for("a plugin to be held", || head.path("held").exists().then_some(()));
    assert_eq!(hosts[0].listening(), ["127.0.0.1"]);
    head.release();
    Bits::of(&alone.finish().completed()).assert_same(unbroken(2));
}

#[test]
#[ignore = "make test-system"]
fn either_machine_dies_and_then_the_link_is_cut_and_no_step_is_lost() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let hosts = connect([&head, &other]);
    let [first, _] = begin(&hosts, &TRAIN, &[in_step("hang", 9, 1)]).until_held(&other).0;
    hosts[1].power_off();
    let failed = first.finish().with_code(1);
    let failure = &failed.json["failure"];
    assert_eq!([&failure["rank"], &failure["saved_step"]], [1, 8], "{}", failed.stderr);

    let hosts = connect([&head, &other]);
    let [_, second] =
        begin(&hosts, &["resume", "run"], &[in_step("hang", 16, 1)]).until_held(&other).0;
    hosts[0].power_off();
    assert_eq!(second.wait().0, Some(1));
    assert_eq!([&head, &other].map(|rig| rig.saved_steps().pop()), [Some(12), Some(15)]);

    let hosts = connect([&head, &other]);
    let both = begin(&hosts, &["resume", "run"], &[in_step("hold", 22, 1)]).until_held(&other);
    hosts[1].shell("ip link set eth0 down");
    other.release();
    let failed = both.finish().with_code(1);
    assert_says(&failed.stderr, &["step 15 from node 1"]);
    assert_says(failed.message(), &["node 1 (10.77.0.2) has been silent"]);
    assert_eq!([&head, &other].map(|rig| rig.saved_steps().pop()), [Some(21); 2]);

    hosts[1].shell("ip link set eth0 up");
    let finished = begin(&hosts, &["resume", "run"], &[]).finish().completed();
    Bits::of(&finished).assert_same(unbroken(2));
}

#[test]
#[ignore = "make test-system"]
fn an_elastic_run_outlasts_a_cut_link_takes_the_node_back_and_outlasts_its_death() {
    let (head, other) = (Rig::new(1), Rig::new(1));
    let hosts = connect([&head, &other]);
    let faults =
        [vec![in_step("hold", 5, 1), in_step("hang", 44, 1)], dawdling_from(6, 400)].concat();
    let [second, first] = [1, 0].map(|node: usize| {
        let mut command = hosts[node].program(binary());
        command.args(TRAIN).args(["--nodes", "1:2", "--node-rank", &node.to_string()]);
        command.args(["--master", "node0:29400", "--node-timeout", "3s", "--set", SHARDS]);
        command.env("TEST_FAULTS", Value::from(&*faults).to_string());
        Running::start(command)
    });
    let second = other.until_held(second);
    hosts[1].shell("ip link set eth0 down");
    other.release();
    wait_to_say(&first, "step-00000004");
    wait_to_say(&second, "waiting for node 0 to take this node in again");
    fs::remove_file(other.path("held")).unwrap();
    hosts[1].shell("ip link set eth0 up");
    wait_to_say(&first, "node 1 has arrived");
    hurry(&head);
    let _second = other.until_held(second);
    hosts[1].power_off();
    let finished = first.finish().completed();
    assert_says(&finished.stderr, &["node 1 (10.77.0.2) has been silent", "step-00000043"]);
    assert_eq!([&finished.json["restarts"], &finished.json["world_size"]], [0, 1]);
    Bits::of(&finished).assert_same(unbroken_in_shards());
}

#[test]
#[ignore = "make test-system"]
fn on_a_shared_disk_a_run_restarts_by_itself_once_the_link_is_back() {
    let rig = Rig::new(1);
    let hosts = connect([&rig, &rig]);
    let arguments = [&TRAIN[..], &["--set", "launch.restarts=1"]].concat();
    let both = begin(&hosts, &arguments, &[in_step("hold", 10, 1)]).until_held(&rig);
    hosts[1].shell("ip link set eth0 down");
    rig.release();
    wait_to_say(&both.0[0], "restarting (1 of 1)");
    wait_to_say(&both.0[1], "waiting for node 0 to restart");
    assert_eq!(rig.saved_steps(), [6, 9]);
    hosts[1].shell("ip link set eth0 up");
    let finished = both.finish().completed();
    assert_eq!(finished.json["restarts"], 1);
    Bits::of(&finished).assert_same(unbroken(2));
}
