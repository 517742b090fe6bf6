//! From a plugin's call to `media.jsonl` and to background handlers.

use std::collections::BTreeMap;
use std::fs;

use orchestrator_tests::{Lab, wait_for};
use orchestrator_vocabulary::media::{Histogram, Image};
use orchestrator_vocabulary::plot::{PlotOptions, Plots};
use serde_json::{Value, json};

use super::support::{SCRIBE, lab, logged, lose_checkpoints_after, media, run, start};

/// Where `name` was recorded, as `phase step`.
fn places(lab: &Lab, name: &str) -> String {
    let own = media(lab).into_iter().filter(|line| line["name"] == name);
    Vec::from_iter(own.map(|line| format!("{} {}", line["phase"].as_str().unwrap(), line["step"])))
        .join(", ")
}

fn first(lab: &Lab, name: &str) -> Value {
    media(lab).into_iter().find(|line| line["name"] == name).unwrap()
}

/// Width, height and bytes.
fn pixels(line: &Value) -> (u32, u32, Vec<u8>) {
    let png = serde_json::from_value::<Image>(line["image"].clone()).unwrap().png();
    let image = image::load_from_memory(&png).unwrap();
    (image.width(), image.height(), image.into_bytes())
}

#[test]
fn media_come_from_rank_0_once_each_as_often_as_plots_say() {
    let plots = "[plots.'*']\noptions.bins = 4\n[plots.'pic*']\nevery = 5";
    let lab = lab(&format!("{SCRIBE}{plots}"));
    run(&lab, &["launch.processes=2"]).completed();

    assert_eq!(places(&lab, "picture"), "valid 4, train 5, valid 8, train 10, valid 12, test 12");
    assert_eq!(
        places(&lab, "note"),
        "train 2, train 4, valid 4, train 6, train 8, valid 8, train 10, train 12, valid 12, test \
         12"
    );
    assert_eq!(places(&lab, "scribe.grey"), "train 4, train 8, train 12");
    assert_eq!(places(&lab, "scribe.nothing"), "");
    let painted = lab.read("painted");
    let after_the_trial = Vec::from_iter(painted.lines().filter(|line| !line.ends_with(" 0")));
    assert_eq!(
        after_the_trial,
        [
            "0 valid 4 1",
            "0 train 5 1",
            "0 valid 8 1",
            "0 train 10 2",
            "0 valid 12 1",
            "0 test 12 1"
        ]
    );

    assert_eq!(
        first(&lab, "note"),
        json!({"phase": "train", "epoch": 1, "step": 2, "name": "note", "text": "<b>rank 0</b>\nbatch 2"})
    );
    for (name, edges, counts) in [
        ("spread", [0.0, 1.0, 2.0, 3.0, 4.0], [2, 1, 0, 1]),
        ("scribe.constant", [2.5, 2.75, 3.0, 3.25, 3.5], [0, 0, 2, 0]),
        ("scribe.range", [0.0, 2.0, 4.0, 6.0, 8.0], [2, 2, 2, 3]),
    ] {
        assert_eq!(first(&lab, name)["histogram"], json!({"edges": edges, "counts": counts}));
    }
    let side_by_side = [[255, 0, 0], [0, 51, 255], [0; 3], [0; 3], [0, 255, 255], [0, 153, 0]];
    assert_eq!(pixels(&first(&lab, "picture")), (6, 1, side_by_side.concat()));
    for name in ["scribe.grey", "scribe.bytes"] {
        assert_eq!(pixels(&first(&lab, name)), (3, 2, vec![0, 1, 2, 3, 4, 5]));
    }
}

#[test]
fn resuming_leaves_the_media_of_an_unbroken_run() {
    let (unbroken, lab) = (lab(SCRIBE), lab(SCRIBE));
    run(&unbroken, &[]).completed();
    let expected = unbroken.read("run/media.jsonl");

    run(&lab, &["model.panic_at=6"]).with_code(1);
    assert!(places(&lab, "note").ends_with("train 6"));
    lab.write("run/media.jsonl", lab.read("run/media.jsonl") + "{\"phase\":\"tr");
    run(&lab, &[]).completed();
    assert_eq!(lab.read("run/media.jsonl"), expected, "after a panic");
    for step in [12, 8, 0] {
        lose_checkpoints_after(&lab, step);
        run(&lab, &[]).completed();
        assert_eq!(lab.read("run/media.jsonl"), expected, "from step {step}");
    }
}

#[test]
fn an_image_that_is_none_is_found_before_training() {
    let lab = lab("");
    for (shape, words) in [("[2,5,5]", "[2, 5, 5]"), ("[0,5]", "empty"), ("[90000,90000]", "4096")]
    {
        run(&lab, &[&format!("model.picture={shape}")]).refused(&["`picture`", words]);
    }
}

#[test]
fn a_media_file_that_cannot_be_written_costs_one_warning() {
    let lab = lab("");
    fs::create_dir_all(lab.path("run/media.jsonl")).unwrap();
    assert_eq!(run(&lab, &[]).completed().stderr.matches("media.jsonl").count(), 1);
}

#[test]
fn the_most_specific_glob_wins() {
    let globs = ["*", "grad*", "grad_norm*", "grad_norm", "*.bias", "{loss,lr}", "l*"];
    let titled = |glob| serde_json::from_value(json!({"options": {"title": glob}})).unwrap();
    let plots: BTreeMap<String, PlotOptions> =
        globs.map(|glob| (glob.to_owned(), titled(glob))).into();
    let plots = Plots::new(&plots, 1);
    for (name, glob) in [
        ("grad_norm", "grad_norm"),
        ("grad_norm.layers/0.bias", "grad_norm*"),
        ("gradient.bias", "*.bias"),
        ("gradient", "grad*"),
        ("loss", "{loss,lr}"),
        ("loss_scale", "l*"),
        ("accuracy", "*"),
    ] {
        assert_eq!(plots.of(name).title(), Some(glob), "{name}");
    }
    assert_eq!(Plots::new(&BTreeMap::new(), 1).glob("loss"), None);
}

#[test]
fn a_histogram_spans_any_finite_values() {
    for values in [[f64::MIN, f64::MAX], [1e300, 1e300], [0.0, 5e-324], [1.0, 1.0 + f64::EPSILON]] {
        for bins in [1, 2, 30] {
            let Histogram { edges, counts, .. } = Histogram::of(&values, bins).unwrap();
            assert!(edges.is_sorted() && edges.iter().all(|edge| edge.is_finite()), "{edges:?}");
            assert_eq!((edges.len(), counts.iter().sum()), (bins + 1, 2_u64));
        }
    }
}

#[test]
fn a_handler_that_falls_behind_misses_only_plot_points_and_they_are_counted() {
    const STEPS: usize = 1600;
    let slow =
        "[handlers.slow]\nplugin = RECORDER\nwait_for = 'wake'\n[plots.picture]\nevery = 9999";
    let lab = lab(slow);
    lab.write("train.csv", format!("x,label\n{}", "0,<cat>\n1,dog\n".repeat(STEPS)));
    let running =
        start(&lab, &["training.epochs=1", "training.log_every=1", "checkpoint.every='1 epoch'"]);
    wait_for("the test's score", || logged(&lab, "test", "loss").pop());
    lab.write("run/wake", "");
    let stderr = running.finish().completed().stderr;

    let counts = stderr.split("missed ").skip(1).map(|rest| rest.split(' ').next().unwrap());
    let missed: usize = counts.map(|count| count.parse::<usize>().unwrap()).sum();
    let heard = lab.read("run/heard");
    let (points, others): (Vec<_>, Vec<_>) =
        heard.lines().partition(|event| ["step_end", "media_recorded"].contains(event));
    assert!(missed > 0, "{stderr}");
    assert_eq!((media(&lab).len(), logged(&lab, "step", "loss").len()), (2 * STEPS + 6, STEPS));
    assert_eq!(points.len() + missed, 3 * STEPS + 6);
    let life = Vec::from_iter(others.into_iter().filter(|event| *event != "checkpoint_saved"));
    assert_eq!(
        life,
        ["run_start", "phase_scored", "phase_scored", "epoch_end", "phase_scored", "run_end"]
    );
}
