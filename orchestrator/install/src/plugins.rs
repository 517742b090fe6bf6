//! From each plugin's table to a library on disk, building the crates among them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orchestrator_config::experiment::{Experiment, Source};
use orchestrator_config::options::python;
use orchestrator_vocabulary::Invalid;
use serde::Deserialize;

use crate::cargo::cargo_build;
use crate::error::StartError;
use crate::installation::Installation;
use crate::libtorch::entries;
use crate::tool::{Host, run_tool};

/// Builds that cargo has replaced are cleared out after this long.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// By the dotted key of each plugin's table.
pub fn libraries(
    host: &mut dyn Host,
    source: &Source,
    experiment: &Experiment,
    installation: &Installation,
) -> Result<BTreeMap<String, PathBuf>, StartError> {
    let mut built: BTreeMap<&Path, PathBuf> = BTreeMap::new();
    let mut libraries = BTreeMap::new();
    for (key, options) in experiment.plugins() {
        if options.is_python {
            python::check_files(&options.parameters)
                .map_err(|invalid| source.explain(&invalid.within(&key)))?;
            continue;
        }
        let refuse = |message: String| {
            StartError::from(source.explain(&Invalid::new(format!("{key}.plugin"), message)))
        };
        let library = match options.path.as_deref() {
            None => {
                let name =
                    format!("liborchestrator_{}.so", options.name.as_deref().unwrap_or_default());
                installation.part(&name).map_err(|refusal| refuse(refusal.message))?
            }
            Some(path) if built.contains_key(path) => built[path].clone(),
            Some(path) if path.join("Cargo.toml").is_file() => {
                let library = build(host, path, installation)?.map_err(refuse)?;
                built.entry(path).or_insert(library).clone()
            }
            Some(path) if path.is_dir() => {
                return Err(refuse(format!("{} is a folder with no Cargo.toml", path.display())));
            }
            Some(path) => fs::metadata(path)
                .map(|_| path.to_owned())
                .map_err(|error| refuse(format!("{}: {error}", path.display())))?,
        };
        libraries.insert(key, library);
    }
    Ok(libraries)
}

/// Cargo's own messages go to standard error as it writes them.
fn build(
    host: &mut dyn Host,
    folder: &Path,
    installation: &Installation,
) -> Result<Result<PathBuf, String>, StartError> {
    host.note(format!("building {}", folder.display()));
    let (mut cargo, _config) = match cargo_build(installation, folder) {
        Ok(prepared) => prepared,
        Err(error) => return Ok(Err(format!("can't build {}: {error}", folder.display()))),
    };
    let (manifest, mut messages) = (folder.join("Cargo.toml"), Vec::new());
    let succeeded = match run_tool(host, &mut cargo, |_, message| messages.push(message))? {
        Ok(succeeded) => succeeded,
        Err(error) => {
            return Ok(Err(format!(
                "a plugin crate is built with cargo, which can't be run: {error}; install Rust, \
                 with rustup"
            )));
        }
    };
    Ok(match cdylib_of(&manifest, &messages) {
        _ if !succeeded => {
            Err(format!("the crate {} doesn't build; cargo has said why", folder.display()))
        }
        None => Err(format!(
            "{} makes no plugin library: it needs `crate-type = [\"cdylib\"]` under [lib]",
            manifest.display()
        )),
        Some(library) => Ok(keep(&library).unwrap_or(library)),
    })
}

/// Cargo's word on a crate that it has built.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

fn cdylib_of(manifest: &Path, messages: &[String]) -> Option<PathBuf> {
    let manifest = manifest.canonicalize().ok()?;
    let artifacts = messages.iter().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let ours =
        artifacts.filter(|it| it.manifest_path.canonicalize().is_ok_and(|it| it == manifest));
    ours.flat_map(|it| it.filenames).find(|file| file.extension() == Some("so".as_ref()))
}

/// The shared target folder may get another crate of the same name, or a newer build, while this
/// run restarts or rescues. A link named after this very build stays what it is.
fn keep(library: &Path) -> Option<PathBuf> {
    let (built, folder) = (fs::metadata(library).ok()?, library.with_file_name("in-use"));
    let name = library.file_name()?.display();
    let kept = folder.join(format!("{:x}-{:x}-{name}", built.ino(), built.mtime()));
    fs::create_dir_all(&folder).ok()?;
    let is_stale = |old: &fs::Metadata| {
        old.nlink() == 1
            && old.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR))
    };
    for old in entries(&folder).iter().filter(|old| old.metadata().is_ok_and(|it| is_stale(&it))) {
        let _ = fs::remove_file(old);
    }
    let _ = fs::hard_link(library, &kept);
    kept.exists().then_some(kept)
}
