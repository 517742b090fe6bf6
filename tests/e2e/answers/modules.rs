//! A run owns its model, and takes modules as people write them.

use std::fs;

use orchestrator_tests::{Lab, largest_difference, plugin};

use super::{TABLES, predictions, train, with_module, write_splits};
use crate::crashes::rig::{Rig, assert_says};
use crate::pytorch::fixture;
use crate::spine::support::{TINY, tiny};

fn two_classes(module: &str, tables: &str) -> Lab {
    let lab = with_module(module, &format!("{TABLES}{tables}"));
    write_splits(&lab, 2, &[("0", 0), ("1", 1), ("1", 1)]);
    lab
}

#[test]
fn exporting_the_module_again_changes_a_run_only_on_request() {
    let lab = two_classes("identity.pt", "");
    let accuracy = |arguments: &[&str]| {
        let finished = lab.run(arguments).completed();
        (finished.metric("test", "accuracy"), finished.stderr)
    };
    let (_, said) = accuracy(&["evaluate", "project/experiment.toml"]);
    assert!(!said.contains("untrained"), "{said}");
    train(&lab, "run", &[]).completed();

    fs::copy(fixture("negation.pt"), lab.path("project/net.pt")).unwrap();
    let (kept, said) = accuracy(&["evaluate", "run"]);
    assert_eq!(kept, 1.0);
    assert_says(&said, &["net.pt has changed", "the run's own copy is used"]);
    let (asked_for, said) = accuracy(&["evaluate", "run", "--set", "model.path=project/net.pt"]);
    assert_eq!(asked_for, 0.0);
    assert_says(&said, &["the file of the plugin `model` has changed"]);
    assert_eq!(accuracy(&["resume", "run", "--set", "training.epochs=2"]).0, 1.0);

    let again = [
        "run",
        "project/experiment.toml",
        "--run-dir",
        "run",
        "--resume",
        "--set",
        "training.epochs=3",
    ];
    assert_eq!(accuracy(&again).0, 0.0);
    fs::remove_file(lab.path("project/net.pt")).unwrap();
    assert_eq!(predictions(&lab, "run", &[]), [1, 0, 0]);
}

#[test]
fn evaluate_mentions_changed_data_and_a_newer_module_that_the_run_has_no_copy_of() {
    let lab = two_classes("identity.pt", "");
    train(&lab, "run", &[]).completed();
    fs::remove_file(lab.path("run/kept-model.pt")).unwrap();
    let evaluate = || lab.run(&["evaluate", "run"]).completed().stderr;
    assert!(!evaluate().contains("warning"));
    fs::copy(fixture("negation.pt"), lab.path("project/net.pt")).unwrap();
    write_splits(&lab, 2, &[("0", 1), ("1", 0)]);
    assert_says(&evaluate(), &["net.pt is newer than the run", "data.test have changed"]);
}

#[test]
fn a_changed_plugin_is_mentioned() {
    let rig = Rig::new(1);
    let mut library = fs::read(plugin("test-faults")).unwrap();
    rig.write("own.so", &library);
    rig.go(&[], &["model.plugin=own.so", "training.epochs=1"]).completed();
    let evaluate = || rig.run(&["evaluate", "run"]).completed().stderr;
    assert!(!evaluate().contains("has changed"));
    library.push(0);
    rig.write("own.so", &library);
    assert_says(&evaluate(), &["warning: the library of the plugin `model` has changed"]);
}

#[test]
fn a_project_that_is_moved_whole_still_works() {
    let lab = two_classes("identity.pt", "[sweep]\ntrials = 1\nspace.seed.choices = [1, 2]");
    train(&lab, "project/runs/one", &[]).completed();
    lab.run(&["sweep", "project/experiment.toml", "--run-dir", "project/runs/sweep"]).completed();
    // A killed run has no result, and the first release wrote no location.
    fs::remove_file(lab.path("project/runs/one/result.json")).unwrap();
    fs::remove_file(lab.path("project/runs/sweep/trials/0001/location")).unwrap();
    train(&lab, "project/runs/two", &[]).completed();
    fs::rename(lab.path("project/runs/two"), lab.path("project/runs/best")).unwrap();
    fs::create_dir(lab.path("elsewhere")).unwrap();
    fs::rename(lab.path("project"), lab.path("elsewhere/renamed")).unwrap();

    for run in ["one", "best", "sweep/trials/0001"] {
        assert_eq!(predictions(&lab, &format!("elsewhere/renamed/runs/{run}"), &[]), [0, 1, 1]);
    }
    lab.run(&["resume", "elsewhere/renamed/runs/one", "--set", "training.epochs=2"]).completed();
    lab.run(&["resume", "elsewhere/renamed/runs/sweep", "--set", "sweep.trials=2"]).completed();
}

#[test]
fn an_output_of_training_alone_works_in_every_command_under_any_name() {
    for name in ["aux", "zaux"] {
        let tables = format!(
            "losses.cross_entropy = {{}}
            losses.{name} = {{ type = 'cross_entropy', output = 'side' }}
            metrics.side = {{ type = 'accuracy', output = 'side' }}"
        );
        let lab = two_classes("auxiliary.pt", &tables);
        let run = train(&lab, "run", &["model.outputs=['logits', 'side']"]).completed();
        // `logits` is the main output in training too, where it is not the only one.
        assert_eq!([run.metric("train", "accuracy"), run.metric("train", "side")], [1.0, 0.0]);
        assert!((run.metric("train", "cross_entropy") - (-1f64).exp().ln_1p()).abs() < 1e-6);
        assert_eq!(lab.run(&["evaluate", "run"]).completed().metric("test", "accuracy"), 1.0);
        assert_eq!(predictions(&lab, "run", &[]), [0, 1, 1]);
    }
    let lab = two_classes("auxiliary.pt", "");
    train(&lab, "run", &["model.outputs=['logits', 'sdie']"]).refused(&["did you mean `side`"]);
    let misspelt = ["evaluate", "project/experiment.toml", "--set", "metrics.accuracy.output=sdie"];
    lab.run(&misspelt).refused(&["unknown output `sdie`"]);
}

#[test]
fn a_module_that_squeezes_trains_alike_when_a_rank_gets_one_sample() {
    let lab = two_classes("squeezing.pt", "training.batch_size = 2");
    let [one, two] = ["1", "2"].map(|count| {
        let processes = format!("launch.processes={count}");
        train(&lab, count, &[&processes, "optimizers.sgd.lr=0.5"]).completed().weights()
    });
    assert!(one["scale"].values()[0] > 1.0 && largest_difference(&one, &two) < 1e-6);
}

#[test]
fn checkpoints_and_runs_are_found_by_the_names_that_people_see() {
    let lab = tiny();
    lab.write("tiny.toml", format!("{TINY}[checkpoint]\nkeep = 'all'"));
    let runs = [(); 2].map(|()| lab.run(&["run", "tiny.toml"]).completed());
    let run = runs[0].run_dir().display().to_string();
    let evaluate = |checkpoint: &str| lab.run(&["evaluate", &run, "--checkpoint", checkpoint]);
    let loss = |checkpoint: &str| evaluate(checkpoint).completed().metric("test", "loss");
    let expected = loss(&format!("{run}/checkpoints/step-00000002"));
    assert_eq!([loss("step-00000002"), loss("2")], [expected; 2]);
    assert_ne!(expected, runs[0].metric("test", "loss"));
    evaluate("step-00000003")
        .refused(&["there is no checkpoint", "`step-00000004`, `step-00000002`"]);

    lab.run(&["evaluate", "runs"]).refused(&["name one within it"]);
    lab.run(&["report", "runs"]).completed();
    assert_says(&lab.read("runs/report.html"), &["<title>2 runs</title>"]);
}
