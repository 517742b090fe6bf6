//! Finding the samples that lack a value, and doing what `missing` says.

use orchestrator_core::options::data::Missing;

use crate::error::{DataError, Result};
use crate::formats::Reading;
use crate::source::{Inputs, Labels, Numbers, Rows, Source, Targets};

/// A larger array is checked as its samples are fetched, so that a run starts at once.
const MOST_VALUES_SCANNED: usize = 1 << 28;

/// The rows that may be used.
pub(crate) fn usable_rows(source: &Source, reading: &Reading) -> Result<Rows> {
    let policy = reading.options.missing;
    let worth_scanning = |numbers: &&Numbers| {
        numbers.is_float()
            && (policy == Missing::Drop || numbers.len * numbers.width() <= MOST_VALUES_SCANNED)
    };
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
                Missing::Mean if is_feature => filled += 1,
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
        reading.note(format!("filled {filled} missing value(s) with the training mean"));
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

/// The targets, if each of `rows` has its own.
pub(crate) fn all_or_none(
    targets: Targets,
    source: &Source,
    rows: &Rows,
    reading: &Reading,
) -> Result<Targets> {
    let (mut first, mut count, mut values) = (None, 0, Vec::new());
    for row in rows.iter() {
        reading.tick(row);
        let is_missing = match &targets {
            Targets::Labels(labels) => {
                labels.codes(row).any(|code| labels.distinct[code].is_missing())
            }
            Targets::Numbers(numbers) => {
                numbers.read(row, &mut values);
                if let Some(index) = values.iter().position(|value| value.is_infinite()) {
                    return Err(not_finite(source, numbers, row, index, values[index]));
                }
                values.iter().any(|value| value.is_nan())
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
         `target` and `loss`",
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
    let choices = if is_feature { r#""mean" or "drop""# } else { r#""drop""# };
    format!(
        "the value is missing (empty, or a mark such as NA); fill it in, or set missing = \
         {choices}"
    )
}
