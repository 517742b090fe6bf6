//! A file that is no module, and keys that don't fit the module, are refused with their cause.

use std::fs;

use super::{command, fixture, lab};

#[test]
fn other_files_are_named_for_what_they_are() {
    let lab = lab("net.pt", "");
    let read = |name| fs::read(fixture(name)).unwrap();
    for (contents, words) in [
        (read("state-dict.pt"), "a state dict"),
        (read("exported.pt2"), "`torch.export.save`"),
        (read("net-head.safetensors"), "`model.weights`"),
        (read("net.pt")[..1000].to_vec(), "damaged"),
        (Vec::new(), "not a TorchScript module"),
    ] {
        lab.write("project/module.pt", contents);
        command(&lab, "check", &[]).refused(&["model.path", "module.pt", words]);
    }
}

#[test]
fn arguments_results_and_submodules_must_exist() {
    for (module, keys, words) in [
        ("tied.pt", "", "nothing fills the argument `label`"),
        ("tied.pt", "inputs = ['input', 'targt']", "did you mean `target`"),
        ("dropping.pt", "", "returns `output_2` as `int`"),
        ("net.pt", "eval_mode = ['trunk']", "`trunk` matches no submodule"),
    ] {
        command(&lab(module, keys), "check", &[]).refused(&[words]);
    }
}

#[test]
fn an_error_in_the_module_gives_its_cause_before_the_python_line() {
    let check = command(&lab("net.pt", ""), "check", &["data.features=['pixel_0_0']"]);
    let check = check.refused(&[]);
    let (first, rest) = check.message().split_once('\n').unwrap();
    assert!(first.contains("is invalid for input of size 2"), "{first}");
    assert!(rest.contains("self.backbone(x.view(-1, 1, 8, 8))"), "{rest}");
}
