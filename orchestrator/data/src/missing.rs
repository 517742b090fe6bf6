//! Finding the samples that lack a value, and doing what `missing` says.

use std::mem;

use orchestrator_config::options::data::Missing;
use orchestrator_vocabulary::Task;

use crate::Fitted;
use crate::error::{DataError, Result, quoted, quoted_list};
use crate::reading::Reading;
use crate::source::{Inputs, Label, Labels, Numbers, Rows, Source, Targets};
use crate::vocabulary::NO_NUMBER;

/// A larger array is checked as its samples are fetched, so that a run starts at once.
pub(crate) const MOST_VALUES_SCANNED: usize = 1 << 28;

/// The rows that may be used.
pub(crate) fn usable_rows(source: &Source, reading: &Reading) -> Result<Rows> {
    let policy = reading.options.missing;
    let worth_scanning = |numbers: &&Numbers| {
        numbers.may_lack()
            && (policy == Missing::Drop
                || numbers.is_table
                || numbers.len * numbers.width() <= MOST_VALUES_SCANNED)
    };
    if let Targets::Labels(targets) = &source.targets
        && !targets.distinct.is_empty()
        && targets.distinct.iter().all(Label::is_missing)
    {
        let message = format!(
            "{} has no label in any row, so it can't be scored; `predict --data` takes such a file",
            quoted(&targets.column)
        );
        return Err(DataError::in_file(&source.origin.path, message));
    }
    let mut numbers = Vec::new();
    let mut labels: Vec<(&Labels, bool)> = source.categorical.iter().map(|l| (l, true)).collect();
    labels.extend(source.groups.iter().map(|groups| (groups, false)));
    if let Inputs::Numbers(inputs) = &source.inputs {
        numbers.push((inputs, true));
    }
    match &source.targets {
        Targets::Labels(targets) => labels.push((targets, false)),
        Targets::Numbers(targets) => numbers.push((targets, false)),
        Targets::None => {}
    }
    numbers.retain(|(numbers, _)| worth_scanning(numbers) && !numbers.is_surely_finite());
    labels.retain(|(labels, _)| labels.distinct.iter().any(|label| label.is_missing()));

    if numbers.is_empty() && labels.is_empty() {
        return Ok(Rows::First(source.len));
    }

    let (mut dropped, mut filled, mut values) = (Vec::new(), 0_u64, Vec::new());
    for row in 0..source.len {
        reading.tick(row);
        let mut found = |column: &dyn Fn() -> String, is_feature| {
            match policy {
                Missing::Drop if dropped.last() == Some(&row) => {}
                Missing::Drop => dropped.push(row),
                Missing::Mean | Missing::Median if is_feature => filled += 1,
                _ => {
                    return Err(source
                        .origin
                        .fault(row, &column(), advice(is_feature))
                        .with_key("missing"));
                }
            }
            Ok(())
        };
        for &(numbers, is_feature) in &numbers {
            numbers.read(row, &mut values);
            for (index, value) in values.iter().enumerate().filter(|(_, value)| !value.is_finite())
            {
                if value.is_infinite() {
                    return Err(not_finite(source, numbers, row, index, *value));
                }
                found(&|| numbers.column(index), is_feature)?;
            }
        }
        for &(labels, is_feature) in &labels {
            if labels.codes(row).any(|code| labels.distinct[code].is_missing()) {
                found(&|| labels.column.clone(), is_feature)?;
            }
        }
    }

    if filled > 0 {
        let value = if policy == Missing::Median { "median" } else { "mean" };
        reading.note(format!("filled {filled} missing value(s) with the training {value}"));
    }
    let Some(&first) = dropped.first() else { return Ok(Rows::First(source.len)) };
    if dropped.len() == source.len {
        let message = "every row has a missing value, so dropping them leaves nothing";
        return Err(DataError::in_file(&source.origin.path, message).with_key("missing"));
    }
    let (count, len, first) = (dropped.len(), source.len, source.origin.row(first));
    reading
        .warn(format!("dropped {count} of {len} rows for missing values, the first being {first}"));
    let kept = (0..source.len).filter(|row| dropped.binary_search(row).is_err());
    Ok(Rows::Listed(kept.map(|row| row as u32).collect()))
}

/// Turns the categories that training lacks into missing values.
pub(crate) fn forget_unknown_categories(source: &mut Source, fitted: &Fitted, reading: &Reading) {
    for (labels, category) in source.categorical.iter_mut().zip(&fitted.categories) {
        let numbers = category.values.lookup(labels);
        let numbered = labels.distinct.iter_mut().zip(numbers);
        let unknown =
            numbered.filter(|(label, number)| *number == NO_NUMBER && !label.is_missing());
        let names: Vec<_> =
            unknown.map(|(label, _)| mem::replace(label, Label::new("", None)).text).collect();
        if !names.is_empty() {
            let (column, names) = (quoted(&labels.column), quoted_list(&names));
            reading.warn(format!("in {column}, what training lacks counts as missing: {names}"));
        }
    }
}

/// The targets, if each of `rows` has one that the model knows. Files to predict often hold a
/// placeholder instead.
pub(crate) fn all_or_none(
    targets: Targets,
    source: &Source,
    rows: &Rows,
    (fitted, reading): (&Fitted, &Reading),
) -> Result<Targets> {
    let classes = match &targets {
        Targets::Labels(labels) => fitted.classes.lookup(labels),
        _ => Vec::new(),
    };
    let has_class = classes.iter().any(|number| fitted.classes.has_number(*number));
    let is_multilabel = fitted.task == Some(Task::Multilabel);
    let (mut first, mut count, mut values) = (None, 0, Vec::new());
    for row in rows.iter() {
        reading.tick(row);
        let is_missing = match &targets {
            Targets::Labels(labels) => {
                !has_class || labels.codes(row).any(|code| classes[code] == NO_NUMBER)
            }
            Targets::Numbers(numbers) => {
                numbers.read(row, &mut values);
                if let Some(index) = values.iter().position(|value| value.is_infinite()) {
                    return Err(not_finite(source, numbers, row, index, values[index]));
                }
                let is_no_label = |value: &f32| is_multilabel && !(0.0..=1.0).contains(value);
                values.iter().any(|value| value.is_nan() || is_no_label(value))
            }
            Targets::None => break,
        };
        if is_missing {
            (first, count) = (first.or(Some(row)), count + 1);
        }
    }
    let Some(first) = first else { return Ok(targets) };
    reading.warn(format!(
        "{count} of {} rows have no target, the first being {}, so all are predicted without \
         `target` and `loss`; a label that training lacks counts as none",
        rows.len(),
        source.origin.row(first)
    ));
    Ok(Targets::None)
}

pub(crate) fn not_finite(
    source: &Source,
    numbers: &Numbers,
    row: usize,
    index: usize,
    value: f32,
) -> DataError {
    let message = if value.is_nan() {
        "the value is missing (NaN); `missing` says what to do with such samples"
    } else {
        "the value is infinite, or too large for a 32-bit float"
    };
    source.origin.fault(row, &numbers.column(index), message)
}

fn advice(is_feature: bool) -> String {
    let choices = if is_feature { r#""mean", "median" or "drop""# } else { r#""drop""# };
    format!(
        "the value is missing (empty, or a mark such as NA); fill it in, or set missing = \
         {choices}"
    )
}
