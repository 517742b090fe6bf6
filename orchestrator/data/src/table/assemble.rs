//! From a table that has just been parsed, or found in the cache, to a source.

use std::path::PathBuf;

use bytes::Bytes;
use itertools::Itertools;
use orchestrator_config::options::data::{ClassName, InputType};
use orchestrator_vocabulary::Task;

use super::builder::is_missing;
use super::image_names::ImageFinder;
use super::joined::IMAGES;
use super::{Contents, number};
use crate::buffer::{Buffer, Buffers};
use crate::error::{Result, quoted};
use crate::reading::Reading;
use crate::source::{
    Images, Inputs, Kind, Label, Labels, Numbers, Origin, Packed, Source, Store, Targets, Texts,
    Words, masks,
};

struct Parsed<'a> {
    contents: &'a Contents,
    buffers: &'a Buffers,
    reading: &'a Reading<'a>,
    origin: Origin,
    ids: Option<Texts>,
    len: usize,
}

pub(crate) fn assemble(
    (contents, buffers): &(Contents, Buffers),
    files: &[PathBuf],
    reading: &Reading,
) -> Result<Source> {
    let (plan, origin) = (&contents.plan, contents.origin(files, buffers, reading.path));
    let ids = if contents.has_long_ids { "long-ids" } else { "ids" };
    let (ids, len) = (plan.id.map(|_| Texts::written(buffers, ids)), contents.lengths.iter().sum());
    let parsed = Parsed { contents, buffers, reading, origin, ids, len };

    let mut labels =
        Vec::from_iter((0..).zip(plan.labels(reading.task)).map(|it| parsed.labels(it)));
    let classes = labels.pop_if(|_| plan.has_classes(reading.task));
    let groups = labels.pop_if(|_| plan.group.is_some());
    let inputs = match (plan.image, reading.dtype()) {
        (Some(column), _) => Inputs::Images(parsed.images(0, column)?),
        (None, dtype) => {
            let kind = if dtype == InputType::I64 { Kind::I64 } else { Kind::F32 };
            Inputs::Numbers(parsed.numbers(buffers.get("features"), kind, &plan.numbers))
        }
    };
    let masks = plan.mask.map(|column| parsed.images(1, column)).transpose()?;
    let targets = match (masks.as_ref().zip(plan.mask), reading.task) {
        (Some((masks, column)), None | Some(Task::Classification)) => {
            Targets::Labels(masks::labels(masks, &contents.names[column], reading)?)
        }
        (Some(_), _) => Targets::None,
        (None, _) => parsed.targets(classes)?,
    };
    let text = |(number, name): (usize, &String)| {
        (name.clone(), Texts::written(buffers, &format!("texts-{number}")))
    };
    let texts = reading.texts().iter().enumerate().map(text).collect();
    let Parsed { origin, ids, .. } = parsed;
    Ok(Source { origin, len, ids, inputs, categorical: labels, texts, targets, masks, groups })
}

impl Parsed<'_> {
    fn numbers(&self, bytes: Bytes, kind: Kind, columns: &[usize]) -> Numbers {
        let names = columns.iter().map(|&column| self.contents.names[column].clone());
        Numbers::table(bytes, kind, self.len, names.collect())
    }

    fn labels(&self, (number, column): (usize, usize)) -> Labels {
        let distinct = self.contents.labels[number].iter().map(|text| self.label(text));
        let codes = self.buffers.get(&format!("labels-{number}"));
        Labels::listed(&self.contents.names[column], distinct.collect(), codes)
    }

    fn label(&self, text: &str) -> Label {
        if is_missing(text, self.reading) {
            return Label::new("", None);
        }
        let found = if self.contents.has_decimal_commas && text.contains(',') { ',' } else { '.' };
        let number = number::parse(text, self.reading.options.decimal.or(Some(found)));
        Label::new(text, number.map(|number| number.0))
    }

    fn targets(&self, mut classes: Option<Labels>) -> Result<Targets> {
        let columns = &self.contents.plan.targets;
        classes.iter_mut().try_for_each(|classes| self.name_classes(classes))?;
        let mut values: Bytes = self.buffers.get("targets");
        let is_blank = || match &classes {
            Some(classes) => classes.distinct.iter().all(Label::is_missing),
            None => Buffer::<f32>::from(values.clone()).iter().all(|value| value.is_nan()),
        };
        if columns.is_empty() || (self.reading.targets_optional && is_blank()) {
            return Ok(Targets::None);
        }
        if let Some(classes) = classes {
            if self.reading.task.is_some()
                || classes.declared.is_some()
                || !classes.look_continuous()
            {
                return Ok(Targets::Labels(classes));
            }
            let value = |label: &Label| label.number.as_ref().map_or(f32::NAN, |n| n.0 as f32);
            let each = (0..self.len).map(|row| value(&classes.distinct[classes.code(row)]));
            values = each.flat_map(f32::to_le_bytes).collect();
        }
        Ok(Targets::Numbers(self.numbers(values, Kind::F32, columns)))
    }

    /// The Hub stores a class as its place in a list of names, and none as -1.
    fn name_classes(&self, labels: &mut Labels) -> Result<()> {
        let mut listed = self.reading.options.classes.iter().flatten();
        let are_numbered = listed.any(|class| matches!(class, ClassName::Number(_)));
        let Some(names) = self.contents.classes.as_ref().filter(|_| !are_numbered) else {
            return Ok(());
        };
        // ImageNet has two classes called `crane`.
        let counts = names.iter().map(|name| name.trim()).counts();
        let apart = |(place, name): (usize, &String)| match counts[name.trim()] {
            1 if !name.trim().is_empty() => name.clone(),
            _ => format!("{} ({place})", name.trim()),
        };
        let names = Vec::from_iter(names.iter().enumerate().map(apart));
        for label in labels.distinct.iter_mut().filter(|label| !label.is_missing()) {
            let name = match label.text.parse().ok().and_then(|place: usize| names.get(place)) {
                Some(name) => name.trim(),
                None if label.is(-1) => "",
                None => {
                    let (column, label, count) =
                        (quoted(&labels.column), quoted(&label.text), names.len());
                    let message =
                        format!("{column} has the label {label}, but names {count} classes");
                    return Err(self.reading.fault(message));
                }
            };
            *label = Label::new(name, name.parse().ok());
        }
        labels.declared = Some(names);
        Ok(())
    }

    /// `role` is 0 for the images, and 1 for their masks.
    fn images(&self, role: usize, column: usize) -> Result<Images> {
        let (buffer, column) = (IMAGES[role], &self.contents.names[column]);
        let places: Buffer<Words> = self.buffers.get(&format!("{buffer}.places"));
        if places.len() == self.len {
            let (bytes, has_pages) = (self.contents.packed_bytes[role], self.contents.has_pages);
            let blocks = has_pages.then(|| self.buffers.get(&format!("{buffer}.blocks")));
            let whose = (&self.origin, &self.ids);
            let packed = Packed::new(whose, column, places, blocks.unwrap_or_default(), bytes);
            return Ok(Images { store: Store::Packed(Box::new(packed)), bytes });
        }
        let listed = Texts::written(self.buffers, buffer);
        if listed.len() != self.len {
            let message =
                format!("{} holds images in some parts, and names in others", quoted(column));
            return Err(self.reading.fault(message));
        }
        let table = &self.origin.parts[self.origin.part_of(0)].1;
        let (mut finder, mut bytes) = (ImageFinder::new(listed.get(0), table, self.reading), 0);
        let mut absent = Vec::new();
        let mut find = |(row, name): (usize, &str)| {
            self.reading.tick(row);
            let (name, size) = finder.find(name).unwrap_or_else(|why| {
                absent.push((row, why));
                (name.to_owned(), 0)
            });
            bytes += size;
            (absent.is_empty() || self.reading.skips()).then_some(name)
        };
        let names: Texts = listed.iter().enumerate().map_while(&mut find).collect();
        match absent.first() {
            Some((row, why)) if !self.reading.skips() || absent.len() == self.len => {
                Err(self.origin.fault(*row, column, why).with_key(["image", "mask"][role]))
            }
            _ => Ok(Images { store: Store::Files { root: finder.root, names }, bytes }),
        }
    }
}
