//! Means and standard deviations of the training samples.

use serde::{Deserialize, Serialize};

/// One entry for each equal part of a sample: a column, or a channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub mean: Vec<f64>,
    /// Of the population, as in scikit-learn; 1 for a part that never varies.
    pub std: Vec<f64>,
}

impl Statistics {
    pub fn scaled(&self, part: usize, value: f32) -> f32 {
        scaled(value, self.mean[part], self.std[part])
    }

    pub fn standardize(&self, sample: &mut [f32]) {
        let parts = self.mean.iter().zip(&self.std);
        if sample.len() == self.mean.len() {
            sample.iter_mut().zip(parts).for_each(|(x, (&mean, &std))| *x = scaled(*x, mean, std));
        } else {
            for (part, (&mean, &std)) in
                sample.chunks_mut(sample.len() / self.mean.len()).zip(parts)
            {
                part.iter_mut().for_each(|x| *x = scaled(*x, mean, std));
            }
        }
    }
}

fn scaled(value: f32, mean: f64, std: f64) -> f32 {
    ((f64::from(value) - mean) / std) as f32
}

/// 0 of no values.
pub(crate) fn median(mut values: Vec<f32>) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    let mut nth = |place| f64::from(*values.select_nth_unstable_by(place, f32::total_cmp).1);
    f64::midpoint(nth(last / 2), nth(last.div_ceil(2)))
}

/// Sums of the differences from a part's first value, so that a large offset costs no precision.
#[derive(Clone, Copy, Default)]
struct Sums {
    first: f64,
    count: u64,
    sum: f64,
    squares: f64,
}

impl Sums {
    fn add(&mut self, value: f32) {
        if value.is_finite() {
            if self.count == 0 {
                self.first = value.into();
            }
            let difference = f64::from(value) - self.first;
            self.count += 1;
            self.sum += difference;
            self.squares += difference * difference;
        }
    }
}

/// Adds the `N` values at each of `starts` to as many sums.
fn add_columns<const N: usize>(sums: &mut [Sums; N], values: &[f32], starts: &[usize]) {
    let rows = || starts.iter().map(|&start| &values[start..start + N]);
    let first = sums.map(|sums| sums.first);
    let (mut sum, mut squares) = (sums.map(|sums| sums.sum), sums.map(|sums| sums.squares));
    for row in rows() {
        for column in 0..N {
            let difference = f64::from(row[column]) - first[column];
            sum[column] += difference;
            squares[column] += difference * difference;
        }
    }
    for (column, sums) in sums.iter_mut().enumerate() {
        // A missing value shows in the sum, which spares looking at each.
        if sums.count > 0 && sum[column].is_finite() {
            (sums.sum, sums.squares) = (sum[column], squares[column]);
            sums.count += starts.len() as u64;
        } else {
            rows().for_each(|row| sums.add(row[column]));
        }
    }
}

pub(crate) struct Moments {
    parts: Vec<Sums>,
    per_part: usize,
    samples: u64,
}

impl Moments {
    pub fn new(parts: usize, width: usize) -> Self {
        Self {
            parts: vec![Sums::default(); parts],
            per_part: (width / parts.max(1)).max(1),
            samples: 0,
        }
    }

    pub fn add(&mut self, sample: &[f32]) {
        self.samples += 1;
        if self.per_part == 1 {
            return self.parts.iter_mut().zip(sample).for_each(|(sums, value)| sums.add(*value));
        }
        for (sums, part) in self.parts.iter_mut().zip(sample.chunks(self.per_part)) {
            part.iter().for_each(|value| sums.add(*value));
        }
    }

    /// The same for `rows` of a table, few enough to stay in the cache. Taking two columns at a
    /// time keeps their sums in registers.
    pub fn add_table(&mut self, table: &[f32], rows: impl Iterator<Item = usize>) {
        let width = self.parts.len();
        let starts = Vec::from_iter(rows.map(|row| row * width));
        self.samples += starts.len() as u64;
        let (pairs, last) = self.parts.as_chunks_mut::<2>();
        for (pair, column) in pairs.iter_mut().zip((0..).step_by(2)) {
            add_columns(pair, &table[column..], &starts);
        }
        if let [sums] = last {
            add_columns(std::array::from_mut(sums), &table[width - 1..], &starts);
        }
    }

    /// Counts each part's missing values as these.
    pub fn fill_with(&mut self, values: &[f64]) {
        let all = self.samples * self.per_part as u64;
        for (sums, value) in self.parts.iter_mut().zip(values).filter(|(sums, _)| sums.count > 0) {
            let (missing, difference) = ((all - sums.count) as f64, value - sums.first);
            sums.sum += missing * difference;
            sums.squares += missing * difference * difference;
            sums.count = all;
        }
    }

    /// Values that are still missing count as the mean. Fails with a part that has no value.
    pub fn finish(self) -> Result<Statistics, usize> {
        if let Some(empty) = self.parts.iter().position(|sums| sums.count == 0) {
            return Err(empty);
        }
        let values = self.samples as f64 * self.per_part as f64;
        let describe = |sums: &Sums| {
            let offset = sums.sum / sums.count as f64;
            let variance = (sums.squares - offset * sums.sum) / values;
            (sums.first + offset, if variance > 0.0 { variance.sqrt() } else { 1.0 })
        };
        let (mean, std) = self.parts.iter().map(describe).unzip();
        Ok(Statistics { mean, std })
    }
}
