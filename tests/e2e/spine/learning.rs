//! Digits: it learns, it learns what PyTorch does, and it does so again.

use orchestrator_tests::{Lab, largest_difference, read_tensors, repository};

use super::support::{run_file, with_settings};

fn digits() -> String {
    Lab::example("digits/experiment.toml")
}

#[test]
fn digits_reaches_95_percent() {
    for processes in [1, 2] {
        let run = run_file(&Lab::new(), &digits(), processes, &[]).completed();
        assert_eq!(run.json["world_size"], processes);
        assert!(run.metric("test", "accuracy") >= 0.95, "{:#}", run.json);
    }
}

/// `parity/reference.py` made the files.
fn matches_pytorch(model: &str, keys: &str, optimizer: &str, rate: f64, processes: &[u32]) {
    let (lab, folder) = (Lab::new(), repository().join("tests/e2e/spine/parity"));
    let start = folder.join(format!("{model}-start.safetensors"));
    let train = Lab::example("digits/train.csv");
    let experiment = format!(
        "model = {{ type = {model:?}, hidden = [16], weights = {start:?}, {keys} }}
         data = {{ target = 'label', id = 'name', shape = [1, 8, 8], train.path = {train:?} }}
         training = {{ epochs = 1, batch_size = 64, shuffle = false }}
         losses.cross_entropy = {{}}
         optimizers.{optimizer}.lr = {rate}"
    );
    lab.write("parity.toml", experiment);
    let expected = read_tensors(folder.join(format!("{model}-{optimizer}.safetensors")));
    for processes in processes {
        let run = run_file(&lab, "parity.toml", *processes, &[]).completed();
        let difference = largest_difference(&run.weights(), &expected);
        println!("{model}, {optimizer}, {processes} processes: {difference:e}");
        assert!(difference < 1e-5, "{difference:e} at {processes} processes");
    }
}

#[test]
fn sgd_matches_pytorch() {
    matches_pytorch("mlp", "", "sgd", 0.01, &[1, 2, 3]);
}

#[test]
fn adam_matches_pytorch() {
    matches_pytorch("mlp", "", "adam", 0.001, &[1, 2, 3]);
}

#[test]
fn adamw_matches_pytorch() {
    matches_pytorch("mlp", "", "adamw", 0.001, &[1, 2, 3]);
}

#[test]
fn convnet_matches_pytorch() {
    matches_pytorch("convnet", "channels = [4]", "sgd", 0.01, &[2]);
}

#[test]
fn the_same_seed_gives_the_same_bits_and_so_does_the_resolved_file() {
    let (lab, settings) = (Lab::new(), ["training.epochs=2", "model.dropout=0.2", "seed=7"]);
    let first = run_file(&lab, &digits(), 2, &settings).completed();
    let second = run_file(&lab, &digits(), 2, &settings).completed();
    let resolved = first.run_dir().join("experiment.toml");
    let third = lab.run(&["run", resolved.to_str().unwrap()]).completed();
    for again in [&second, &third] {
        assert_eq!(again.weights(), first.weights());
        assert_eq!(again.records(), first.records());
    }
    assert_eq!(lab.read(third.run_dir().join("experiment.toml")), lab.read(&resolved));

    let reseeded = with_settings(&["run", resolved.to_str().unwrap()], &["seed=8"]);
    let other = lab.run(&reseeded).completed();
    assert!(largest_difference(&other.weights(), &first.weights()) > 0.01);
    let [ours, theirs] = [&first, &other].map(|run| lab.read(run.run_dir().join("splits.json")));
    assert_eq!(ours, theirs, "the seed doesn't move the split");
}
