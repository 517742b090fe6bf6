//! Input and machines at their limits: the message is clear, and the cost in proportion.

use std::fs;

use orchestrator_tests::{Lab, Running};
use serde_json::Value;

use crate::crashes::rig::{Rig, With, assert_says, fault};
use crate::spine::support::{read_json, run, tiny};

#[test]
fn a_result_that_cannot_be_printed_is_a_failure() {
    let lab = tiny();
    for command in ["run tiny.toml", "schema result", "--version", "completions bash"] {
        let shell = lab.shell(&format!("orchestrator {command} > /dev/full"));
        let (code, _, said) = Running::start(shell).wait();
        assert_eq!(code, Some(1), "{command}: {said}");
        assert_says(&said, &["can't write the result", "No space left"]);
    }
}

#[test]
fn a_limit_on_the_size_of_files_still_gives_a_result() {
    let lab = tiny();
    let shell = lab.shell("(ulimit -f 0; orchestrator run tiny.toml 2>&1 >&3 | true) 3>&1 | cat");
    assert_says(Running::start(shell).finish().message(), &["File too large"]);
}

#[test]
fn sizes_past_all_bounds_are_refused_in_plain_words() {
    let lab = tiny();
    run(&lab, 1, &["model.hidden=[1000000000000]"]).refused(&["at most 4294967295"]);
    let huge = run(&lab, 1, &["model.hidden=[1000000, 4000000000]"])
        .refused(&["too large for the memory"]);
    assert!(huge.stderr.len() < 400, "{}", huge.stderr);

    let long = "x".repeat(100_000);
    lab.write("long.toml", format!("{long}{long} = 1\n"));
    lab.write("broken.toml", format!("name = {long}{long}\n"));
    for arguments in [
        &["check", "long.toml"][..],
        &["check", "broken.toml"],
        &["check", "tiny.toml", "--set", &long],
        &[&long],
    ] {
        let refused = lab.run(arguments).with_code(2);
        assert!(refused.stderr.len() + refused.message().len() < 6000);
    }
}

#[test]
#[ignore = "make test-system"]
fn a_file_that_unpacks_past_the_limit_is_refused_in_little_memory() {
    let lab = tiny();
    let script = "head -c 100M /dev/zero | gzip > part.gz
        for _ in $(seq 200); do cat part.gz; done > train.csv
        ulimit -v 3000000
        orchestrator check tiny.toml";
    Running::start(lab.shell(script)).finish().refused(&["more than 8 GiB"]);
}

fn size(lab: &Lab, file: impl AsRef<std::path::Path>) -> u64 {
    fs::metadata(lab.path(file)).unwrap().len()
}

#[test]
fn a_large_confusion_matrix_is_stored_small_and_comes_back_whole() {
    const CLASSES: usize = 120;
    let rig =
        Rig::with_tables(1, "[metrics.confusion_matrix]\n[sweep]\nspace.seed.choices = [1, 2]");
    for split in ["train", "valid", "test"] {
        let rows =
            (0..CLASSES).map(|class| format!("{split}{class},{},{class}\n", class + split.len()));
        rig.write(&format!("{split}.csv"), "name,a,label\n".to_owned() + &String::from_iter(rows));
    }
    let short = ["training.epochs=2", "training.batch_size=40"];
    let failed = rig.go(&[fault("model", "step", "error").with("step", 5)], &short).with_code(1);
    assert!(size(&rig, failed.checkpoint("last").join("state.json")) < 20_000);
    let row_sums = |matrix: &Value| {
        let rows: Vec<Vec<f64>> = serde_json::from_value(matrix.clone()).unwrap();
        Vec::from_iter(rows.iter().map(|row| (row.len(), row.iter().sum::<f64>())))
    };
    let resumed = rig.go(&[], &short).completed();
    for split in ["train", "valid", "test"] {
        assert_eq!(
            row_sums(&resumed.json["metrics"][split]["confusion_matrix"]),
            [(CLASSES, 1.0); CLASSES]
        );
    }

    let sweep = rig
        .run(&["sweep", "experiment.toml", "--run-dir", "sweep", "--set", "training.epochs=1"])
        .completed();
    assert!(size(&rig, "sweep/sweep.json") < 20_000);
    let own = read_json(rig.path("sweep/trials/0002/result.json"));
    assert_eq!(sweep.json["trials"][1]["metrics"], own["metrics"]);
}
