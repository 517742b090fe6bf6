//! What can be told of event files without TensorBoard; `system` has its own reader.

use std::fs;

use orchestrator_tests::Lab;

use super::support::{SCRIBE, lab, lose_checkpoints_after, run};

/// How often the run's `number`th event file holds each of `texts`.
fn mentions<const N: usize>(lab: &Lab, number: u32, texts: [&str; N]) -> [usize; N] {
    let bytes = fs::read(lab.path(format!("run/tensorboard/events.out.tfevents.{number:06}")));
    let file = String::from_utf8_lossy(&bytes.unwrap()).into_owned();
    texts.map(|text| file.matches(text).count())
}

#[test]
fn each_start_writes_only_what_is_new() {
    let lab = lab(&format!("{SCRIBE}[handlers.tensorboard]\n[plots.count]\nevery = 3"));
    let tags = [
        "step/loss",
        "step/count",
        "valid/loss",
        "test/loss",
        "train/epochs_done",
        "picture/train",
        "confusion_matrix/valid",
    ];
    run(&lab, &[]).completed();
    assert_eq!(mentions(&lab, 0, tags), [6, 4, 3, 1, 3, 6, 3]);
    assert_eq!(mentions(&lab, 0, ["variables.nested.depth", "[variables.nested]"]), [1, 1]);

    run(&lab, &[]).completed();
    assert_eq!(mentions(&lab, 1, tags), [0; 7], "a finished run only repeats its test");
    lose_checkpoints_after(&lab, 6);
    run(&lab, &[]).completed();
    assert_eq!(mentions(&lab, 2, tags), [3, 2, 2, 1, 2, 3, 2]);
}

#[test]
fn a_folder_that_cannot_be_made_costs_one_warning() {
    let lab = lab("[handlers.tensorboard]");
    lab.write("run/tensorboard", "a file of the user's");
    assert_eq!(run(&lab, &[]).completed().stderr.matches("can't write in").count(), 1);
    assert_eq!(lab.read("run/tensorboard"), "a file of the user's");
}
