//! `[sweep.repeat]`

use std::collections::BTreeSet;
use std::f64::consts::{PI, SQRT_2};
use std::fs;

use orchestrator_tests::{Signal, block, json_lines};
use serde_json::json;

use super::*;

/// By Branin's function, the runs of these trials have the heights 19.6 and 55.6, 14.3 and 95.0,
/// and 39.8 and 0.5. So the first run alone ranks the trials the wrong way round.
fn misleading(more: &str) -> Lab {
    let space = format!("space.variables.x.choices = [0, {PI}, -{PI}]");
    landscape(&format!("sampler = 'grid'\n{space}\nrepeat.variables.y = [6, 12]\n{more}"))
}

/// Makes the run with this number wait in its third epoch, in every trial, until the file is gone.
fn close_gate_of_run(lab: &Lab, run: u32) -> std::path::PathBuf {
    lab.write(&format!("gates/run-{run}"), "")
}

fn wait_at(gate: &Path) {
    wait_for("a run to reach its gate", || gate.with_extension("waiting").exists().then_some(()));
}

fn of_runs(trial: &Value, pointer: &str) -> Vec<Value> {
    column(&json!({ "trials": trial["runs"] }), pointer)
}

#[test]
fn the_best_mean_wins_and_every_table_gives_the_spread() {
    let lab = misleading("trials = 2\nparallel = 2");
    let sweep = lab.run(SWEEP).completed();
    let (best, mean, deviation) = (&sweep.json["best"], BRANIN_AT_ORIGIN - 18.0, 36.0 / SQRT_2);
    assert_eq!(best["number"], 1);
    assert_eq!(of_runs(best, "/params"), [6, 12].map(|y| json!({ "variables.y": y })));
    assert_near(&best["runs"][1]["metrics"]["test"]["height"], BRANIN_AT_ORIGIN);
    assert_eq!(best["runs"][1]["run_dir"], json!(lab.path("sweep/trials/0001/run-2")));
    assert_near(&best["objective"], mean);
    assert_near(&best["objective_std"], deviation);
    assert_near(&best["metrics"]["test"]["depth"], -mean);
    assert_near(&best["std"]["test"]["depth"], deviation);
    assert_said(&sweep, "trial 1/2, run 2/2 at 55.6  variables.y=12");
    let leader = sweep.stderr.lines().skip_while(|line| !line.starts_with("rank")).nth(1).unwrap();
    assert_eq!(Vec::from_iter(leader.split_whitespace().take(5)), ["1", "1", "37.6", "±", "25.46"]);

    let table = lab.read("sweep/trials.csv");
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split(','))));
    let cell = |name| rows[1][rows[0].iter().position(|it| it.trim_matches('"') == name).unwrap()];
    let columns = [["objective", "objective_std"], ["test.height", "std.test.height"]];
    for (name, expected) in columns.into_iter().flat_map(|it| it.into_iter().zip([mean, deviation]))
    {
        assert_near(&cell(name).parse().unwrap(), expected);
    }
    lab.run(&["report", "sweep"]).completed();
    let page = lab.read("sweep/report.html");
    assert!(page.contains(">37.6<small> ± 25.46</small>") && page.contains(">55.6<"), "{page}");
    assert_eq!(page.matches("<line class=\"span\"").count(), 2);
}

#[test]
fn a_trial_with_a_failed_run_is_failed_and_its_other_runs_are_not_started() {
    // The fault comes in the second epoch, which is also the lower one.
    let lab = landscape(
        r#"sampler = "grid"
        space.training.epochs.choices = [2, 1]
        repeat.model.fault = ["none", "panic", "abort"]"#,
    );
    let sweep = lab.run(&with(SWEEP, &["variables.slope=8"])).completed();
    let failed = &sweep.json["trials"][0];
    assert_eq!(of_runs(failed, "/status"), ["completed", "failed", "unstarted"]);
    assert_near(&failed["runs"][0]["objective"], BRANIN_AT_ORIGIN + 4.0);
    let summary = ["status", "objective", "metrics"].map(|key| &failed[key]);
    assert_eq!(json!(summary), json!(["failed", null, {}]));
    assert_said(&sweep, "trial 1/2 failed (training.epochs=2 model.fault=panic): run 2: ");
    assert_eq!(sweep.json["best"]["number"], 2);
}

#[test]
fn a_killed_sweep_does_no_finished_run_again() {
    let lab = landscape("repeat.variables.slope = [4, 8, 24]");
    let gate = close_gate_of_run(&lab, 2);
    let running = lab.start(SWEEP);
    wait_at(&gate);
    let so_far = &read_json(&lab, "sweep/result.json")["trials"][0];
    assert_eq!(of_runs(so_far, "/status"), ["completed", "running", "unstarted"]);
    assert_eq!(so_far["objective"], Value::Null);
    let (first, second) = ("sweep/trials/0001/run-1/result.json", "sweep/trials/0001/run-2");
    let log = || lab.read(format!("{second}/metrics.jsonl"));
    let begun = wait_for("two epochs", || Some(log()).filter(|text| text.lines().count() == 4));
    let finished = lab.read(first);
    running.signal(Signal::SIGKILL);
    running.wait();
    fs::remove_file(gate).unwrap();

    lab.run(&["resume", "sweep", "--set", "sweep.repeat.seed=[0, 1]"]).refused(&["comparable"]);
    let resumed = lab.run(&["resume", "sweep"]).completed();
    assert_eq!(column(&resumed.json, "/params"), [json!({})]);
    assert_near(&resumed.json["best"]["objective"], BRANIN_AT_ORIGIN + 3.0);
    // Both hold times, so they would differ had anything been done again.
    assert_eq!(lab.read(first), finished);
    assert!(log().starts_with(&begun));
}

#[test]
#[ignore = "slow; make test-system"]
fn runs_wait_at_a_rung_until_their_mean_is_judged() {
    let lab = misleading("pruner = 'asha'\nasha.reduction = 2");
    let second = close_gate_of_run(&lab, 2);
    let running = lab.start(SWEEP);
    wait_at(&second);
    // From here on only a signal ends a first run, and makes room for the second.
    let first = close_gate_of_run(&lab, 1);
    fs::remove_file(second).unwrap();
    wait_for("the third trial to be at its rungs", || {
        let state = read_json(&lab, "sweep/sweep.json");
        (state["trials"][2]["rungs"].as_array()?.len() == 2).then_some(())
    });
    fs::remove_file(first).unwrap();

    let sweep = running.finish().completed();
    assert_eq!(column(&sweep.json, "/status"), ["completed", "pruned", "completed"]);
    let pruned = &sweep.json["trials"][1];
    assert_eq!(of_runs(pruned, "/status"), ["pruned"; 2]);
    let mean = |valley: f64| ((6.0 - valley).powi(2) + (12.0 - valley).powi(2)) / 2.0 + 1.25 / PI;
    assert_near(&pruned["objective"], mean(2.275));
    assert_near(&sweep.json["best"]["objective"], mean(12.275));
    // The height doesn't touch the weight, so the first trial shows an unbroken run's losses.
    let losses = |trial| {
        let records = json_lines(lab.path(format!("sweep/trials/{trial}/run-1/metrics.jsonl")));
        Vec::from_iter(records.iter().map(|record| record["metrics"]["loss"].clone()))
    };
    assert_eq!(losses("0003"), losses("0001"));
    assert!(losses("0002").len() <= 4);
}

#[test]
#[ignore = "slow; make test-system"]
fn the_pages_cross_validation_holds_out_every_sample_once_for_each_seed() {
    let lab = Lab::new();
    let rows = String::from_iter((0..20).map(|row| format!("{row},{}\n", row % 2)));
    lab.write("train.csv", format!("a,label\n{rows}"));
    let model = "[model]\ntype = 'mlp'\nhidden = []\n[losses.cross_entropy]\n[launch]\nthreads = 1";
    lab.write("experiment.toml", format!("{}\n{model}", block("docs/sweeps.md", "[sweep.repeat]")));
    let sweep = lab.run(&with(SWEEP, &["sweep.parallel=2"])).completed();
    assert!(!sweep.stderr.contains("warning: trial"), "{}", sweep.stderr);
    let runs = sweep.json["best"]["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 10);
    for seed in [0, 1] {
        let held_out = runs.iter().filter(|run| run["params"]["seed"] == seed).flat_map(|run| {
            let splits =
                read_json(&lab, format!("{}/splits.json", run["run_dir"].as_str().unwrap()));
            Vec::from_iter(splits["valid"].as_array().unwrap().iter().map(Value::to_string))
        });
        let held_out = Vec::from_iter(held_out);
        assert_eq!((held_out.len(), BTreeSet::from_iter(&held_out).len()), (20, 20));
    }
    let again = lab.run(&["run", "sweep/best.toml"]).completed();
    assert_eq!(again.json["metrics"], runs[0]["metrics"]);
}

#[test]
fn a_seed_in_the_space_is_warned_of_and_a_plain_trial_has_no_runs() {
    let lab = landscape("trials = 1\nspace.seed.choices = [1, 2]");
    let sweep = lab.run(SWEEP).completed();
    assert_said(&sweep, "warning: searching seed picks the luckiest run");
    assert_said(&sweep, "[sweep.repeat]");
    assert!(
        ["runs", "std", "objective_std"].iter().all(|key| sweep.json["best"].get(key).is_none())
    );
}
