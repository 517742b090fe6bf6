//! The copies of libtorch that this machine already has.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::home::{Home, path_in};

/// What `orchestrator/setup` fetches, unless the build says that it is for another.
pub const VERSION: &str = match option_env!("ORCHESTRATOR_LIBTORCH_VERSION") {
    Some(version) => version,
    None => "2.15.0",
};
/// What the NCCL library is compiled for.
pub const CUDA_VERSION: &str = match option_env!("ORCHESTRATOR_CUDA_VERSION") {
    Some(version) => version,
    None => "13.2",
};
pub const VARIABLE: &str = "ORCHESTRATOR_LIBTORCH";

#[derive(Clone, Serialize)]
pub struct Libtorch {
    /// It holds `lib` and `include`.
    pub path: PathBuf,
    pub origin: Origin,
    /// Without a build's suffix, such as `+cu132`.
    pub version: Option<String>,
    pub cuda: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Variable,
    Pytorch,
    Cache,
}

impl Libtorch {
    pub(crate) fn at(path: PathBuf, origin: Origin) -> Option<Self> {
        let has = |name: &str| path.join("lib").join(name).exists();
        let (is_whole, cuda) =
            (has("libtorch_cpu.so") && has("libc10.so"), has("libtorch_cuda.so"));
        is_whole.then(|| Self { version: version_in(&path), path, origin, cuda })
    }

    /// The one that the user insists on.
    pub(crate) fn given() -> Option<Result<Self, String>> {
        let path = path_in(VARIABLE)?;
        let complaint = format!(
            "{VARIABLE} is {}, which lacks lib/libtorch_cpu.so or lib/libc10.so",
            path.display()
        );
        Some(Self::at(path, Origin::Variable).ok_or(complaint))
    }

    /// The first that will do, of the remembered PyTorch and those that were fetched.
    pub(crate) fn at_hand(home: &Home, needs_cuda: bool) -> Option<Self> {
        let pytorch = fs::read_link(pytorch_link(home)).ok().map(|path| (path, Origin::Pytorch));
        let fetched = fetched(home).into_iter().map(|path| (path, Origin::Cache));
        let mut all = pytorch.into_iter().chain(fetched).filter_map(|(at, by)| Self::at(at, by));
        all.find(|each| each.mismatch(needs_cuda).is_none())
    }

    /// Why it won't do, as in "it …".
    pub(crate) fn mismatch(&self, needs_cuda: bool) -> Option<String> {
        match self.version.as_deref() {
            Some(VERSION) if !needs_cuda => None,
            Some(VERSION) if !self.cuda => Some("has no CUDA".into()),
            Some(VERSION) => {
                let details = fs::read_to_string(self.path.join("version.py")).unwrap_or_default();
                let line = details.lines().find(|line| line.starts_with("cuda"));
                let version = line.and_then(|line| line.split('\'').nth(1)).unwrap_or("unknown");
                (version != CUDA_VERSION)
                    .then(|| format!("is for CUDA {version}, and not {CUDA_VERSION}"))
            }
            other => Some(format!("has version {}, and not {VERSION}", other.unwrap_or("unknown"))),
        }
    }

    /// NVIDIA's too, since libtorch opens some of their libraries by name.
    pub(crate) fn library_folders(&self) -> Vec<PathBuf> {
        let real = self.path.canonicalize().unwrap_or_default();
        let nvidia = entries(&real.with_file_name("nvidia")).into_iter();
        let folders = [self.path.clone()].into_iter().chain(nvidia);
        folders.map(|folder| folder.join("lib")).filter(|folder| folder.is_dir()).collect()
    }
}

/// Remembers an installed PyTorch, so that a run needs no Python to find it.
pub fn pytorch_link(home: &Home) -> PathBuf {
    home.cache.join(format!("pytorch-{VERSION}"))
}

/// What is fetched for `device`, `cpu` or `cuda`.
pub fn cache_folder(home: &Home, device: &str) -> PathBuf {
    home.cache.join(format!("libtorch-{VERSION}-{device}"))
}

/// Those for the CPU first. `make setup` adds tch's version to its folder's name.
pub fn fetched(home: &Home) -> Vec<PathBuf> {
    let built_with = option_env!("ORCHESTRATOR_BUILT_WITH_LIBTORCH").map(PathBuf::from);
    let for_cpu = cache_folder(home, "cpu").to_string_lossy().into_owned();
    let mut folders = entries(&home.cache);
    folders.retain(|folder| folder.to_string_lossy().starts_with(&for_cpu));
    // Where an archive was built, its user's files are a stranger's.
    folders.splice(..0, built_with.filter(|_| !home.is_installed()));
    folders.push(cache_folder(home, "cuda").join("torch"));
    folders
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn version_in(folder: &Path) -> Option<String> {
    let headers = ["torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"];
    headers.into_iter().find_map(|header| {
        let text = fs::read_to_string(folder.join("include").join(header)).ok()?;
        let parts = ["MAJOR", "MINOR", "PATCH"].into_iter().map(|part| {
            let start = format!("#define TORCH_VERSION_{part} ");
            text.lines().find_map(|line| line.strip_prefix(&start)).map(str::trim)
        });
        Some(parts.collect::<Option<Vec<_>>>()?.join("."))
    })
}
