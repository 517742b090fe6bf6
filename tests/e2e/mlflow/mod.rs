//! `[handlers.mlflow]` with no MLflow. `tests/python/test_mlflow.py` has a real server.

use std::net::TcpListener;
use std::process::Command;

use orchestrator_tests::{Finished, Lab, Running, block, repository, wait_for};

use crate::spine::support::{TINY, tiny, with_settings};

/// A server that takes connections and never answers.
fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let uri = format!("http://{}", listener.local_addr().unwrap());
    (listener, uri)
}

fn command(lab: &Lab, arguments: &[&str], uri: &str) -> Command {
    let mut command = lab.command(arguments);
    command.env("MLFLOW_TRACKING_URI", uri);
    command
}

fn finish(lab: &Lab, arguments: &[&str], uri: &str) -> Finished {
    Running::start(command(lab, arguments, uri)).finish()
}

#[test]
fn the_pages_table_trains_beside_a_server_that_never_answers() {
    let (lab, (listener, uri)) = (tiny(), silent_server());
    lab.write("tiny.toml", TINY.to_owned() + &block("docs/tracking.md", "[handlers.mlflow]"));
    let settings = [&format!("handlers.mlflow.uri={uri}"), "handlers.mlflow.timeout=3"];
    let run = lab.run(&with_settings(&["run", "tiny.toml"], &settings)).completed();
    assert_eq!(run.stderr.matches("MLflow at").count(), 1, "{}", run.stderr);
    assert!(run.stderr.contains(&format!("MLflow at {uri} was too slow")), "{}", run.stderr);
    wait_for("a connection", || listener.accept().ok());
}

#[test]
#[ignore = "make test-system"]
fn only_training_needs_a_server_or_reaches_for_one() {
    let (lab, (listener, uri)) = (tiny(), silent_server());
    lab.run(&["run", "tiny.toml", "--run-dir", "run"]).completed();
    let table = ["handlers.mlflow={}"];
    let check = with_settings(&["check", "tiny.toml"], &table);
    finish(&lab, &check, "").refused(&["handlers.mlflow.uri", "MLFLOW_TRACKING_URI isn't set"]);
    finish(&lab, &check, &uri).with_code(0);
    finish(&lab, &with_settings(&["evaluate", "run"], &table), &uri).completed();
    let predict = ["predict", "run", "--split", "test", "--output", "rows.csv"];
    finish(&lab, &with_settings(&predict, &table), "").completed();
    assert!(listener.accept().is_err());
}

#[test]
#[ignore = "make test-system"]
fn bad_parameters_are_refused_by_name_and_nothing_is_stored() {
    let (lab, (listener, uri)) = (tiny(), silent_server());
    let with_login = format!("uri={}", uri.replace("://", "://ann:hunter2@"));
    for (setting, words) in [
        (&*with_login, "MLFLOW_TRACKING_PASSWORD"),
        ("uri=sqlite:///runs.db", "a tracking server's address"),
        ("experiment=' '", "1 to 500 characters"),
        ("artifacts=['../tiny.toml']", "within the run's folder"),
        ("timeout=0", "above 0"),
    ] {
        let setting = format!("handlers.mlflow.{setting}");
        let arguments = ["run", "tiny.toml", "--run-dir", "run", "--set", &setting];
        finish(&lab, &arguments, &uri).refused(&[setting.split('=').next().unwrap(), words]);
        assert!(!lab.path("run").exists());
    }
    assert!(listener.accept().is_err());
}

#[test]
fn the_wandb_examples_command_is_the_one_that_the_python_test_runs() {
    let test = std::fs::read_to_string(repository().join("tests/python/test_wandb.py")).unwrap();
    assert!(test.contains(block("examples/wandb/README.md", "orchestrator run").trim()));
}
