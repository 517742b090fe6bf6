//! The page on sweeps. Its searches are cut to a few short trials.

use orchestrator_tests::{Finished, block};

use crate::manual::support::{assert_shaped_like, printed, write_experiment};
use crate::spine::support::{keys, tiny, with_settings};

#[track_caller]
fn sweep(table: &str) -> Finished {
    let lab = tiny();
    write_experiment(&lab, &["optimizers.adam = {}", table]);
    lab.run(&with_settings(&["sweep", "experiment.toml"], &["sweep.trials=2"])).completed()
}

#[test]
#[ignore = "make test-system"]
fn both_spaces_are_searched() {
    let ranges = sweep(&block("docs/sweeps.md", "pruner = "));
    assert_eq!(
        keys(&ranges.json["best"]["params"]),
        ["model.hidden", "optimizers.adam.lr", "training.batch_size"]
    );
    let choices = block("docs/sweeps.md", "optimizers = ");
    let tables = sweep(&format!("[sweep]\nsampler = 'grid'\n[sweep.space]\n{choices}"));
    for (trial, optimizer) in tables.json["trials"].as_array().unwrap().iter().zip(["adam", "sgd"])
    {
        assert_eq!(trial["status"], "completed");
        assert_eq!(keys(&trial["params"]["optimizers"]), [optimizer]);
    }
}

#[test]
#[ignore = "make test-system"]
fn a_sweep_is_extended_and_its_best_trial_repeated() {
    let lab = tiny();
    // A space of two points ends the sweep, however many trials it is allowed.
    let small = format!(
        "base_dir = {:?}
         metrics = {{}}
         optimizers.adam = {{}}
         sweep = {{ trials = 1, space.'optimizers.adam.lr'.choices = [0.01, 0.1] }}",
        lab.path("")
    );
    write_experiment(&lab, &[&small]);
    lab.write("examples/sweeps/experiment.toml", lab.read("experiment.toml"));
    let answers = printed(&lab, &block("docs/sweeps.md", "orchestrator sweep"));
    let [first, extended, again] = &answers[..] else { panic!("{answers:#?}") };
    assert_eq!([first, extended].map(|sweep| sweep["trials"].as_array().unwrap().len()), [1, 2]);
    assert_eq!(again["metrics"], extended["best"]["metrics"]);
    let sample = serde_json::from_str(&block("docs/sweeps.md", "sweep_dir")).unwrap();
    assert_shaped_like(extended, &sample);
}
