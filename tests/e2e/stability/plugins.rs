//! Plugins of version 1.0, of today's version and of a later one, under today's host.

use std::path::Path;

use orchestrator_tests::{Lab, plugin, repository};

use super::{CURRENT, FROZEN, header, read};
use crate::spine::support::{run, run_file, tiny, with_settings};

#[track_caller]
fn build(lab: &Lab, source: &str, include: &Path, flags: &[&str]) {
    lab.write("setbacks.c", source);
    let mut cc = lab.program("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o", "setbacks.so", "setbacks.c"]);
    assert!(cc.args(flags).arg("-I").arg(include).status().unwrap().success());
}

fn example() -> String {
    read("examples/c-handler/setbacks.c")
}

/// The labels of valid are the opposite of train's, so every epoch but the first is a setback.
pub fn worsening() -> Lab {
    let lab = tiny();
    lab.write("valid.csv", "a,b,label\n1,0,1\n0,1,0\n2,-1,1\n-1,3,0\n");
    lab
}

const HANDLER: &str = "handlers.setbacks={ plugin = 'setbacks.so', allowed = 2 }";

#[test]
fn a_handler_in_c_of_version_1_0_records_logs_stops_and_keeps_its_state() {
    let lab = worsening();
    build(&lab, &example(), &repository().join(FROZEN), &["-std=c99", "-pedantic"]);
    let first = run(&lab, 1, &["model.hidden=[]", HANDLER]).completed();
    let folder = first.run_dir().display().to_string();
    let resumed = lab.run(&with_settings(&["resume", &folder], &["training.epochs=9"])).completed();
    assert_eq!(
        (&resumed.json["stop_reason"], &resumed.json["epochs"]),
        (&"handler".into(), &4.into())
    );
    let records = resumed.records();
    let counts: Vec<_> =
        records.iter().filter_map(|line| line["metrics"]["setbacks"].as_f64()).collect();
    assert_eq!(counts, [0.0, 1.0, 2.0, 3.0]);
    assert!(resumed.stderr.contains("setbacks: one setback too many"), "{}", resumed.stderr);
}

#[test]
fn one_with_other_flags_and_a_later_versions_structs_and_names_runs_too() {
    let lab = worsening();
    let minor = format!("ORCH_MINOR {}", orchestrator_abi::MINOR);
    let grown = header(CURRENT)
        .replace(&minor, "ORCH_MINOR 99")
        .replace("\n} Orch", "\n    uint64_t later[2];\n} Orch")
        .replace("size_t len;\n    uint64_t later[2];", "size_t len;");
    assert!(grown.contains("later[2];\n} OrchPlugin;"));
    lab.write("later/orchestrator.h", grown);
    let unknown = r#"{"gather": {"tune": ["output"]}, "data": {"task": "ranking"}, "new": 1,
        "subscriptions": [{"event": "tuned"}, {"event": "phase_scored", "phase": "tune"}, "#;
    let unknown = unknown.replace('"', "\\\"").replace('\n', "");
    let source = example().replace(r#"{\"subscriptions\": ["#, &unknown);
    assert_ne!(source, example());
    build(
        &lab,
        &source,
        &lab.path("later"),
        &["-O3", "-fvisibility=hidden", "-fshort-enums", "-s"],
    );
    let run = run(&lab, 1, &["model.hidden=[]", HANDLER, "training.epochs=9"]).completed();
    assert_eq!(run.json["epochs"], 4);
}

#[test]
fn mistakes_of_a_plugin_in_c_are_refused_by_name() {
    let lab = tiny();
    for (old, new, words) in [
        ("allowed < 0", "allowed < 3", &["handlers.setbacks", "allowed", "not negative"][..]),
        (".size = sizeof value, ", "", &["without setting its `size`"]),
        (".size = sizeof setbacks,", "", &["setbacks.so", "lacks its `size`"]),
    ] {
        build(&lab, &example().replace(old, new), &repository().join(CURRENT), &[]);
        run(&lab, 1, &[HANDLER]).refused(words);
    }
}

#[test]
fn plugins_of_all_four_kinds_from_the_1_0_declarations_train_and_resume() {
    let (lab, library) = (Lab::new(), plugin("test-frozen"));
    let experiment = format!(
        "model = {{ plugin = {library:?} }}
         data.train = {{ plugin = {library:?} }}
         optimizers.heavy = {{ plugin = {library:?}, lr = 0.01, momentum = 0.5 }}
         handlers.counter = {{ plugin = {library:?} }}
         training = {{ epochs = 2, batch_size = 4 }}"
    );
    lab.write("frozen.toml", experiment);
    let folder = run_file(&lab, "frozen.toml", 1, &[]).completed().run_dir().display().to_string();
    let resumed = lab.run(&with_settings(&["resume", &folder], &["training.epochs=4"])).completed();

    // The loss is the mean of (slope × x − 2x)² for x = 1, 2, 3, 4.
    let (mut slope, mut speed, mut loss) = (0.0, 0.0, 0.0);
    for _ in 0..4 {
        loss = 7.5 * (slope - 2.0) * (slope - 2.0);
        speed = 0.5 * speed + 15.0 * (slope - 2.0);
        slope -= 0.01 * speed;
    }
    assert!((resumed.weights()["slope"].values()[0] - slope).abs() < 1e-5, "{slope}");
    assert!((resumed.metric("train", "loss") - loss).abs() < 1e-5, "{loss}");
    assert_eq!(resumed.metric("train", "steps_seen"), 4.0);
    // The outputs of the last step, which it had gathered, are 10 × the slope before it.
    let gathered = resumed.metric("train", "output_sum");
    assert!((gathered - 10.0 * (slope + 0.01 * speed)).abs() < 1e-4, "{gathered}");
}
