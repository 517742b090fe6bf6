//! `--nodes MIN:MAX` on loopback. Every run here ends with the bits of one on a single process.

use orchestrator_tests::{Running, Signal, block, send, wait_for};
use serde_json::Value;

use super::pair::{TRAIN, free_port};
use crate::crashes::rig::*;

struct Job {
    nodes: &'static str,
    master: String,
}

impl Job {
    fn new(nodes: &'static str) -> Self {
        Self { nodes, master: format!("127.0.0.1:{}", free_port()) }
    }

    fn start(&self, rig: &Rig, node: u32, faults: &[Value]) -> Running {
        let mut command = rig.command(&TRAIN);
        command.args(["--nodes", self.nodes, "--node-rank", &node.to_string()]);
        command.args(["--master", &self.master, "--set", SHARDS]);
        command.env("TEST_FAULTS", Value::from(faults).to_string());
        Running::start(command)
    }
}

/// Rank 0 slows down from that step until it is next started, so that a node has time to arrive.
/// Each of its four shards' turns sleeps once.
pub fn dawdling_from(step: u64, turn_ms: u64) -> Vec<Value> {
    let pause = |turn: u64| {
        let pause = in_step("sleep", step + turn / 4, 0).with("amount", turn_ms);
        pause.with("once", format!("pause-{turn}"))
    };
    (0..4 * (STEPS - step)).map(pause).collect()
}

/// Rank 0 then no longer dawdles.
pub fn hurry(rig: &Rig) {
    (0..4 * STEPS).for_each(|turn| drop(rig.write(&format!("pause-{turn}"), "")));
}

fn kill(machine: &Rig) {
    let processes = machine.processes();
    processes.iter().for_each(|process| stop(process.pid));
    processes.iter().for_each(|process| send(process.pid, Signal::SIGKILL));
}

#[track_caller]
fn assert_unbroken(head: Running, world_size: u32) -> String {
    let finished = head.finish().completed();
    assert_eq!([&finished.json["restarts"], &finished.json["world_size"]], [0, world_size]);
    Bits::of(&finished).assert_same(unbroken_in_shards());
    finished.stderr
}

#[test]
fn a_run_goes_on_with_the_nodes_that_are_left_and_waits_when_they_are_too_few() {
    let (job, rigs) = (Job::new("2:3"), [1, 1, 2].map(Rig::new));
    let head = job.start(&rigs[0], 0, &[]);
    let _first = job.start(&rigs[1], 1, &[in_step("hang", 9, 1)]);
    let second = job.start(&rigs[2], 2, &[in_step("hang", 20, 1)]);
    wait_for("step 9", || rigs[1].path("held").exists().then_some(()));
    kill(&rigs[1]);
    // As a cloud warns a machine that it takes back.
    let second = rigs[2].until_held(second);
    second.signal(Signal::SIGTERM);
    assert_eq!(second.wait().0, Some(143));
    wait_to_say(&head, "waiting for nodes 1, 2");
    // It would make five processes for four shards.
    assert_eq!(job.start(&Rig::new(4), 2, &[]).wait().0, Some(2));
    let again = job.start(&rigs[1], 1, &[]);
    let said = assert_unbroken(head, 2);
    assert_says(&said, &["going on without it", "step-00000008", "step-00000019"]);
    assert_eq!(again.wait().0, Some(0));
}

#[test]
#[ignore = "slow; make test-system"]
fn a_node_that_arrives_is_taken_in_and_one_that_does_not_fit_is_sent_away() {
    let (job, [head, misfit, other]) = (Job::new("1:3"), [1, 1, 1].map(Rig::new));
    let running = job.start(&head, 0, &dawdling_from(2, 400));
    wait_for("a step", || head.last_step_heard());
    misfit.write("train.csv", table("train", 47));
    let (code, _, said) = job.start(&misfit, 1, &[]).wait();
    assert_eq!(code, Some(2), "{said}");
    assert_says(&said, &["data.train"]);
    let other = job.start(&other, 2, &[]);
    wait_to_say(&running, "node 2 has arrived");
    hurry(&head);
    assert_says(&assert_unbroken(running, 2), &["going on without the nodes that arrived"]);
    assert_eq!(other.wait().0, Some(0));
    let heard = head.heard("witness", "step_end");
    assert!(heard.iter().map(|line| line["step"].as_u64().unwrap()).eq(1..=STEPS));
}

#[test]
fn without_node_0_the_others_save_and_stop() {
    let (job, [head, other]) = (Job::new("1:2"), [1, 1].map(Rig::new));
    let survivor = job.start(&other, 1, &[in_step("hang", 10, 1)]);
    let _lost = job.start(&head, 0, &[]);
    let survivor = other.until_held(survivor);
    kill(&head);
    let (code, _, said) = survivor.wait();
    assert_eq!((code, other.saved_steps().pop()), (Some(1), Some(9)), "{said}");
}

#[test]
fn the_manuals_command_trains_alone_if_nobody_comes() {
    let (rig, master) = (Rig::new(1), Job::new("").master);
    let line = block("docs/clusters.md", "--nodes 1:3").replace("node0:29400", &master);
    assert_unbroken(Running::start(rig.shell(line.replace("shards=24", "shards=4").as_str())), 1);
}
