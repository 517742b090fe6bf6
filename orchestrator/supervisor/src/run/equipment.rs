//! The versions and devices that an attempt runs with, for its provenance.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use itertools::Itertools;
use orchestrator_protocol::message::{Placement, Plan};
use orchestrator_store::provenance::Invocation;

use super::launch::LaunchSpec;

pub fn describe(invocation: &mut Invocation, spec: &LaunchSpec, plan: &Plan) {
    let LaunchSpec { experiment, resources, assignment, .. } = spec;
    let (libtorch, versions) = (&resources.installation.libtorch, &mut invocation.versions);
    versions.extend(libtorch.version.clone().map(|version| ("libtorch".into(), version)));
    if let Some(folder) = libtorch.path.parent().filter(|_| experiment.names_python()) {
        versions.extend(python_version(folder).map(|version| ("python".into(), version)));
        invocation.packages = packages(folder);
    }
    let device = |placement| device(placement, &resources.gpu_models);
    invocation.devices = resources.placements.iter().map(device).collect();
    (invocation.world_size, invocation.threads) = (assignment.world_size, assignment.threads);
    invocation.fingerprints.clone_from(&plan.fingerprints);
}

fn device(placement: &Placement, gpu_models: &[String]) -> String {
    match &placement.gpus[..] {
        [] => "cpu".into(),
        gpus => format!("cuda:{} ({})", gpus.iter().join(","), gpu_models.join(" or ")),
    }
}

/// From `lib/python3.12/site-packages`; asking the interpreter would delay the start.
fn python_version(site_packages: &Path) -> Option<String> {
    let version = site_packages.parent()?.file_name()?.to_str()?.strip_prefix("python")?;
    version.contains('.').then(|| version.to_owned())
}

/// Installers leave a folder `NAME-VERSION.dist-info` for each.
fn packages(site_packages: &Path) -> BTreeMap<String, String> {
    let package = |entry: fs::DirEntry| {
        let folder = entry.file_name();
        let (name, version) = folder.to_str()?.strip_suffix(".dist-info")?.split_once('-')?;
        Some((name.to_owned(), version.to_owned()))
    };
    fs::read_dir(site_packages).into_iter().flatten().flatten().filter_map(package).collect()
}
