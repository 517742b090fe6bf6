//! Joining the rows of all of a split's files into one table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::builder::Chunk;
use super::number::Marks;
use super::{Header, Layout, Plan, disagreement};
use crate::buffer::{Buffers, Spool};
use crate::error::{Result, quoted, quoted_list};
use crate::limits;
use crate::reading::Reading;
use crate::source::{Interner, Origin, Place, TextList, Texts, Words};

const TOTALS: &[&str] = &["total", "totals", "grand total", "sum"];
/// Among images in pages, those that can be read alone make blocks of so many.
const ROWS_IN_A_BLOCK: usize = 64;
pub(super) const IMAGES: [&str; 2] = ["images", "masks"];

/// All of a table that isn't in its buffers.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// The rows of each file.
    pub(super) lengths: Vec<usize>,
    /// The first file's columns, and their plan.
    pub(super) names: Vec<String>,
    pub(super) plan: Plan,
    /// The different values of each column of labels, by their codes.
    pub(super) labels: Vec<Vec<String>>,
    /// The target's classes, if the files state them.
    pub(super) classes: Option<Vec<String>>,
    pub(super) has_decimal_commas: bool,
    /// Of the packed images, and masks.
    pub(super) packed_bytes: [u64; 2],
    pub(super) has_pages: bool,
    /// Whether ids start with their file's name.
    pub(super) has_long_ids: bool,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Contents {
    pub(super) fn origin(&self, files: &[PathBuf], buffers: &Buffers, path: &Path) -> Origin {
        let origin = Origin::new(path, files, self.lengths.iter().copied());
        Origin { lines: buffers.get("lines"), ..origin }
    }
}

pub(crate) struct Table<'a> {
    spool: &'a mut Spool,
    /// Of the whole split.
    reading: &'a Reading<'a>,
    first: Option<Arc<Layout>>,
    /// The first part's, if it is delimited text.
    delimiter: Option<u8>,
    /// What each column holds where it was first seen, in formats that have types.
    pub(super) kinds: BTreeMap<usize, (PathBuf, &'static str)>,
    len: usize,
    /// The rows that `lines` has been written for.
    lines: usize,
    marks: Marks,
    labels: Vec<Interner>,
    /// The bytes so far of each list of texts.
    text_bytes: BTreeMap<String, u64>,
    contents: Contents,
}

impl<'a> Table<'a> {
    pub fn new(spool: &'a mut Spool, reading: &'a Reading<'a>) -> Self {
        Self {
            spool,
            reading,
            first: None,
            delimiter: None,
            kinds: BTreeMap::new(),
            len: 0,
            lines: 0,
            marks: Marks::default(),
            labels: Vec::new(),
            text_bytes: BTreeMap::new(),
            contents: Contents::default(),
        }
    }

    /// Call it before each file, even one without rows.
    pub fn begin_part(&mut self) {
        self.contents.lengths.push(0);
    }

    pub fn first(&self) -> Option<Arc<Layout>> {
        self.first.clone()
    }

    /// That of a part with these columns, and that of the first part, which decides for all.
    pub fn layout(
        &mut self,
        header: Header,
        delimiter: Option<u8>,
        part: &Reading,
    ) -> Result<(Arc<Layout>, Arc<Layout>)> {
        if let Some(first) = self.first() {
            return Ok((Arc::new(first.of_part(part.path, header)?), first));
        }
        let plan = Plan::new(&header, part)?;
        self.labels = plan.labels(part.task).map(|_| Interner::default()).collect();
        (self.contents.names, self.contents.plan) = (header.names.clone(), plan.clone());
        let layout = Arc::new(Layout { path: part.path.into(), header, plan });
        (self.first, self.delimiter) = (Some(Arc::clone(&layout)), delimiter);
        Ok((Arc::clone(&layout), layout))
    }

    /// What a part says that the classes of its target `column` are called.
    pub fn declare_classes(
        &mut self,
        classes: Option<Vec<String>>,
        column: &str,
        part: &Path,
    ) -> Result<()> {
        let Some(first) = self.first.as_ref().filter(|first| first.path != part) else {
            self.contents.classes = classes;
            return Ok(());
        };
        if classes == self.contents.classes {
            return Ok(());
        }
        let [then, now] = [&self.contents.classes, &classes].map(|names| {
            names
                .as_ref()
                .map_or("names no classes".into(), |it| format!("has {}", quoted_list(it)))
        });
        Err(disagreement(column, (&first.path, &then), (part, &now)))
    }

    /// Refuses at once a part with so many more rows if there will be no room for them.
    pub fn check_room(&mut self, rows: usize) -> Result<()> {
        let plan = &self.contents.plan;
        let values = rows as u64 * (plan.numbers.len() + plan.targets.len() + 1) as u64;
        self.spool.check_room(self.spool.len() + 4 * values, self.reading.path)?;
        match (self.len + rows) as u64 > limits::SAMPLES {
            true => {
                Err(self.reading.fault(format!("is past the limit of {} rows", limits::SAMPLES)))
            }
            false => Ok(()),
        }
    }

    pub fn add(&mut self, chunk: Chunk) -> Result<()> {
        self.marks.append(chunk.marks, self.len);
        if !chunk.lines.is_empty() {
            self.spool.write("lines", &vec![0_u32; self.len - self.lines])?;
            self.spool.write("lines", &chunk.lines)?;
            self.lines = self.len + chunk.len;
        }
        self.spool.write("features", &chunk.features)?;
        self.spool.write("features", &chunk.whole_features)?;
        self.spool.write("targets", &chunk.targets)?;
        for (number, (all, labels)) in self.labels.iter_mut().zip(&chunk.labels).enumerate() {
            self.spool.write(&format!("labels-{number}"), &all.recode(labels))?;
        }
        for (number, texts) in chunk.texts.into_iter().enumerate() {
            self.add_texts(&format!("texts-{number}"), texts)?;
        }
        self.add_texts("ids", chunk.ids)?;
        for (role, (names, places)) in chunk.images.into_iter().enumerate() {
            self.add_texts(IMAGES[role], names)?;
            self.add_places(role, &places)?;
        }
        self.len += chunk.len;
        self.contents.lengths.last_mut().into_iter().for_each(|rows| *rows += chunk.len);
        self.check_room(0)
    }

    fn add_texts(&mut self, name: &str, texts: TextList) -> Result<()> {
        texts.write(self.spool, name, self.text_bytes.entry(name.into()).or_default())
    }

    fn add_places(&mut self, role: usize, places: &[Place]) -> Result<()> {
        let name = IMAGES[role];
        self.contents.packed_bytes[role] +=
            places.iter().map(|it| u64::from(it.len())).sum::<u64>();
        self.contents.has_pages |= places.iter().any(|it| matches!(it, Place::Paged { .. }));
        let starts_block = |(row, place): &(usize, &Place)| match place {
            Place::Paged { index, .. } => *index == 0,
            _ => row % ROWS_IN_A_BLOCK == 0,
        };
        let starts = (self.len..).zip(places).filter(starts_block).map(|(row, _)| row as u32);
        self.spool.write(&format!("{name}.blocks"), &Vec::from_iter(starts))?;
        let words = Vec::from_iter(places.iter().map(|place| Words::from(*place)));
        self.spool.write(&format!("{name}.places"), &words)
    }

    /// Makes the checks that need every row.
    pub fn finish(mut self, files: &[PathBuf]) -> Result<(Contents, Buffers)> {
        if self.len == 0 {
            return Err(self.reading.fault("has no rows of data"));
        }
        let mut buffers = Buffers::default();
        self.spool.finish(&mut buffers)?;
        let origin = self.contents.origin(files, &buffers, self.reading.path);
        if let (None, Some((seen, why))) =
            (self.reading.options.decimal, self.marks.doubt(self.delimiter))
        {
            let message = format!(r#"{} {why}; set decimal = "." or ",""#, quoted(&seen.text));
            return Err(origin.fault(seen.row, &seen.column, message).with_key("decimal"));
        }
        if let Some(column) = self.contents.plan.id {
            self.check_ids(&origin, column, &mut buffers)?;
        }
        let texts = |labels: &Interner| labels.texts().into_iter().map(Into::into).collect();
        self.contents.labels = self.labels.iter().map(texts).collect();
        self.contents.has_decimal_commas = self.marks.comma.is_some()
            || (self.delimiter == Some(b';') && self.marks.point.is_none());
        Ok((self.contents, buffers))
    }

    fn check_ids(&mut self, origin: &Origin, column: usize, buffers: &mut Buffers) -> Result<()> {
        let (ids, name) = (Texts::written(buffers, "ids"), &self.contents.names[column]);
        let last = ids.get(self.len - 1);
        if self.delimiter.is_some() && TOTALS.contains(&&last.to_lowercase()[..]) {
            let message = format!(
                "{} in the last row looks like a total, not a sample; remove it",
                quoted(last)
            );
            return Err(origin.fault(self.len - 1, name, message));
        }
        let is_archive = self.first.as_ref().is_some_and(|first| first.header.is_archive);
        if !is_archive || self.reading.options.id.is_some() {
            return origin.check_ids(&ids, name);
        }
        // Some sets number the samples of each tar file from 0.
        let Some((first, second)) = ids.repeated() else { return Ok(()) };
        let [one, other] = [first, second].map(|row| origin.parts[origin.part_of(row)].1.display());
        self.reading.always_warn(format!(
            "{} is both in {one} and in {other}, so ids include the file's name",
            quoted(ids.get(first))
        ));
        // Files in different folders may have one name.
        let holds_all =
            |folder: &&Path| origin.parts.iter().all(|(_, path)| path.starts_with(folder));
        let root = origin.parts[0].1.ancestors().skip(1).find(holds_all).unwrap_or(Path::new(""));
        for (row, id) in ids.iter().enumerate() {
            let path = &origin.parts[origin.part_of(row)].1;
            let file = path.strip_prefix(root).unwrap_or(path);
            let mut long = TextList::default();
            long.push(&format!("{}/{id}", file.display()));
            self.add_texts("long-ids", long)?;
        }
        self.contents.has_long_ids = true;
        self.spool.finish(buffers)
    }
}
