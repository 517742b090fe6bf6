//! Tied parameters, and starting weights of another type.

use orchestrator_tests::{Lab, Stored, Tensors, read_tensors, write_tensors};
use safetensors::Dtype;

use super::{TIED, assert_matches, assert_test_loss, command, fixture, lab};

#[test]
fn a_tied_parameter_trains_once_and_is_saved_under_each_name() {
    let lab = lab("tied.pt", TIED);
    // `labels.weight` is its other name.
    let patterns = "optimizers.sgd.match=['rows.*', 'labels.*', 'head.bias']";
    let run = command(&lab, "run", &[patterns, "launch.processes=2"]).completed();
    assert_matches(&run, "tied-trained", 1e-5);
    // Four tensors of the LSTM, the matrix and the bias.
    let state = read_tensors(run.checkpoint("last").join("optimizer.safetensors"));
    assert_eq!(state.keys().filter(|name| name.ends_with("momentum_buffer")).count(), 6);

    let folder = run.run_dir().display().to_string();
    assert_test_loss(&lab.run(&["evaluate", &folder]).completed(), "tied-trained", 1e-5);
}

fn start_from(change: impl FnOnce(&mut Tensors)) -> Lab {
    let lab = lab("tied.pt", &format!("{TIED}\nweights = 'start.safetensors'"));
    let mut tensors = read_tensors(fixture("tied-half.safetensors"));
    change(&mut tensors);
    write_tensors(lab.path("project/start.safetensors"), &tensors);
    lab
}

#[test]
fn half_precision_weights_with_either_name_of_a_tied_parameter_load() {
    for name in ["head.weight", "labels.weight"] {
        let lab = start_from(|tensors| {
            let matrix = tensors.remove("head.weight").unwrap();
            tensors.insert(name.into(), matrix);
        });
        assert_test_loss(&command(&lab, "evaluate", &[]).completed(), "tied-half", 1e-5);
    }
}

#[test]
fn two_values_for_a_tied_parameter_and_values_that_its_type_cannot_hold_are_refused() {
    let lab = start_from(|tensors| {
        tensors.insert("labels.weight".into(), Stored::f32(&[10, 6], &[0.5; 60]));
        let bytes = 1e300_f64.to_le_bytes().repeat(10);
        tensors.insert("head.bias".into(), Stored { dtype: Dtype::F64, shape: vec![10], bytes });
    });
    command(&lab, "check", &[]).refused(&[
        "`head.weight` and `labels.weight` are one tensor here, and differ in the file",
        "`head.bias` has values that",
    ]);
}
