//! Which files a split has: those of its globs and lists, and those in its folders of parts.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use orchestrator_config::pattern;

use crate::error::{DataError, Result, quoted, quoted_list};
use crate::reading::Reading;

const EXTENSIONS: &[&str] =
    &["csv", "jsonl", "ndjson", "npy", "npz", "parquet", "safetensors", "tar", "tsv"];
const SPLITS: &[&str] = &["train", "valid", "validation", "val", "dev", "test"];

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// The files and folders that these stand for, in their order.
pub(super) fn expand<'a>(patterns: impl IntoIterator<Item = &'a PathBuf>) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for pattern in patterns {
        let paths = pattern::expand(pattern).map_err(|why| DataError::in_file(pattern, why))?;
        for path in &paths {
            let unreadable = |error| DataError::in_file(path, format!("can't be read: {error}"));
            path.metadata().map_err(unreadable)?;
        }
        check_complete(&paths, &|name| pattern::would_match(pattern, name))?;
        all.extend(paths);
    }
    Ok(all)
}

/// With each folder replaced by its parts. There is at least one.
pub(super) fn files(paths: &[PathBuf], reading: &Reading) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => files.extend(in_folder(&reading.of_part(path), paths.len() == 1)?),
            false => files.push(path.clone()),
        }
    }
    let mut seen = HashSet::new();
    match files.iter().find(|file| !seen.insert(file.canonicalize().unwrap_or(file.into()))) {
        Some(file) => {
            Err(DataError::in_file(file, "is named twice, so its samples would count twice"))
        }
        None => Ok(files),
    }
}

fn in_folder(reading: &Reading, is_alone: bool) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(reading.path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| reading.fault(format!("can't be read: {error}")))?;
    let mut all = Vec::from_iter(entries.iter().map(fs::DirEntry::path));
    all.retain(|path| !pattern::is_bookkeeping(path.file_name().unwrap_or_default()));
    all.sort();
    if let Some(folder) = all.iter().find(|path| path.is_dir() && name_of(path).contains('=')) {
        return Err(reading.fault(format!(
            "is partitioned, as {} shows, and columns in folders' names aren't read; if the files \
             have all that is needed, name them with a glob such as `**/part-*`",
            quoted(&name_of(folder))
        )));
    }
    let is_sparks = |path: &PathBuf| name_of(path).starts_with("part-");
    let has_extension = |path: &PathBuf| {
        let name = name_of(path).to_lowercase();
        name.trim_end_matches(".gz").rsplit_once('.').is_some_and(|it| EXTENSIONS.contains(&it.1))
    };
    let is_part = if all.iter().any(is_sparks) { is_sparks } else { has_extension };
    let (parts, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| is_part(it) && !it.is_dir());
    if parts.is_empty() {
        return Err(
            reading.fault(match is_alone {
    true => "is a folder without images, and without parts of a table or array",
    false => "has no parts of a table or array; images are read from one folder, with a folder in it for each class",
})
        );
    }
    check_one_split(&parts, reading)?;
    check_complete(&parts, &|_| true)?;
    if !others.is_empty() {
        let names = Vec::from_iter(others.iter().map(|path| name_of(path)));
        reading.note(format!("passed over what is no part: {}", quoted_list(&names)));
    }
    Ok(parts)
}

/// Joined, the Hub's `data` folder would put the test samples into training.
fn check_one_split(parts: &[PathBuf], reading: &Reading) -> Result<()> {
    let split_of = |path: &PathBuf| {
        let name = name_of(path).to_lowercase();
        name.split(|c: char| !c.is_alphabetic())
            .find_map(|word| SPLITS.iter().find(|it| **it == word))
    };
    match Vec::from_iter(BTreeSet::from_iter(parts.iter().filter_map(split_of)))[..] {
        [one, other, ..] => Err(reading.fault(format!(
            "has files named after both `{one}` and `{other}`; name one split's with a glob, such as \
             `*{other}*`"
        ))),
        _ => Ok(()),
    }
}

/// Refuses a part that `is_wanted` but absent, going by the others' names or by its checksum file.
fn check_complete(parts: &[PathBuf], is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    let (mut series, mut folders) = (HashSet::new(), HashMap::new());
    for part in parts {
        let (name, folder) = (without_hash(&name_of(part)), part.parent().unwrap_or(part));
        let mut expected = Vec::new();
        let present = folders.entry(folder).or_insert_with(|| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let names = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
            let part =
                |name: &String| Some(name.strip_prefix('.')?.strip_suffix(".crc")?.to_owned());
            expected.extend(names.iter().filter_map(part));
            HashSet::<String>::from_iter(names.iter().map(|name| without_hash(name)))
        });
        if let Some((prefix, width, count)) = one_of_several(&name)
            && series.insert((folder, prefix.to_owned(), count))
        {
            // With this part's hash, if it has one, so that a glob can match it.
            let suffix = name_of(part)[prefix.len() + width..].to_owned();
            let name = |number: usize| format!("{prefix}{number:0width$}{suffix}");
            // Some writers count from 1.
            let first = usize::from(present.contains(&without_hash(&name(count))));
            expected.extend((first..first + count).map(name));
        }
        let is_absent = |name: &&String| {
            !pattern::is_bookkeeping(name.as_ref())
                && is_wanted(name)
                && !present.contains(&without_hash(name))
        };
        if let Some(absent) = expected.iter().filter(is_absent).min() {
            let message = "this part is missing; to do without it, list the others in `path`";
            return Err(DataError::in_file(&folder.join(without_hash(absent)), message));
        }
    }
    Ok(())
}

/// The Hub once put a hash of each part's content after the count. A `*` takes its place.
fn without_hash(name: &str) -> String {
    let hash = || {
        let (_, after) = name.rsplit_once("-of-")?;
        let hash = after.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix('-')?;
        Some((&name[..name.len() - hash.len()], &hash[hash.find('.')?..]))
    };
    hash().map_or(name.into(), |(before, after)| format!("{before}*{after}"))
}

/// For `train-00003-of-00010.parquet`: what is before the 3, its digits, and the 10.
fn one_of_several(name: &str) -> Option<(&str, usize, usize)> {
    const MOST: usize = 1_000_000;
    let (before, after) = name.rsplit_once("-of-")?;
    let prefix = before.trim_end_matches(|c: char| c.is_ascii_digit());
    let count = after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let width = Some(before.len() - prefix.len()).filter(|width| *width > 0)?;
    Some((prefix, width, count.filter(|count| *count <= MOST)?))
}
