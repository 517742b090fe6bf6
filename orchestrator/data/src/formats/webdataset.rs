//! WebDataset: tar files in which a sample's files share a stem, and differ in their extensions.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use itertools::{Itertools, chain};
use orchestrator_config::options::data::Names;

use super::{content, jsonl};
use crate::error::{Result, quoted, quoted_list};
use crate::limits;
use crate::reading::Reading;
use crate::source::Place;
use crate::table::{Cell, KEY, Record, Records, Table, read_records};

const BLOCK: u64 = 512;

struct Member {
    /// All after the first dot of its name, in lower case.
    extension: String,
    start: u64,
    len: u64,
}

struct Sample {
    stem: String,
    members: Vec<Member>,
}

pub(super) fn read(table: &mut Table, reading: &Reading) -> Result<()> {
    reading.without_text("a tar file")?;
    if content::is_gzip(&content::as_stored(reading.path)?) {
        return Err(
            reading.fault("is compressed, so it can't be read in place; unpack it with gunzip")
        );
    }
    let damaged = |error| reading.fault(format!("is truncated or damaged: {error}"));
    let file = File::open(reading.path).map_err(damaged)?;
    let samples = list(&file, reading).map_err(damaged)?;
    let options = reading.options;
    let has = |key: &&String| samples.iter().any(|sample| sample.image(key).is_some());
    let images = chain!(
        &options.image,
        options.mask.iter().filter(|it| !reading.targets_optional || has(it))
    );
    let images = Vec::from_iter(images);
    for key in &images {
        let lacking = samples.iter().find(|sample| sample.image(key).is_none());
        if let Some(sample) = lacking.filter(|_| !reading.skips() || !has(key)) {
            let (stem, key) = (quoted(&sample.stem), quoted(key));
            let others = quoted_list(&sample.members.iter().map(|it| &it.extension).collect_vec());
            return Err(reading.fault(format!("the sample {stem} has no {key}, only {others}")));
        }
    }
    let lists =
        [&options.features, &options.categorical].into_iter().flatten().flat_map(Names::as_slice);
    let trained = reading.trained.iter().flat_map(|it| it.categorical.iter().copied());
    let columns =
        chain!(lists, reading.trained_numbers(), reading.targets(), reading.texts(), &options.id);
    let wanted = Vec::from_iter(
        chain!(columns.map(String::as_str), trained, reading.group).map(str::to_lowercase),
    );
    let is_wanted = |extension: &&str| {
        let mut rests = wanted.iter().filter_map(|column| column.strip_prefix(extension));
        rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let extensions = samples.iter().flat_map(|sample| &sample.members).map(|it| &*it.extension);
    let wanted = extensions.unique().filter(is_wanted).collect_vec();
    let records = Records { count: Some(samples.len()), are_archived: true, ..Records::default() };
    read_records(table, reading, records, || {
        let (mut samples, file, images, wanted) = (samples.iter(), &file, &images, &wanted);
        Ok(move |record: &mut Record| {
            let Some(sample) = samples.next() else { return Ok(false) };
            sample.fill(record, file, images, wanted).map(|()| true).map_err(
                |(extension, error)| {
                    let name = quoted(&format!("{}.{extension}", sample.stem));
                    reading.fault(format!("{name} can't be read: {error}"))
                },
            )
        })
    })
}

/// In the order of their first files, which needn't follow one another.
fn list(file: &File, reading: &Reading) -> io::Result<Vec<Sample>> {
    let (mut samples, mut places) = (Vec::<Sample>::new(), HashMap::default());
    let (mut archive, length, mut end) = (tar::Archive::new(file), file.metadata()?.len(), 0);
    for (count, entry) in archive.entries_with_seek()?.enumerate() {
        reading.tick(count);
        let entry = entry?;
        let (path, start, len) = (entry.path_bytes(), entry.raw_file_position(), entry.size());
        let path = String::from_utf8_lossy(&path);
        end = start.saturating_add(len);
        if end > length {
            return Err(io::Error::other(format!("it ends within {}", quoted(&path))));
        }
        let path = path.trim_start_matches("./");
        let name = path.rsplit('/').next().unwrap_or(path);
        let (kind, is_metadata) = (entry.header().entry_type(), path.starts_with("__"));
        let Some((own, extension)) = name.split_once('.') else { continue };
        if own.is_empty() || is_metadata || kind.is_dir() {
            continue;
        }
        if !kind.is_file() {
            let message = format!("{} is a link; pack the files themselves", quoted(path));
            return Err(io::Error::other(message));
        }
        let stem = &path[..path.len() - extension.len() - 1];
        let place = *places.entry(stem.to_owned()).or_insert_with(|| {
            samples.push(Sample { stem: stem.into(), members: Vec::new() });
            samples.len() - 1
        });
        let (members, extension) = (&mut samples[place].members, extension.to_lowercase());
        if members.iter().any(|member| member.extension == extension) {
            return Err(io::Error::other(format!("it has {} twice", quoted(path))));
        }
        members.push(Member { extension, start, len });
    }
    match length >= end.next_multiple_of(BLOCK) + BLOCK {
        true => Ok(samples),
        false => Err(io::Error::other("it lacks the zeros that end a tar file")),
    }
}

impl Sample {
    /// `key` may give a choice, as in `jpg;png`.
    fn image(&self, key: &str) -> Option<&Member> {
        let named = |extension: &str| {
            let extension = extension.trim_start_matches('.');
            self.members.iter().find(|member| member.extension.eq_ignore_ascii_case(extension))
        };
        key.split(';').find_map(named)
    }

    /// Reads only the files with the `wanted` extensions. Fails with one's extension.
    fn fill(
        &self,
        record: &mut Record,
        file: &File,
        images: &[&String],
        wanted: &[&str],
    ) -> Result<(), (&str, Box<dyn std::error::Error>)> {
        record.in_key(KEY, |record| record.push(Cell::Text(&self.stem)));
        for key in images {
            let place = self.image(key).map_or(Place::Absent, |member| Place::Plain {
                start: member.start,
                len: u32::try_from(member.len).unwrap_or(u32::MAX),
            });
            record.in_key(key, |record| record.push(Cell::Packed(&place)));
        }
        let is_image = |member: &&Member| {
            images.iter().any(|key| self.image(key).is_some_and(|it| it.start == member.start))
        };
        for member in self.members.iter().filter(|member| !is_image(member)) {
            let read = |record: &mut Record| match wanted.contains(&&*member.extension) {
                true => member.read(file, record),
                false => {
                    record.push(Cell::Text("(not read)"));
                    Ok(())
                }
            };
            record.in_key(&member.extension, read).map_err(|error| (&*member.extension, error))?;
        }
        // The first sample names the columns, also those that it lacks.
        for lacking in
            wanted.iter().filter(|it| self.members.iter().all(|own| own.extension != **it))
        {
            record.in_key(lacking, |record| record.push(Cell::Empty));
        }
        Ok(())
    }
}

impl Member {
    fn read(&self, file: &File, record: &mut Record) -> Result<(), Box<dyn std::error::Error>> {
        if self.len > limits::IMAGE_BYTES {
            return Err(limits::past_image_bytes().into());
        }
        let mut bytes = vec![0; self.len as usize];
        file.read_exact_at(&mut bytes, self.start)?;
        let text = str::from_utf8(&bytes).or(Err("it is neither UTF-8 text nor JSON"))?;
        match (self.extension.ends_with("json"), text.trim_start_matches('\u{feff}')) {
            (true, text) => jsonl::flatten(text, record)?,
            (false, text) => record.push(Cell::Text(text)),
        }
        Ok(())
    }
}
