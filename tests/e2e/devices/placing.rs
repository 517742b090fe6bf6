//! What a user is told about GPUs. A script stands in for the driver's `nvidia-smi`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use orchestrator_tests::{Finished, Lab, Running};

const TWO_GPUS: &str = "echo 'GPU 0: A (UUID: GPU-aa00)'; echo 'GPU 1: A (UUID: GPU-bb11)'";

fn check(driver: &str, visible: Option<&str>, arguments: &[&str]) -> Finished {
    let lab = Lab::new();
    let script = lab.write("bin/nvidia-smi", format!("#!/bin/sh\n{driver}\n"));
    fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    let mut command = lab.command(&["check", &Lab::example("digits/experiment.toml")]);
    command.args(arguments).env("PATH", lab.path("bin")).env_remove("CUDA_VISIBLE_DEVICES");
    command.envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
    command.env("ORCHESTRATOR_LIBTORCH", env!("ORCHESTRATOR_BUILT_WITH_LIBTORCH"));
    Running::start(command).finish()
}

#[test]
fn gpus_that_are_too_few_or_unusable_are_refused_and_never_replaced_by_the_cpu() {
    let cuda = ["--set", "launch.device=cuda"];
    check(TWO_GPUS, None, &["--processes", "3"]).refused(&["need 3 GPUs", "2 are visible"]);
    check(TWO_GPUS, Some("GPU-bb"), &["--processes", "2"]).refused(&["need 2 GPUs"]);
    check(TWO_GPUS, Some(""), &cuda).refused(&["no GPU is visible"]);
    check(TWO_GPUS, Some("5,4"), &cuda).refused(&["`5` in CUDA_VISIBLE_DEVICES"]);
    check("echo version mismatch; exit 18", None, &cuda).refused(&["version mismatch"]);
    check(TWO_GPUS, None, &[]).refused(&["no CUDA"]);
}

#[test]
fn the_cpu_is_used_when_asked_for_and_with_a_warning_when_the_driver_fails() {
    for (visible, arguments) in [(None, &["--set", "launch.device=cpu"][..]), (Some(""), &[])] {
        let stderr = check(TWO_GPUS, visible, arguments).completed().stderr;
        assert!(!stderr.contains("warning"), "{stderr}");
    }
    let stderr = check("echo version mismatch; exit 18", None, &[]).completed().stderr;
    assert!(stderr.contains("version mismatch"), "{stderr}");
}
