//! What a user is told about GPUs. A script stands in for the driver's `nvidia-smi`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use orchestrator_tests::{Finished, Lab, Running};

const TWO_GPUS: &str = "echo 'GPU 0: A (UUID: GPU-aa00)'; echo 'GPU 1: A (UUID: GPU-bb11)'";

const FAILING: &str = "echo version mismatch; exit 18";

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
    check(FAILING, None, &cuda).refused(&["version mismatch"]);
    check(FAILING, None, &[]).refused(&["version mismatch", "`launch.device = \"cpu\"`"]);
    check(FAILING, Some("0"), &[]).refused(&["version mismatch"]);
    check(TWO_GPUS, None, &[]).refused(&["no CUDA"]);
}

#[test]
fn the_cpu_is_used_when_asked_for_whatever_the_driver_says() {
    let cpu = &["--set", "launch.device=cpu"][..];
    for (driver, visible, arguments) in
        [(TWO_GPUS, Some(""), &[][..]), (FAILING, None, cpu), (FAILING, Some("-1"), &[])]
    {
        let stderr = check(driver, visible, arguments).completed().stderr;
        assert!(!stderr.contains("warning"), "{stderr}");
    }
}
