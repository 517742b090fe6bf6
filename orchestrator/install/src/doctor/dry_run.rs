//! Whether the workers' libraries load, and whether ranks can train together.

use std::collections::BTreeSet;
use std::process::Command;
use std::{fs, io};

use orchestrator_config::experiment::Refusal;

use super::finding::{Finding, SET_UP};
use crate::error::StartError;
use crate::home::{COMMAND, WORKER};
use crate::installation::Installation;
use crate::libtorch::{Libtorch, Origin, VARIABLE};
use crate::tool::{Host, output_of};

const EXPERIMENT: &str = r#"
model = { type = "mlp", hidden = [4] }
data = { target = "label", train = { path = "train.csv" } }
training = { epochs = 1, batch_size = 256 }
losses.cross_entropy = {}
optimizers.sgd = { lr = 0.1 }
launch.stall_timeout = "2m"
"#;

pub fn libraries_load(
    host: &mut dyn Host,
    installation: &Installation,
) -> Result<Finding, StartError> {
    let mut files = Vec::from_iter(installation.part(WORKER));
    if let Some(nccl) = &installation.nccl {
        if !nccl.exists() {
            return Ok(Err(("the NCCL library is not built yet".into(), SET_UP.into())));
        }
        files.extend([installation.libtorch.path.join("lib/libtorch_cuda.so"), nccl.clone()]);
    }
    let (mut found, mut missing) = (BTreeSet::new(), BTreeSet::new());
    for file in files {
        let mut ldd = Command::new("ldd");
        ldd.arg(file).env("LD_LIBRARY_PATH", installation.library_path());
        let listing = match output_of(host, &mut ldd)? {
            Ok(listing) => listing,
            Err(cause) => return Ok(Err((cause, replace(&installation.libtorch)))),
        };
        for line in listing.lines().map(str::trim) {
            match line.split_once(" => ") {
                Some((name, "not found")) => missing.insert(name.to_owned()),
                Some((name, _)) => found.insert(name.to_owned()),
                // Such as a version of glibc's symbols.
                None => line.contains("not found") && missing.insert(line.to_owned()),
            };
        }
    }
    let names = Vec::from_iter(missing).join(", ");
    let fix = match &names {
        none if none.is_empty() => return Ok(Ok(format!("all {} are found", found.len()))),
        _ if names.contains("libcuda.so") => "install NVIDIA's driver".into(),
        _ if names.contains("GLIBC") => "build on this machine, with `make install`".into(),
        _ if names.contains("libstdc++") => "install libstdc++ (on Debian: libstdc++6)".into(),
        _ => replace(&installation.libtorch),
    };
    Ok(Err((format!("not found: {names}"), fix)))
}

/// Every step of a real run has one.
pub fn collective(
    host: &mut dyn Host,
    installation: &Installation,
    gpus: &[String],
) -> Result<Finding, StartError> {
    let folder = write_experiment().map_err(Refusal::because)?;
    let (ranks, backend, place) = match gpus.len() {
        0 => (2, "gloo", "the CPU"),
        count if gpus.iter().any(|name| name.starts_with("MIG-")) => (count, "gloo", "GPUs"),
        count => (count, "nccl", "GPUs"),
    };
    let mut run = Command::new(installation.part(COMMAND)?);
    run.args(["run", "--quiet"]).arg(folder.path().join("doctor.toml"));
    run.arg("--run-dir").arg(folder.path().join("run"));
    run.args([format!("--processes={ranks}"), format!("--set=launch.backend={backend}")]);
    // Under a launcher it would wait for the other machines.
    run.arg("--nodes=1");
    let what = format!("{ranks} rank{} on {place}", if ranks == 1 { "" } else { "s" });
    let fix = match backend {
        "nccl" => "run it again with NCCL_DEBUG=INFO; `launch.backend = \"gloo\"` avoids NCCL",
        _ => &format!("if libtorch is at fault, {}", replace(&installation.libtorch)),
    };
    Ok(match output_of(host, &mut run)? {
        Ok(_) => Ok(format!("{what} trained over {backend}")),
        Err(said) => Err((format!("a run of {what} over {backend} failed:\n{said}"), fix.into())),
    })
}

fn replace(libtorch: &Libtorch) -> String {
    let shown = libtorch.path.display();
    match libtorch.origin {
        Origin::Variable => format!("correct {VARIABLE}, or unset it"),
        Origin::Pytorch => "install PyTorch again, or run `orchestrator setup --fetch`".into(),
        Origin::Cache => format!("delete {shown}, and {SET_UP}"),
    }
}

fn write_experiment() -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("train.csv"), format!("x,label\n{}", "-1,0\n1,1\n".repeat(256)))?;
    fs::write(folder.path().join("doctor.toml"), EXPERIMENT)?;
    Ok(folder)
}
