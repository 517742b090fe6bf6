//! Parameters are known by name, and `model.weights` loads all of a file or none.

use orchestrator_tests::{Lab, Stored, Tensors, write_tensors};

use super::support::{probe, run, tiny, with_settings};

/// The tiny model's tensors, all 0.25, in `start.safetensors`.
fn start(lab: &Lab, change: impl FnOnce(&mut Tensors)) -> Tensors {
    let shapes: [(&str, &[usize]); 4] =
        [("0.weight", &[3, 2]), ("0.bias", &[3]), ("1.weight", &[2, 3]), ("1.bias", &[2])];
    let mut tensors =
        Tensors::from(shapes.map(|(name, shape)| (format!("layers.{name}"), quarters(shape))));
    change(&mut tensors);
    write_tensors(lab.path("start.safetensors"), &tensors);
    tensors
}

fn quarters(shape: &[usize]) -> Stored {
    Stored::f32(shape, &vec![0.25; shape.iter().product()])
}

#[test]
fn one_name_twice_is_refused() {
    run(&tiny(), 1, &[&probe("model", "probe", "one_name = true")])
        .refused(&["two parameters", "`first."]);
}

#[test]
fn a_checkpoint_loads_into_layers_built_in_another_order() {
    let lab = tiny();
    let run = run(&lab, 1, &[&probe("model", "probe", "")]).completed();
    let folder = run.run_dir();
    let again = with_settings(&["evaluate", folder.to_str().unwrap()], &["model.reversed=true"]);
    assert_eq!(lab.run(&again).completed().json["metrics"]["test"], run.json["metrics"]["test"]);
}

#[test]
fn missing_extra_and_misshapen_tensors_are_all_listed_and_nothing_runs() {
    let lab = tiny();
    start(&lab, |tensors| {
        tensors.remove("layers.0.bias");
        tensors.insert("head.weight".into(), quarters(&[1]));
        tensors.insert("layers.1.weight".into(), quarters(&[3, 2]));
    });
    run(&lab, 2, &["model.weights=start.safetensors"]).refused(&[
        "missing from the file: `layers.0.bias`",
        "extra in the file: `head.weight`",
        "`layers.1.weight` is [3, 2] in the file and [2, 3] here",
    ]);
    assert!(!lab.path("runs").exists());
}

#[test]
fn what_is_skipped_or_allowed_to_be_missing_starts_fresh() {
    let lab = tiny();
    let given = start(&lab, |tensors| {
        tensors.remove("layers.0.bias");
        tensors.insert("layers.1.weight".into(), quarters(&[10, 3]));
    });
    let weights =
        "model.weights={ path = 'start.safetensors', skip = ['layers.1.*'], allow_missing = true }";
    let mut expected = run(&lab, 1, &["optimizers.sgd.lr=0"]).completed().weights();
    expected.insert("layers.0.weight".into(), given["layers.0.weight"].clone());
    assert_eq!(run(&lab, 1, &[weights, "optimizers.sgd.lr=0"]).completed().weights(), expected);
}
