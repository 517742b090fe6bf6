//! Which of a source's rows a split has.

/// In the file's order.
#[derive(Clone)]
pub(crate) enum Rows {
    First(usize),
    Listed(Vec<u32>),
}

impl Rows {
    pub fn len(&self) -> usize {
        match self {
            Self::First(len) => *len,
            Self::Listed(rows) => rows.len(),
        }
    }

    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::First(len) => {
                assert!(index < *len, "there is no sample {index} among {len}");
                index
            }
            Self::Listed(rows) => rows[index] as usize,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// All rows, or `most` evenly spaced ones.
    pub fn evenly_spaced(&self, most: usize) -> impl Iterator<Item = usize> {
        let (len, count) = (self.len(), self.len().min(most));
        (0..count).map(move |step| self.get(if count == len { step } else { step * len / count }))
    }

    /// All rows, or `most` of them in so many evenly spaced runs.
    pub fn in_runs(&self, most: usize, runs: usize) -> impl Iterator<Item = usize> {
        let (len, count) = (self.len(), self.len().min(most));
        (0..count).map(move |step| self.get(step + (len - count) * (step * runs / count) / runs))
    }

    /// How many of them come before `row`.
    pub fn before(&self, row: usize) -> usize {
        match self {
            Self::First(len) => row.min(*len),
            Self::Listed(rows) => rows.partition_point(|each| (*each as usize) < row),
        }
    }

    pub fn limited(self, limit: Option<u64>) -> Self {
        let len = limit.map_or(self.len(), |limit| self.len().min(limit as usize));
        match self {
            Self::First(_) => Self::First(len),
            Self::Listed(mut rows) => {
                rows.truncate(len);
                rows.shrink_to_fit();
                Self::Listed(rows)
            }
        }
    }
}
