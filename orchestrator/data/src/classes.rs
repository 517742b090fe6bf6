//! Which labels are classes, and in what order: `classes`, and the labels that `ignore_index` names.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{DataError, Result, quoted};
use crate::limits;
use crate::reading::Reading;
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
    let mut classes = match (given, &labels.declared) {
        (Some(names), _) if source.masks.is_some() => Vocabulary::counted(names)?,
        (Some(names), _) => Vocabulary::given(names)?,
        (None, Some(names)) => Vocabulary::counted(names)?,
        (None, None) => Vocabulary::fit(labels, usable, &source.origin, limits::CLASSES)?,
    };
    classes.ignored = settled.cloned().unwrap_or_else(|| labels_meant(ignored, labels, &classes));
    match given.is_some() || labels.declared.is_some() {
        true => check_listed(&classes)?,
        false => leave_out_ignored(&mut classes, ignored),
    }
    if classes.names.is_empty() {
        return Err(reading.fault("has no label but the one that `ignore_index` names"));
    }
    Ok(classes)
}

/// For files beside a dataset that trains, whose labels are class numbers. `declared` are its classes.
pub(crate) fn follow_dataset(
    source: &Source,
    declared: &[String],
    ignored: &Ignored,
    reading: &Reading,
) -> Result<Vocabulary> {
    let Targets::Labels(labels) = &source.targets else { return Ok(Vocabulary::default()) };
    let mut classes = match (&reading.options.classes, &labels.declared) {
        (Some(names), _) => Vocabulary::counted(names)?,
        _ if !declared.is_empty() => Vocabulary::counted(declared)?,
        (None, Some(names)) => Vocabulary::counted(names)?,
        (None, None) => {
            let found =
                Vocabulary::fit(labels, &Rows::First(source.len), &source.origin, limits::CLASSES)?;
            let numbers: Option<Vec<i64>> =
                found.names.iter().map(|name| name.parse().ok()).collect();
            let numbers =
                numbers.into_iter().flatten().filter(|it| !ignored.by_losses.contains(it));
            let message = "train is a dataset that names no classes; list them in `classes`, in the \
                           order of the model's outputs";
            let highest =
                numbers.max().filter(|highest| (0..limits::CLASSES as i64).contains(highest));
            let highest = highest.ok_or_else(|| reading.fault(message).with_key("classes"))?;
            Vocabulary::given(&Vec::from_iter(0..=highest))?
        }
    };
    let values = ignored.by_losses.union(&ignored.by_metrics).copied();
    classes.ignored = values.filter(|value| !classes.has_number(*value)).collect();
    Ok(classes)
}

/// The values that name a label. Any other can only count outputs.
fn labels_meant(ignored: &Ignored, labels: &Labels, classes: &Vocabulary) -> BTreeSet<i64> {
    let occurs = |value: &i64| labels.distinct.iter().any(|label| label.is(*value));
    let values = ignored.by_losses.union(&ignored.by_metrics).copied();
    let is_listed = |value: &i64| classes.place_of(*value).is_some();
    values
        .filter(|value| occurs(value) || is_listed(value) || !classes.has_number(*value))
        .collect()
}

/// A label such as 255 or -1 is no class. One that could be an output's number keeps its output, as
/// in PyTorch, and one that only metrics pass over is still trained.
fn leave_out_ignored(classes: &mut Vocabulary, ignored: &Ignored) {
    let values = classes.ignored.intersection(&ignored.by_losses);
    let values = Vec::from_iter(values.filter(|value| !classes.has_number(**value)).copied());
    classes.names.retain(|name| values.iter().all(|value| name.parse() != Ok(*value as f64)));
}

fn check_listed(classes: &Vocabulary) -> Result<()> {
    let clashes = |value: &&i64| classes.place_of(**value).is_none() && classes.has_number(**value);
    let Some(value) = classes.ignored.iter().find(clashes) else { return Ok(()) };
    let message =
        format!("`ignore_index` names the label {value}; list it, or another class is ignored");
    Err(DataError::at_key("classes", message))
}

/// The class number of each ignored label that has an output.
pub(crate) fn ignored_classes(classes: &Vocabulary) -> BTreeMap<i64, i64> {
    classes.ignored.iter().filter_map(|value| Some((*value, classes.place_of(*value)?))).collect()
}

/// Where an `ignore_index` doesn't do what it seems to say.
pub(crate) fn doubts(ignored: &Ignored, classes: &Vocabulary) -> Vec<String> {
    let doubt = |&value: &i64| match classes.place_of(value) {
        Some(place) if place == value => None,
        Some(_) if classes.ignored.contains(&value) => classes.has_number(value).then(|| {
            format!(
                "`ignore_index = {value}` ignores the label {value}, and not output {value}, which \
                 is the class {}",
                quoted(&classes.names[value as usize])
            )
        }),
        Some(place) => Some(format!(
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
