//! Snippets that name hosts and ports. Each runs in a network of its own, so it reaches no other.

use orchestrator_tests::{Lab, block, repository};
use serde_json::Value;

use crate::manual::support::{printed, write_experiment};
use crate::spine::support::tiny;

/// What `script` prints where there is only loopback, and `node0` is a name for it.
#[track_caller]
fn isolated(lab: &Lab, script: &str) -> Vec<Value> {
    lab.write("hosts", "127.0.0.1 localhost node0\n");
    let prepare = "ip link set lo up; hostname node0; mount --bind hosts /etc/hosts";
    lab.write("isolated.sh", format!("{prepare}\n{script}"));
    printed(lab, "no_proxy='*' unshare --net --uts --mount sh -e isolated.sh")
}

#[test]
#[ignore = "make test-system"]
fn two_commands_by_hand_and_four_tasks_of_torchrun_each_make_one_run() {
    let lab = tiny();
    write_experiment(&lab, &[]);
    let by_hand = block("docs/clusters.md", "--node-rank 1");
    let (first, second) = by_hand.split_once('\n').unwrap();
    let at_once = format!("{first} &\n{second}wait $!");
    for (script, ranks) in [(at_once, 2), (block("docs/clusters.md", "torchrun"), 4)] {
        let [result] = &isolated(&lab, &script)[..] else { panic!("not one result") };
        assert_eq!(result["status"], "completed");
        assert_eq!(result["world_size"], ranks);
    }
}

#[test]
#[ignore = "make test-system"]
fn both_sinks_are_written_and_the_log_is_replayed_to_a_later_server() {
    let (lab, replay) = (tiny(), block("docs/watching.md", "replay_log"));
    let run_dir = replay.split('"').nth(1).unwrap().trim_end_matches("/visdom.log");
    write_experiment(&lab, &[&block("docs/watching.md", "[handlers.visdom]")]);
    let server = repository().join("tests/e2e/sinks/real_visdom.py");
    let client = format!(
        "import socket, subprocess, sys, visdom
listener = socket.create_server(('127.0.0.1', 8097))
listener.setblocking(False)
server = subprocess.Popen([sys.executable, {server:?}, 'serve', 'tmp'], stdin=listener, stdout=2)
{replay}
print(visdom.Visdom(use_incoming_socket=False).get_window_data(env='mine'))
server.kill()"
    );
    lab.write("replay.py", client);
    let settings = "--set training.log_grad_norm=parameters --set training.epochs=50 \
                    --set checkpoint.every=never --set handlers.visdom.env=mine";
    let script = format!(
        "orchestrator run experiment.toml --run-dir {run_dir} {settings}
         HOME=tmp python replay.py"
    );
    let windows = &isolated(&lab, &script)[1];
    let gradients = &windows["group/step/grad_norm*"];
    assert_eq!(gradients["content"]["data"][0]["type"], "bar", "{windows:#}");
    assert!(gradients["title"].as_str().unwrap().starts_with("Gradients"), "{gradients:#}");
    assert!(lab.path(run_dir).join("tensorboard").is_dir());
}
