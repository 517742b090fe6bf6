//! With TensorBoard's own reader and a real Visdom server, from the Python that
//! `ORCHESTRATOR_TEST_PYTHON` names.

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use orchestrator_tests::{Lab, repository, wait_for};
use serde_json::{Value, json};

use super::support::{lab, logged, lose_checkpoints_after, run, start};
use super::visdom::{WARNING, curve, table};

fn python(lab: &Lab, script: &str, arguments: &[&str]) -> Command {
    let python = std::env::var_os("ORCHESTRATOR_TEST_PYTHON").expect("ORCHESTRATOR_TEST_PYTHON");
    let mut command = lab.program(python);
    command.arg(repository().join("tests/e2e/sinks").join(script)).args(arguments);
    command.env("HOME", lab.path("tmp")).env("no_proxy", "*");
    command
}

#[track_caller]
fn ask(mut command: Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "make test-system"]
fn tensorboard_reads_every_kind_and_no_overlap_after_resumes() {
    let plots = "[plots.spread]\noptions.bins = 4\n[plots.loss]\noptions.title = 'Cost'";
    let lab = lab(&format!("[handlers.tensorboard]\n{plots}"));
    run(&lab, &["model.panic_at=11"]).with_code(1);
    let read = || ask(python(&lab, "read_events.py", &["run/tensorboard"]));
    assert!(
        read()["text"]["failure"][0][1].as_str().unwrap().contains("the &lt;paint&gt; ran out")
    );
    lose_checkpoints_after(&lab, 4);
    // Another rate, so that a point left from the lost steps would show.
    for _ in 0..2 {
        run(&lab, &["optimizers.sgd.lr=0.02"]).completed();
    }

    let read = read();
    for (series, points) in [("step", 6), ("train", 3), ("valid", 3), ("test", 1)] {
        let as_stored = |(step, value)| json!([step, f64::from(value as f32)]);
        let expected = Vec::from_iter(logged(&lab, series, "loss").into_iter().map(as_stored));
        assert_eq!(expected.len(), points);
        assert_eq!(read["scalars"][format!("{series}/loss")], json!(expected), "{series}");
    }
    assert_eq!(read["titles"]["valid/loss"], "Cost (valid)");
    let buckets = json!([[0.0, 1.0, 2.0], [1.0, 2.0, 1.0], [2.0, 3.0, 0.0], [3.0, 4.0, 1.0]]);
    assert_eq!(
        read["histograms"]["spread/valid"],
        json!([[4, buckets], [8, buckets], [12, buckets]])
    );
    let pixels =
        json!([[[255, 0, 0], [0, 51, 255], [0, 0, 0], [0, 0, 0], [0, 255, 255], [0, 153, 0]]]);
    assert_eq!(read["images"]["picture/test"], json!([[12, [6, 1, pixels]]]));
    let text = |tag: &str| read["text"][tag][0][1].as_str().unwrap();
    assert_eq!(text("note/test"), "<pre><code>&lt;b&gt;rank 0&lt;/b&gt;\nbatch 1\n</code></pre>");
    assert!(text("confusion_matrix/test").contains("&lt;cat&gt;   dog\n"));
    assert!(text("experiment").contains("[variables.nested]\ndepth = 2"));
    assert_eq!(read["text"]["failure"], json!([]));
    let settings = ["variables.nested.depth", "model.type", "training.shuffle"];
    assert_eq!(json!(settings.map(|key| &read["hparams"][key])), json!([2.0, "painter", true]));
}

/// Listens on the test's socket, which so stays the test's own when the server is killed.
struct Server(Child);

impl Server {
    fn start(lab: &Lab, listener: &TcpListener, folder: &str) -> Self {
        fs::create_dir(lab.path(folder)).unwrap();
        let mut command = python(lab, "real_visdom.py", &["serve", folder]);
        Self(command.stdin(OwnedFd::from(listener.try_clone().unwrap())).spawn().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The windows of the environment that the server saved, without their random ids and places.
fn saved(lab: &Lab, folder: &str) -> Value {
    let mut env: Value = serde_json::from_str(&lab.read(format!("{folder}/paint.json"))).unwrap();
    for window in env["jsons"].as_object_mut().unwrap().values_mut() {
        window.as_object_mut().unwrap().retain(|key, _| key != "contentID" && key != "i");
    }
    env["jsons"].take()
}

#[test]
#[ignore = "make test-system"]
fn a_real_visdom_killed_in_mid_run_is_caught_up_and_the_log_replays() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let lab = lab(&format!("{}env = 'paint'\n[plots.'norm.*']\nkind = 'bar'", table(&listener)));
    let client = |action, argument| ask(python(&lab, "real_visdom.py", &[action, &port, argument]));

    let server = Server::start(&lab, &listener, "first");
    let running = start(&lab, &["model.wait_at=[5,7,11]"]);
    client("await", "4");
    lab.write("go-5", "");
    assert_eq!(curve(&client("await", "6"), "step"), logged(&lab, "step", "loss"), "appended");
    drop(server);
    lab.write("go-7", "");
    wait_for("training to go on, and the warning", || {
        drop(listener.accept());
        (logged(&lab, "step", "loss").len() == 5 && running.stderr().contains(WARNING))
            .then_some(())
    });
    let server = Server::start(&lab, &listener, "second");
    client("await", "10");
    let unfinished = wait_for("the log", || {
        Some(lab.read("run/visdom.log"))
            .filter(|log| log.contains("10],\"y\"") && log.ends_with('\n'))
    });
    assert!(unfinished.contains("[\"update\""));
    lab.write("unfinished.log", unfinished);
    lab.write("go-11", "");
    assert_eq!(running.finish().completed().stderr.matches(WARNING).count(), 1);
    drop(server);

    let windows = saved(&lab, "second");
    for (series, points) in [("step", 6), ("train", 3), ("valid", 3), ("test", 1)] {
        let shown = curve(&windows["line/loss"]["content"]["data"], series);
        assert_eq!((shown.len(), shown), (points, logged(&lab, series, "loss")), "{series}");
    }
    let plots = ["group/step/norm.*", "media/train/spread", "matrix/valid/confusion_matrix"];
    assert_eq!(
        plots.map(|id| &windows[id]["content"]["data"][0]["type"]),
        ["bar", "bar", "heatmap"]
    );
    assert_eq!(
        ["media/test/picture", "experiment"].map(|id| &windows[id]["type"]),
        ["image", "text"]
    );

    let _server = Server::start(&lab, &listener, "third");
    client("replay", "unfinished.log");
    assert_eq!(curve(&client("await", "10"), "step"), logged(&lab, "step", "loss")[..5]);
    client("replay", "run/visdom.log");
    assert_eq!(saved(&lab, "third"), windows);
}
