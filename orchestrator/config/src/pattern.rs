//! Paths that stand for several files: `train-*.parquet`, `**/*.csv` and `part-{000..146}.tar`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Component, Path, PathBuf};

use globset::Glob;

const MOST_IN_A_RANGE: u64 = 1_000_000;

/// What `path` stands for, sorted by name. Whatever has that very name wins, in each component, so a
/// folder such as `runs[1]` is no pattern. A plain path is given back, whether or not it is there.
pub fn expand(path: &Path) -> Result<Vec<PathBuf>, String> {
    if path.exists() {
        return Ok(vec![path.to_owned()]);
    }
    if let Some(paths) = numbered(&path.to_string_lossy()).transpose()? {
        let each: Result<Vec<_>, _> = paths.iter().map(|path| expand(Path::new(path))).collect();
        return Ok(each?.concat());
    }
    let (mut found, mut is_pattern) = (vec![PathBuf::new()], false);
    for component in path.components() {
        let name = component.as_os_str();
        let mut next = Vec::new();
        for folder in found {
            if !is_glob(component) || folder.join(name).exists() {
                next.push(folder.join(name));
                continue;
            }
            is_pattern = true;
            match name == "**" {
                true => folders_within(folder, &mut next),
                false => next.extend(matches_in(&folder, name)?),
            }
        }
        found = next;
    }
    found.retain(|path| !is_pattern || path.symlink_metadata().is_ok());
    found.sort();
    if found.is_empty() { Err("matches no file".into()) } else { Ok(found) }
}

/// Whether anything is there.
pub fn exists(path: &Path) -> bool {
    expand(path).is_ok_and(|paths| paths.iter().any(|path| path.exists()))
}

/// Whether the pattern's last component would match a file with that name.
pub fn would_match(pattern: &Path, name: &str) -> bool {
    let glob = Glob::new(&pattern.file_name().unwrap_or_default().to_string_lossy());
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(name))
}

/// Hidden files, and what Spark and Hadoop write beside their parts.
pub fn is_bookkeeping(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_marker = ["_SUCCESS", "_committed", "_started", "_temporary", "_metadata", "_common_"];
    name.starts_with('.')
        || name.ends_with(".crc")
        || is_marker.iter().any(|it| name.starts_with(it))
}

fn is_glob(component: Component) -> bool {
    component.as_os_str().to_string_lossy().contains(['*', '?', '[', '{'])
}

/// One text for each number of the first range, as a shell expands it.
fn numbered(text: &str) -> Option<Result<Vec<String>, String>> {
    text.match_indices('{').find_map(|(open, _)| {
        let (range, after) = text[open + 1..].split_once('}')?;
        let (first, last) = range.split_once("..")?;
        let (width, numbers) = (first.len(), first.parse::<u64>().ok()?..=last.parse().ok()?);
        if numbers.is_empty() || numbers.end() - numbers.start() >= MOST_IN_A_RANGE {
            return Some(Err(format!(
                "a range counts up, through at most {MOST_IN_A_RANGE} files"
            )));
        }
        Some(Ok(numbers
            .map(|number| format!("{}{number:0width$}{after}", &text[..open]))
            .collect()))
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(folder.join(".")).into_iter().flatten().flatten();
    entries.filter(|entry| !is_bookkeeping(&entry.file_name()))
}

fn matches_in(folder: &Path, name: &OsStr) -> Result<Vec<PathBuf>, String> {
    let glob = Glob::new(&name.to_string_lossy()).map_err(|error| error.kind().to_string())?;
    let (glob, names) = (glob.compile_matcher(), entries(folder).map(|entry| entry.file_name()));
    Ok(names.filter(|name| glob.is_match(name)).map(|name| folder.join(name)).collect())
}

/// Links aren't followed, since they may lead in a circle.
fn folders_within(folder: PathBuf, found: &mut Vec<PathBuf>) {
    for entry in entries(&folder).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
        folders_within(folder.join(entry.file_name()), found);
    }
    found.push(folder);
}
