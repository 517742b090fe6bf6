//! Which labels are classes, and in what order: `classes`, and the labels that `ignore_index` names.

use std::collections::BTreeSet;

use crate::error::{DataError, Result, quoted};
use crate::formats::Reading;
use crate::limits;
use crate::source::{Labels, Rows, Source, Targets};
use crate::vocabulary::Vocabulary;

/// The `ignore_index` of each loss and metric that reads the target.
#[derive(Clone, Debug, Default)]
pub struct Ignored {
    pub by_losses: BTreeSet<i64>,
    pub by_metrics: BTreeSet<i64>,
}

/// `settled` is what an earlier part of the run ignored, which then stands in place of `ignored`.
pub(crate) fn learn(
    source: &Source,
    usable: &Rows,
    (ignored, settled): (&Ignored, Option<&BTreeSet<i64>>),
    reading: &Reading,
) -> Result<Vocabulary> {
    let given = reading.options.classes.as_deref();
    let Targets::Labels(labels) = &source.targets else {
        let message = "`classes` is for classification, and these targets are not classes";
        return given
            .map_or(Ok(Vocabulary::default()), |_| Err(DataError::at_key("classes", message)));
    };
    let mut classes = match given {
        Some(names) => Vocabulary::given(names)?,
        None => Vocabulary::fit(labels, usable, &source.origin, limits::CLASSES)?,
    };
    classes.ignored = settled.cloned().unwrap_or_else(|| labels_meant(ignored, labels, &classes));
    match given {
        Some(_) => check_places(&classes)?,
        None => leave_out_ignored(&mut classes),
    }
    if classes.names.is_empty() {
        return Err(reading.fault("has no label but the one that `ignore_index` names"));
    }
    Ok(classes)
}

fn place_of(value: i64, classes: &Vocabulary) -> Option<i64> {
    let position = classes.names.iter().position(|name| name.parse() == Ok(value as f64));
    position.map(|position| position as i64)
}

/// The values that name a label. Any other can only count outputs.
fn labels_meant(ignored: &Ignored, labels: &Labels, classes: &Vocabulary) -> BTreeSet<i64> {
    let occurs = |value: &i64| labels.distinct.iter().any(|label| label.is(*value));
    // A class that only a metric passes over is still trained.
    let is_trained = |value: &i64| place_of(*value, classes) == Some(*value);
    let by_metrics = ignored.by_metrics.iter().filter(|value| !is_trained(value));
    let values = ignored.by_losses.iter().chain(by_metrics).copied();
    values.filter(|value| occurs(value) || !classes.has_number(*value)).collect()
}

/// An ignored label reaches the loss as it is. Where that number would be another class's, it
/// keeps an output of its own, as it does in PyTorch.
fn leave_out_ignored(classes: &mut Vocabulary) {
    let mut taken = Vec::new();
    for value in classes.ignored.clone() {
        let place = place_of(value, classes);
        taken.extend(place.map(|place| (value, classes.names.remove(place as usize))));
    }
    for (value, name) in taken {
        if classes.has_number(value) {
            classes.names.insert(value as usize, name);
        }
    }
}

fn check_places(classes: &Vocabulary) -> Result<()> {
    let is_misplaced = |value: &&i64| {
        place_of(**value, classes) != Some(**value).filter(|value| classes.has_number(*value))
    };
    let Some(&value) = classes.ignored.iter().find(is_misplaced) else { return Ok(()) };
    let advice = match classes.has_number(value) {
        true => format!("list it as entry {value}, counting from 0, or another class is ignored"),
        false => "leave it out".into(),
    };
    Err(DataError::at_key("classes", format!("`ignore_index` names the label {value}; {advice}")))
}

/// Where an `ignore_index` doesn't do what it seems to say.
pub(crate) fn doubts(ignored: &Ignored, classes: &Vocabulary) -> Vec<String> {
    let doubt = |&value: &i64| match place_of(value, classes) {
        Some(place) if place != value => Some(format!(
            "the label {value} is not ignored: this run was trained with it as class {place}, and \
             keeps its classes. A new run ignores it"
        )),
        None if classes.numeric && classes.has_number(value) => Some(format!(
            "no label is {value}, so `ignore_index = {value}` counts outputs, and ignores the \
             class {}; `classes` says which label is which output",
            quoted(&classes.names[value as usize])
        )),
        _ => None,
    };
    ignored.by_losses.union(&ignored.by_metrics).filter_map(doubt).collect()
}
