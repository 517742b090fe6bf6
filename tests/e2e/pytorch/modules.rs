//! A module trains as it does in Python, and gets what other models get.

use super::{assert_matches, command, fixture, lab};

#[test]
fn parameters_buffers_and_modes_are_those_of_a_pytorch_loop() {
    let lab = lab("net.pt", "");
    let run = command(&lab, "run", &[]).completed();
    assert_matches(&run, "net-trained", 1e-4);
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
}

#[test]
fn a_frozen_backbone_in_eval_mode_keeps_its_statistics_on_two_processes() {
    let lab = lab("net.pt", r#"eval_mode = ["backbone"]"#);
    let run = command(&lab, "run", &["optimizers.sgd.match=head.*", "launch.processes=2"]);
    assert_matches(&run.completed(), "net-head", 1e-4);
}

#[test]
fn batch_norm_uses_its_running_statistics_for_a_single_value() {
    let lab = lab("net.pt", "");
    let run = command(&lab, "run", &["data.train.limit=33"]).completed();
    let batches = |layer| run.weights()[&format!("backbone.{layer}.num_batches_tracked")].values();
    // The lone sample gives the first layer 36 values a channel, and the second one.
    assert_eq!([batches(1), batches(5)], [[2.0], [1.0]]);
}

#[test]
fn dropout_resumes_bit_for_bit_and_is_off_in_evaluation() {
    let lab = lab("dropping.pt", r#"outputs = ["code", "output"]"#);
    let run = |steps| command(&lab, "run", &["launch.processes=2", steps]).completed();
    let (unbroken, half) = (run("training.max_steps=7"), run("training.max_steps=3"));
    let folder = half.run_dir().display().to_string();
    let resumed = lab.run(&["resume", &folder, "--set", "training.max_steps=7"]).completed();
    assert_eq!(resumed.weights(), unbroken.weights());

    // With dropout on, one process would draw other numbers than two did.
    let alone = lab.run(&["evaluate", &folder, "--processes", "1"]).completed();
    assert!((alone.metric("test", "loss") - unbroken.metric("test", "loss")).abs() < 1e-5);
}

#[test]
fn a_traced_module_gets_one_warning_and_a_path_on_the_command_line_starts_here() {
    let lab = lab("net.pt", "");
    lab.write("traced.pt", std::fs::read(fixture("traced.pt")).unwrap());
    let run = command(&lab, "run", &["model.path=traced.pt", "launch.processes=2"]).completed();
    assert_eq!(run.stderr.matches("ignores train and eval mode").count(), 1, "{}", run.stderr);
}

#[test]
fn a_named_tuple_names_its_outputs_and_unkept_state_and_autocast_blocks_get_warnings() {
    let lab = lab("counting.pt", "");
    let settings = ["losses.cross_entropy.output=logits", "training.precision=bf16"];
    let check = command(&lab, "check", &settings).completed();
    for words in ["assigns to `calls`", "`with autocast(…)` blocks"] {
        assert!(check.stderr.contains(words), "{}", check.stderr);
    }
}
