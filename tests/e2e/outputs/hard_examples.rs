use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::support::*;

fn listed(lab: &Lab, run: &str) -> Vec<Value> {
    json_lines(lab.path(run).join("hard_examples.jsonl"))
}

#[test]
fn the_worst_of_each_epoch_and_phase_are_listed() {
    let lab = Lab::new();
    lab.write("all.csv", "a,b,kind\n2,0,cat\n0,3,cat\n1,0,dog\n0,5,dog\n4,0,dog\n");
    let rest = "data = { target = 'kind', train.path = 'all.csv', valid = { path = 'all.csv', \
                limit = 1 } }
        training = { epochs = 2, batch_size = 2 }
        handlers.hard_examples.k = 3";
    experiment(&lab, "e", &format!("{}{FROZEN}{rest}", identity(&lab, 2)));
    run(&lab, "run e.toml --run-dir run --processes 3").completed();
    let worst = [
        ("train", 4, 4.0, "cat", "dog"),
        ("train", 1, 3.0, "dog", "cat"),
        ("train", 2, 1.0, "cat", "dog"),
        ("valid", 0, -2.0, "cat", "cat"),
    ];
    let lines = listed(&lab, "run");
    assert_eq!(lines.len(), 8);
    for (number, line) in lines.iter().enumerate() {
        let (phase, id, margin, prediction, target) = worst[number % 4];
        assert_near(line["loss"].as_f64().unwrap(), two_class_loss(0.0, margin));
        let expected = json!({ "epoch": number / 4 + 1, "phase": phase, "id": id, "loss": line["loss"], "prediction": prediction, "target": target });
        assert_eq!(*line, expected);
    }
    run(&lab, "check e.toml --set handlers.hard_examples.mining=1").refused(&["mining", "below 1"]);
}

fn picture(line: &Value) -> image::DynamicImage {
    let encoded = line["image"].as_str().unwrap().strip_prefix("data:image/png;base64,").unwrap();
    image::load_from_memory(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

#[test]
fn each_listed_image_has_its_own_picture_without_augmentation() {
    let lab = Lab::new();
    let rest = format!(
        "model = {{ type = 'mlp', hidden = [] }}
        data.train = {{ path = {:?}, flip = true }}
        training = {{ epochs = 2, batch_size = 3 }}
        handlers.hard_examples.mining = true",
        fixture("images")
    );
    experiment(&lab, "e", &rest);
    run(&lab, "run e.toml --run-dir small --processes 2").completed();
    let lines = listed(&lab, "small");
    assert!(lines.len() > 4);
    for line in lines {
        let file =
            format!("images/{}/{}", line["target"].as_str().unwrap(), line["id"].as_str().unwrap());
        assert_eq!(picture(&line), image::open(fixture(&file)).unwrap());
    }
    run(
        &lab,
        "run e.toml --run-dir large --set data.resize=[96,128] --set data.normalize=standard",
    )
    .completed();
    let shrunk = picture(&listed(&lab, "large")[0]);
    assert_eq!((shrunk.width(), shrunk.height()), (64, 48));
}

#[test]
fn mining_draws_hard_samples_more_often() {
    let lab = Lab::new();
    // Sample 0 has all of the loss, so it gets half of the draws and its share of the others.
    lab.write("train.csv", format!("a,b,kind\n0,9,0\n{}0,99,1\n", "99,0,0\n".repeat(8)));
    let rest = "data = { target = 'kind', train.path = 'train.csv' }
        training.epochs = 2
        handlers.hard_examples = { k = 2, mining = 0.5 }
        handlers.dump = { plugin = $GATHER, type = 'dump', phases = ['train'] }";
    experiment(&lab, "e", &format!("{}{FROZEN}{rest}", identity(&lab, 2)));
    let epochs = gathered(&run(&lab, "run e.toml --run-dir run").completed(), "train");
    let draws =
        Vec::from_iter(epochs.iter().map(|rows| rows.iter().filter(|row| row["id"] == 0).count()));
    assert!(draws == [1, 5] || draws == [1, 6], "{draws:?}");
    assert_eq!(epochs[1].len(), 10);
    let lines = listed(&lab, "run");
    assert!(lines[2]["id"] == 0 && lines[3]["id"] != 0, "{lines:?}");
}

#[test]
#[ignore = "slow; make test-system"]
fn a_mined_run_resumes_bit_for_bit_and_its_list_has_no_repeat_or_gap() {
    let (lab, mut next) = (Lab::new(), scattered(9));
    let rows: String = (0..16).map(|row| format!("{},{},{}\n", next(), next(), row % 3)).collect();
    lab.write("train.csv", format!("a,b,kind\n{rows}"));
    experiment(
        &lab,
        "e",
        "model = { type = 'mlp', hidden = [4] }
        data = { target = 'kind', train.path = 'train.csv', valid.fraction = 0.25 }
        training = { epochs = 4, batch_size = 4, test_with = 'last' }
        checkpoint.keep = 'all'
        handlers.hard_examples = { k = 3, mining = 0.9 }",
    );
    let whole = run(&lab, "run e.toml --run-dir whole").completed();
    let list = lab.read("whole/hard_examples.jsonl");
    assert_eq!(list.lines().count(), 4 * 2 * 3);
    let assert_same = |name: &str, finished: Finished| {
        assert_eq!(finished.completed().weights(), whole.weights(), "{name}");
        assert_eq!(lab.read(format!("{name}/hard_examples.jsonl")), list, "{name}");
    };

    // Within the first epoch, at its end, and within a mined one.
    run(&lab, "run e.toml --run-dir stopped --set training.max_steps=2").completed();
    for steps in [3, 7] {
        run(&lab, &format!("resume stopped --set training.max_steps={steps}")).completed();
    }
    assert_same("stopped", run(&lab, "resume stopped --set training.max_steps=12"));

    let crash = format!(
        "handlers.crash={{plugin={:?},type='crash',step=8}}",
        orchestrator_tests::plugin("test-gather")
    );
    lab.run(&["run", "e.toml", "--run-dir", "crashed", "--set", &crash]).with_code(1);
    lab.write("crashed/spare", "");
    assert_same("crashed", run(&lab, "resume crashed"));

    // The list is ahead of the newest checkpoint, and ends in half a line.
    for step in ["00000009", "00000012"] {
        std::fs::remove_dir_all(lab.path(format!("crashed/checkpoints/step-{step}"))).unwrap();
    }
    lab.write("crashed/hard_examples.jsonl", &list[..list.len() - 20]);
    assert_same("crashed", run(&lab, "resume crashed"));

    let shared = run(&lab, "run e.toml --run-dir shared --processes 3").completed();
    assert!(largest_difference(&shared.weights(), &whole.weights()) < 1e-5);
    assert_eq!(column(&listed(&lab, "shared"), "id"), column(&listed(&lab, "whole"), "id"));
}
