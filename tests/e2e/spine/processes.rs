//! Starting workers, and ending them.

use std::collections::BTreeSet;
use std::process::Stdio;

use orchestrator_tests::{Running, wait_for};
use serde_json::json;

use super::support::{
    compile, handler, log_of, probe, read_json, run, tiny, with_settings, witnessed,
};

const ON_TWO: [&str; 4] = ["run", "tiny.toml", "--processes", "2"];

#[test]
fn each_worker_has_its_rank_variables_and_its_own_log() {
    let lab = tiny();
    let run = run(&lab, 3, &[&handler("witness", "")]).completed();
    let port = witnessed(&run, 0)["environment"]["MASTER_PORT"].clone();
    for rank in 0..3 {
        let environment = json!({
            "RANK": rank.to_string(), "LOCAL_RANK": rank.to_string(), "GROUP_RANK": "0",
            "WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3",
            "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port,
        });
        assert_eq!(witnessed(&run, rank)["environment"], environment);
        let log = log_of(&run, rank);
        assert_eq!(log.matches("written by rank").count(), 1);
        assert!(log.contains(&format!("written by rank {rank}")));
    }
    let master = format!("0100007F:{:04X}", port.as_str().unwrap().parse::<u16>().unwrap());
    assert!(witnessed(&run, 0)["listening"].as_array().unwrap().contains(&master.into()));
    assert!(lab.processes().is_empty());
}

#[test]
fn a_run_stays_on_loopback_and_needs_no_name_to_resolve() {
    let (lab, witness) = (tiny(), handler("witness", ""));
    compile(&lab, "no_names.c", "no_names.so", &[]);
    let mut command = lab.command(&with_settings(&ON_TWO, &[&witness, "launch.backend=gloo"]));
    command.env("LD_PRELOAD", lab.path("no_names.so"));
    let run = Running::start(command).finish().completed();
    for report in [0, 1].map(|rank| witnessed(&run, rank)) {
        assert!(report["mapped"].as_str().unwrap().contains("no_names.so"));
        let listening = report["listening"].as_array().unwrap();
        let is_loopback =
            |each: &serde_json::Value| each.as_str().unwrap().starts_with("0100007F:");
        assert!(!listening.is_empty() && listening.iter().all(is_loopback), "{listening:?}");
    }
}

#[test]
fn four_runs_started_together_each_get_a_folder() {
    let lab = tiny();
    let runs = [(); 4].map(|()| lab.start(&ON_TWO)).map(|each| each.finish().completed());
    assert_eq!(BTreeSet::from_iter(runs.iter().map(|run| run.run_dir())).len(), 4);
    for run in &runs {
        assert_eq!(read_json(run.run_dir().join("result.json")), run.json);
        assert_eq!(run.weights(), runs[0].weights());
    }
}

#[test]
fn a_panic_while_the_other_rank_waits_is_the_cause_and_ends_the_run() {
    let (lab, model) = (tiny(), probe("model", "probe", "panic_in = 'step', rank = 1"));
    lab.write("train.csv", "id,a,b,label\nw,1,0,0\n007,0,1,1\ny,2,-1,0\n\"z, 2\",-1,3,1\n");
    let data = "data={ id = 'id', target = 'label', train.path = 'train.csv' }";
    // Both outlast the harness's patience, so neither can be what ends the run.
    let limits = ["launch.grace=1h", "launch.stall_timeout=1h"];
    let run = run(&lab, 2, &[&model, data, limits[0], limits[1]]).with_code(1);
    assert_eq!(run.json["status"], "failed");
    assert!(run.message().contains("the model's own words"), "{}", run.message());
    let failure = json!({
        "kind": "panic", "message": run.message(), "rank": 1, "signal": null,
        "phase": "train", "step": 2, "sample_ids": ["z, 2"], "saved_step": 1,
    });
    assert_eq!(run.json["failure"], failure);
    assert!(run.checkpoint("last").ends_with("step-00000001") && run.weights().len() == 4);
    assert!(run.json["objective"]["value"].is_null() && run.json["stop_reason"].is_null());
    assert_eq!(read_json(run.run_dir().join("result.json")), run.json);
    assert!(lab.processes().is_empty());
}

#[test]
fn a_flood_from_a_plugin_goes_to_its_log() {
    let lab = tiny();
    let run = run(&lab, 2, &[&handler("actor", "does = 'flood', step = 1")]).completed();
    assert_eq!(run.json["status"], "completed");
    assert_eq!(log_of(&run, 1).matches("noise").count(), 400_000);
}

#[test]
fn a_reader_that_leaves_neither_blocks_nor_fails_the_run() {
    let (lab, flood) = (tiny(), handler("actor", "does = 'flood', step = 1"));
    let mut command =
        lab.command(&with_settings(&["run", "tiny.toml", "--run-dir=out"], &[&flood]));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop((child.stdout.take(), child.stderr.take()));
    wait_for("the command to end", || child.try_wait().unwrap());
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert_eq!(read_json(lab.path("out/result.json"))["status"], "completed");
}
