//! Reading a split's tables as one, through the cache if they are large or hold images.

use std::path::PathBuf;
use std::sync::Mutex;

use super::{Format, content, csv, jsonl, parquet, text, webdataset};
use crate::buffer::{Buffers, Spool};
use crate::error::Result;
use crate::reading::Reading;
use crate::settings;
use crate::source::Source;
use crate::table::{Contents, Table, assemble};

/// Counts the changes to what an entry of the cache holds.
const LAYOUT: u32 = 1;

/// `format` is that of the first file.
pub(super) fn read(files: &[PathBuf], format: Format, reading: &Reading) -> Result<Source> {
    let bytes: u64 = files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    let is_indexed = format != Format::Text && reading.options.image.is_some();
    let parse = |spool: &mut Spool| parse(files, spool, reading);
    let cached = (is_indexed || bytes >= reading.cache.least_bytes).then(|| {
        let Reading { options, trained, task, revision, group, targets_optional, shared, .. } =
            reading;
        let keys = settings::for_reading(options);
        let way = (LAYOUT, keys, trained, task, revision, group, targets_optional, shared);
        reading.cache.get_or_make(files, &format!("{way:?}"), parse).inspect_err(|why| {
            let folder = reading.cache.folder.display();
            reading.always_warn(format!(
                "can't be cached in {folder} ({why}), so each process reads it into its own memory"
            ));
        })
    });
    let parsed = cached.and_then(Result::ok).unwrap_or_else(|| parse(&mut Spool::in_memory()))?;
    reading.repeat(&parsed.0.notes, &parsed.0.warnings);
    assemble(&parsed, files, reading)
}

/// What there is to say is kept with the result, so that it is said each time.
fn parse(files: &[PathBuf], spool: &mut Spool, reading: &Reading) -> Result<(Contents, Buffers)> {
    let (notes, warnings) = (Mutex::default(), Mutex::default());
    let reading = Reading { notes: &notes, warnings: &warnings, ..reading.clone() };
    let mut table = Table::new(spool, &reading);
    for path in files {
        let part = &reading.of_part(path);
        table.begin_part();
        match Format::among(&[Format::Text, Format::Parquet, Format::Tar], path, &files[0])? {
            Format::Tar => webdataset::read(&mut table, part)?,
            Format::Parquet => parquet::read(&mut table, part)?,
            _ => read_text(&mut table, files.len() > 1, part)?,
        }
    }
    let (mut contents, buffers) = table.finish(files)?;
    [contents.notes, contents.warnings] =
        [notes, warnings].map(|it| it.into_inner().unwrap_or_default());
    Ok((contents, buffers))
}

/// Spark writes empty parts.
fn read_text(table: &mut Table, is_one_of_several: bool, reading: &Reading) -> Result<()> {
    let bytes = content::whole(reading.path, reading.progress)?;
    if bytes.is_empty() {
        // A download that failed leaves one too.
        let said = is_one_of_several.then(|| reading.note("this part is empty"));
        return said.ok_or_else(|| reading.fault("is empty"));
    }
    let text = text::decode(&bytes, reading)?;
    let extension = reading.path.extension().unwrap_or_default().to_ascii_lowercase();
    if jsonl::is_json(&text) || extension == "jsonl" || extension == "ndjson" {
        reading.without_delimiters("JSON Lines")?;
        jsonl::read(table, &text, reading)
    } else {
        csv::read(table, &text, reading)
    }
}
