//! Which libtorch is chosen, and what can go wrong while one is fetched. The wheels are stand-ins.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use orchestrator_tests::{Finished, Lab, Running, Signal, binary, repository, send, wait_for};

use super::index::{Index, TORCH};
use crate::install::{assert_holds, check, succeed};

const FETCHED: &str = "cache/orchestrator/libtorch-2.15.0-cpu";

/// An installed command, an empty cache, and a Python with no PyTorch but what `site` holds.
struct Machine {
    lab: Lab,
    index: Index,
}

impl Machine {
    fn new() -> Self {
        let lab = Lab::new();
        lab.write("home/liborchestrator_nccl.so", "");
        lab.write("site/torch/__init__.py", "");
        // Not `fs::copy`: another test's child could inherit the file while it is open for writing.
        succeed(lab.program("cp").arg(binary()).arg("home"));
        symlink(repository(), lab.path("home/sdk")).unwrap();
        let machine = Self { index: Index::start(&lab), lab };
        machine.driver_says("");
        machine
    }

    fn driver_says(&self, listing: &str) {
        let script = format!("#!/bin/sh\n[ $1 = -L ] && echo '{listing}' || echo 535.104.05\n");
        let file = self.lab.write("bin/nvidia-smi", script);
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn start(&self, arguments: &[&str]) -> Running {
        let path = format!("{}:{}", self.lab.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = self.lab.program(self.lab.path("home/orchestrator"));
        command.args(arguments).env("PATH", path).env("PYTHONPATH", self.lab.path("site"));
        command.env("XDG_CACHE_HOME", self.lab.path("cache")).env_remove("CUDA_VISIBLE_DEVICES");
        command.env("PIP_FIND_LINKS", &self.index.url);
        command.envs([("PIP_NO_INDEX", "1"), ("PIP_NO_CACHE_DIR", "1"), ("no_proxy", "*")]);
        Running::start(command)
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }

    fn chosen(&self, arguments: &[&str]) -> PathBuf {
        self.run(arguments).completed().json["libtorch"]["path"].as_str().unwrap().into()
    }

    #[track_caller]
    fn assert_whole(&self) {
        let library = self.lab.read(format!("{FETCHED}/lib/libtorch_cpu.so"));
        assert!(library == "torch_cpu.so".repeat(10_000));
        assert!(!self.lab.path("cache/orchestrator/unfinished/libtorch-2.15.0-cpu").exists());
    }
}

#[test]
#[ignore = "make test-system"]
fn an_interrupted_killed_or_concurrent_fetch_leaves_a_whole_copy_or_none() {
    let machine = Machine::new();
    let (lab, index) = (&machine.lab, &machine.index);
    let digits = Lab::example("digits/experiment.toml");
    let run = index.stalling(|| machine.start(&["run", &digits]));
    run.signal(Signal::SIGINT);
    assert_eq!(run.finish().with_code(130).json["status"], "interrupted");
    lab.wait_for_all_to_exit();
    assert!(!lab.path(FETCHED).exists());

    let killed = index.stalling(|| machine.start(&["setup"]));
    let doomed = lab.processes();
    let waiting = [(); 2].map(|()| machine.start(&["setup"]));
    for each in &waiting {
        wait_for("a note", || each.stderr().contains("waiting for another").then_some(()));
    }
    doomed.iter().for_each(|process| send(process.pid, Signal::SIGKILL));
    killed.wait();
    for each in waiting {
        assert_eq!(each.finish().completed().json["libtorch"]["version"], "2.15.0");
    }
    assert_eq!(index.sent(), 1);
    machine.assert_whole();
}

#[test]
#[ignore = "make test-system"]
fn a_damaged_download_is_refused_and_a_damaged_copy_is_replaced() {
    let machine = Machine::new();
    let wheel = machine.index.folder.join(TORCH);
    let whole = fs::read(&wheel).unwrap();
    let mut damaged = whole.clone();
    damaged[5_000] ^= 1;
    fs::write(&wheel, damaged).unwrap();
    machine.run(&["setup"]).refused(&["can't fetch libtorch", TORCH, "damaged"]);
    fs::remove_file(&wheel).unwrap();
    machine.run(&["new", "model", "net"]).refused(&["pip could not fetch", "torch==2.15.0"]);
    assert!(!machine.lab.path(FETCHED).exists() && !machine.lab.path("net").exists());

    fs::write(&wheel, whole).unwrap();
    machine.lab.write(&format!("{FETCHED}/lib/libtorch_cpu.so"), "all that is left");
    assert_eq!(machine.run(&["setup", "--quiet"]).completed().stderr, "");
    machine.assert_whole();
}

#[test]
#[ignore = "make test-system"]
fn an_installed_pytorch_serves_while_it_fits_and_a_gpu_gets_cuda() {
    let machine = Machine::new();
    let (lab, python) = (&machine.lab, ["setup", "--python", "python3"]);
    machine.run(&python).refused(&["python3 has no PyTorch"]);
    let wheel = machine.index.folder.join(TORCH);
    succeed(lab.program("python3").args(["-m", "zipfile", "-e"]).arg(wheel).arg("site"));
    assert_eq!(machine.chosen(&["setup"]), lab.path("site/torch"));
    assert_eq!(machine.index.sent(), 0);
    assert_eq!(machine.chosen(&["setup", "--fetch"]), lab.path(FETCHED));
    assert_eq!(machine.chosen(&python), lab.path("site/torch"));

    let header = "site/torch/include/torch/headeronly/version.h";
    let fitting = lab.read(header);
    lab.write(header, fitting.replace("15", "16"));
    machine.run(&python).refused(&["has version 2.16.0, and not 2.15.0"]);
    assert_eq!(machine.chosen(&["setup"]), lab.path(FETCHED));

    lab.write(header, fitting);
    lab.write("site/torch/version.py", "cuda: Optional[str] = '12.8'\n");
    machine.driver_says("GPU 0: NVIDIA H100 (UUID: GPU-aa01)");
    machine.run(&python).refused(&["is for CUDA 12.8, and not 13.2"]);
    let doctor = machine.run(&["doctor"]).with_code(1);
    assert_holds(&check(&doctor, "programs")["found"], "orchestrator-worker");
    assert_holds(&check(&doctor, "driver")["found"], "535.104.05 is too old");
    assert_holds(&check(&doctor, "devices")["found"], "NVIDIA H100; visible: 0");
    assert_holds(&check(&doctor, "libtorch")["found"], "no libtorch 2.15.0 for CUDA");
    let torch = machine.chosen(&["setup"]);
    for library in ["lib/libtorch_cuda.so", "../nvidia/nccl/lib/libnccl.so.2", "../nvidia/cu13/lib"]
    {
        assert!(torch.starts_with(lab.path("cache")) && torch.join(library).exists(), "{library}");
    }
}
