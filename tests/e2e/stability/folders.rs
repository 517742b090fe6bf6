//! Folders that each format version wrote: `tests/fixtures`, made by its `make.sh`. The scores to
//! expect are those that that version reached.

use std::fs;

use orchestrator_tests::{Lab, Running, json_lines, repository};
use serde_json::Value;

use crate::spine::support::{names_in, read_json};

/// A copy of each fixture of this kind.
fn labs(kind: &str) -> Vec<Lab> {
    let fixtures = repository().join("tests/fixtures");
    let copy = |name: String| {
        let lab = Lab::new();
        let status = lab.program("cp").arg("-rT").arg(fixtures.join(name)).arg(".").status();
        assert!(status.unwrap().success());
        lab
    };
    let names = names_in(&fixtures).into_iter().filter(|name| name.starts_with(kind));
    let labs: Vec<_> = names.map(copy).collect();
    assert!(!labs.is_empty());
    labs
}

#[track_caller]
fn assert_has_fixture(kind: &str, written: &Value) {
    let name = format!("tests/fixtures/{kind}-{}", written["format"]);
    assert!(repository().join(&name).is_dir(), "{name} is missing; run tests/fixtures/make.sh");
}

/// `found` may have more keys. Another processor or libtorch rounds differently.
#[track_caller]
fn assert_holds(found: &Value, expected: &Value) {
    match (expected, expected.as_f64().zip(found.as_f64())) {
        (Value::Object(all), _) => {
            all.iter().for_each(|(key, each)| assert_holds(&found[key], each))
        }
        (_, Some((expected, found))) => {
            assert!((found - expected).abs() < 1e-4, "{found} is not {expected}")
        }
        _ => assert_eq!(found, expected),
    }
}

#[test]
fn a_run_of_each_format_evaluates_reports_and_resumes_in_mid_epoch() {
    for lab in labs("run-") {
        let result = read_json(lab.path("run/result.json"));
        let evaluated = lab.run(&["evaluate", "run"]).completed();
        assert_holds(&evaluated.json["metrics"]["test"], &result["metrics"]["test"]);
        lab.run(&["report", "run"]).completed();
        assert!(lab.read("run/report.html").contains("auroc"));

        // As if the machine had been lost in step 5, with rows of that epoch still to be scored.
        let history = json_lines(lab.path("run/metrics.jsonl"));
        let checkpoints = lab.path("run/checkpoints");
        assert!(checkpoints.join("step-00000004/rows.bin").exists());
        for later in names_in(&checkpoints).iter().filter(|name| name.as_str() > "step-00000004") {
            fs::remove_dir_all(checkpoints.join(later)).unwrap();
        }
        fs::remove_file(lab.path("run/result.json")).unwrap();
        let resumed = lab.run(&["resume", "run"]).completed();
        assert!(resumed.stderr.contains("step-00000004"), "{}", resumed.stderr);
        for key in ["steps", "stop_reason", "metrics", "objective"] {
            assert_holds(&resumed.json[key], &result[key]);
        }
        assert_eq!(resumed.records().len(), history.len());
        for (now, then) in resumed.records().iter().zip(&history) {
            assert_holds(&now["metrics"], &then["metrics"]);
        }
        assert_has_fixture("run", &read_json(resumed.checkpoint("last").join("state.json")));
    }
}

#[test]
fn what_was_trained_on_resized_images_goes_on_with_the_pixels_that_it_had() {
    for lab in labs("images-") {
        let history = json_lines(lab.path("run/metrics.jsonl"));
        fs::remove_dir_all(lab.path("run/checkpoints/step-00000004")).unwrap();
        fs::remove_file(lab.path("run/result.json")).unwrap();
        let resumed = lab.run(&["resume", "run"]).completed();
        assert!(resumed.stderr.contains("step-00000002"), "{}", resumed.stderr);
        assert_eq!(resumed.records().len(), history.len());
        for (now, then) in resumed.records().iter().zip(&history) {
            assert_holds(&now["metrics"], &then["metrics"]);
        }
        let sweep = lab.run(&["resume", "sweep", "--set", "sweep.trials=2"]).completed();
        assert!(!sweep.stderr.contains("warning"), "{}", sweep.stderr);
    }
}

#[test]
#[ignore = "make test-system"]
fn a_python_run_with_a_frozen_part_and_its_sweep_of_repeats_go_on() {
    for lab in labs("python-") {
        let run = |words: &str| {
            Running::start(lab.shell(&format!("orchestrator {words}"))).finish().completed()
        };
        let history = json_lines(lab.path("run/metrics.jsonl"));
        let checkpoints = lab.path("run/checkpoints");
        let frozen = fs::read(checkpoints.join("step-00000002/frozen.safetensors")).unwrap();
        for later in names_in(&checkpoints).iter().filter(|name| name.as_str() > "step-00000002") {
            fs::remove_dir_all(checkpoints.join(later)).unwrap();
        }
        fs::remove_file(lab.path("run/result.json")).unwrap();
        let resumed = run("resume run");
        assert!(resumed.stderr.contains("step-00000002"), "{}", resumed.stderr);
        assert_eq!(resumed.records().len(), history.len());
        for (now, then) in resumed.records().iter().zip(&history) {
            assert_holds(&now["metrics"], &then["metrics"]);
        }
        let last = resumed.checkpoint("last");
        assert_eq!(fs::read(last.join("frozen.safetensors")).unwrap(), frozen);
        assert_has_fixture("python", &read_json(last.join("state.json")));

        let result = read_json(lab.path("sweep/result.json"));
        let trials = &run("resume sweep --set sweep.trials=2").json["trials"];
        for key in ["params", "objective", "objective_std", "metrics"] {
            assert_holds(&trials[0][key], &result["trials"][0][key]);
        }
        assert_eq!(trials[1]["status"], "completed");
    }
}

#[test]
fn a_sweep_of_each_format_reports_and_goes_on() {
    for lab in labs("sweep-") {
        let result = read_json(lab.path("sweep/result.json"));
        lab.run(&["report", "sweep"]).completed();
        assert!(lab.read("sweep/report.html").contains("optimizers.adam.lr"));
        let resumed = lab.run(&["resume", "sweep", "--set", "sweep.trials=2"]).completed();
        for key in ["params", "objective", "metrics"] {
            assert_holds(&resumed.json["trials"][0][key], &result["trials"][0][key]);
        }
        assert_eq!(resumed.json["trials"][1]["status"], "completed");
        assert_has_fixture("sweep", &read_json(lab.path("sweep/sweep.json")));
    }
}
