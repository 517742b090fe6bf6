//! Telling whether the user's code is the same: on two nodes, or now and at a checkpoint.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::PluginOptions;
use orchestrator_config::options::python;
use orchestrator_store::files::naming;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// By the dotted key of each plugin's table. Two builds of one source need not have the same
/// bytes, so a crate goes by its source; a first-party plugin has none, but for its `model_file`.
pub fn of_plugins(
    experiment: &Experiment,
    model_file: Option<u64>,
) -> io::Result<BTreeMap<String, String>> {
    let mut digests = BTreeMap::from_iter(model_file.map(|digest| ("model".to_owned(), digest)));
    for (key, plugin) in experiment.plugins() {
        let files = match &plugin.path {
            Some(path) if path.is_dir() => sources(path),
            Some(path) => vec![path.clone()],
            None => python_files(plugin),
        };
        if files.is_empty() && plugin.path.is_none() {
            continue;
        }
        digests.insert(
            key,
            files.iter().try_fold(0, |hash, file| digest(file, hash).map_err(naming(file)))?,
        );
    }
    Ok(digests.into_iter().map(|(key, digest)| (key, format!("{digest:016x}"))).collect())
}

/// What the digest of that key is taken of.
pub fn subject(experiment: &Experiment, key: &str) -> String {
    let plugin = experiment.plugins().remove(key);
    if let Some(plugin) = plugin.filter(|plugin| plugin.is_python) {
        let files = python_files(plugin);
        let names = files.iter().filter_map(|file| file.file_name()).dedup();
        return format!("the code of `{key}` in {}", names.map(|name| name.display()).join(" or "));
    }
    let what = match plugin.and_then(|plugin| plugin.path.as_ref()) {
        Some(path) if path.is_dir() => "source",
        Some(_) => "library",
        None => "file",
    };
    format!("the {what} of the plugin `{key}`")
}

fn python_files(plugin: &PluginOptions) -> Vec<PathBuf> {
    let files = python::files(&plugin.parameters).filter(|_| plugin.is_python);
    files.map(|(_, file)| file.to_owned()).collect()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut unseen) = (Vec::new(), vec![folder.join("src"), folder.join("build.rs")]);
    while let Some(path) = unseen.pop() {
        if path.is_file() {
            files.extend(path.extension().is_some_and(|each| each == "rs").then_some(path));
        } else if !path.is_symlink() {
            unseen
                .extend(fs::read_dir(path).into_iter().flatten().flatten().map(|each| each.path()));
        }
    }
    files.sort();
    files
}

pub fn digest(path: &Path, mut hash: u64) -> io::Result<u64> {
    let (file, mut piece) = (File::open(path)?, Vec::new());
    while (&file).take(1 << 20).read_to_end(&mut piece)? > 0 {
        hash = xxh3_64_with_seed(&piece, hash);
        piece.clear();
    }
    Ok(hash)
}
