//! The pages' parts of experiment files, each run within a small one.

use orchestrator_tests::{Finished, Lab, block, json_lines, plugin, read_tensors};

use super::support::{digits, train};
use crate::spine::support::{assert_near, names_in, tiny};

fn first_rate(run: &Finished) -> f64 {
    run.records()[0]["metrics"]["lr"].as_f64().unwrap()
}

#[test]
fn tables_a_smoothed_loss_and_a_warmed_up_optimizer() {
    let lab = digits();
    let fragments: [&str; 4] = [
        &block("docs/data.md", "defaults for every split"),
        &block("docs/losses-and-metrics.md", "label_smoothing"),
        &block("docs/optimizers.md", "[optimizers.adamw]"),
        "training = { max_steps = 2, log_every = 1 }",
    ];
    let run = train(&lab, &fragments, &[]);
    assert!((0.0..=1.0).contains(&run.metric("test", "top5")));
    assert_near(first_rate(&run) * 500.0, 3e-4);
}

#[test]
fn the_training_table_with_a_schedule_in_epochs() {
    let lab = tiny();
    let schedule = block("docs/optimizers.md", "milestones");
    let optimizer = format!("[optimizers.sgd]\nlr = 0.1\n{schedule}");
    let training = block("docs/training.md", "accumulate");
    let run = train(&lab, &[&training, &optimizer], &["training.log_every=1"]);
    assert_eq!(run.json["epochs"], 30);
    assert!(run.checkpoint("last").join("ema.safetensors").exists());
    assert_near(first_rate(&run) * 500.0, 0.1);
}

#[test]
fn a_backbone_that_is_thawed_after_two_epochs() {
    let late = block("docs/optimizers.md", "[optimizers.backbone]");
    let lab = tiny();
    let run = train(&lab, &[&late], &["training.epochs=3", "model.hidden=[3]"]);
    let state = read_tensors(run.checkpoint("last").join("optimizer.safetensors"));
    let updates = ["head.layers.1", "backbone.layers.0"]
        .map(|it| state[&format!("{it}.bias.step")].values()[0]);
    let steps = run.json["steps"].as_f64().unwrap();
    assert_eq!(updates, [steps, steps / 3.0]);
}

#[test]
fn checkpoints_by_steps() {
    let lab = tiny();
    lab.write("many.csv", format!("a,label\n{}", "0,0\n1,1\n".repeat(251)));
    let data = "data = { target = 'label', train.path = 'many.csv' }\ntraining.batch_size = 1";
    let run = train(&lab, &[data, &block("docs/crashes.md", "[checkpoint]")], &[]);
    assert_eq!(names_in(run.run_dir().join("checkpoints")), ["step-00000500", "step-00000502"]);
}

#[test]
fn a_generator_that_trains_in_every_fifth_step_from_the_hundredth() {
    let lab = Lab::new();
    let gan = format!(
        "model = {{ plugin = {0:?}, hidden = [] }}
         data = {{ plugin = {0:?}, train.samples = 110 }}
         losses = {{}}
         metrics = {{}}",
        plugin("gan")
    );
    let stages = block("docs/training.md", "stages = ");
    let run = train(&lab, &[&gan, &stages], &["training.batch_size=1"]);
    let state = read_tensors(run.checkpoint("last").join("optimizer.safetensors"));
    let updates = |name| state[&format!("{name}.{name}.0.weight.step")].values()[0];
    assert_eq!(["critic", "generator"].map(updates), [110.0, 3.0]);
}

#[test]
fn photos_of_any_size_are_cropped_and_their_hard_examples_listed() {
    let lab = Lab::new();
    for n in 0..4 {
        let path = lab.write(&format!("photos/train/{}/{n}.png", ["cat", "dog"][n % 2]), "");
        let side = 8 + n as u32;
        image::RgbImage::from_pixel(side, 8, [200, 20 * n as u8, 0].into()).save(path).unwrap();
    }
    let photos = block("docs/data.md", "photos/train");
    let hard_examples = block("docs/outputs.md", "[handlers.hard_examples]");
    let run = train(&lab, &[&photos, &hard_examples], &["training.epochs=1"]);
    assert_eq!(run.weights()["layers.0.weight"].shape, [3, 3 * 224 * 224]);
    assert_eq!(json_lines(run.run_dir().join("hard_examples.jsonl")).len(), 4);
}

#[test]
fn place_recognition_counts_a_match_within_the_radius() {
    let lab = Lab::new();
    // Each query's nearest embedding is that of a place 20 away, and then of one 30 away.
    let places = format!(
        "model = {{ plugin = {0:?}, has_loss = true }}
         losses = {{}}
         metrics = {{}}
         optimizers.sgd.lr = 0
         [data]
         plugin = {0:?}
         train = {{}}
         valid = {{}}
         samples = [
             {{ input = [0], is_query = 0, utm = [0, 0] }},
             {{ input = [1], is_query = 1, utm = [0, 20] }},
             {{ input = [9], is_query = 0, utm = [500, 0] }},
             {{ input = [8], is_query = 1, utm = [500, 30] }},
         ]",
        plugin("test-gather")
    );
    let run = train(&lab, &[&places, &block("docs/outputs.md", "is_query")], &[]);
    assert_eq!(run.json["objective"]["value"], 0.5);
}
