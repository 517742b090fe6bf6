//! Large matrices in state that is written often, for `#[serde(with = "packed")]`.
//!
//! A confusion matrix of a thousand classes has a million cells, nearly all 0. Past a size, cells
//! are stored as one text of runs, such as `"0*999 3 0*17"`. Plain lists are read too.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::number::{Exact, Reading};

const MOST_PLAIN_CELLS: usize = 1024;
/// So that a damaged count can't exhaust the memory.
const MOST_CELLS: usize = 1 << 26;

pub trait Pack: Sized {
    type Packed: Serialize + DeserializeOwned;

    fn pack(&self) -> Self::Packed;

    /// `None` if the runs are damaged.
    fn unpack(packed: &Self::Packed) -> Option<Self>;
}

pub fn serialize<T: Pack + Serialize, S: Serializer>(value: &T, out: S) -> Result<S::Ok, S::Error> {
    if out.is_human_readable() { value.pack().serialize(out) } else { value.serialize(out) }
}

pub fn deserialize<'de, T: Pack + Deserialize<'de>, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    if !from.is_human_readable() {
        return T::deserialize(from);
    }
    T::unpack(&T::Packed::deserialize(from)?).ok_or_else(|| Error::custom("a matrix is damaged"))
}

fn to_runs(cells: &[f64]) -> String {
    let run = |run: &[f64]| match run.len() {
        1 => run[0].to_string(),
        count => format!("{}*{count}", run[0]),
    };
    Vec::from_iter(cells.chunk_by(|a, b| a.to_bits() == b.to_bits()).map(run)).join(" ")
}

fn from_runs(runs: &str) -> Option<Vec<f64>> {
    let mut cells = Vec::new();
    for run in runs.split(' ') {
        let (value, count) = run.split_once('*').unwrap_or((run, "1"));
        let end = cells.len().checked_add(count.parse().ok()?).filter(|end| *end <= MOST_CELLS)?;
        cells.resize(end, value.parse().ok()?);
    }
    Some(cells)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PackedReading {
    Plain(Reading),
    Runs { columns: usize, runs: String },
}

impl Pack for Reading {
    type Packed = PackedReading;

    fn pack(&self) -> PackedReading {
        match self {
            Self::Matrix(rows) if rows.iter().map(Vec::len).sum::<usize>() > MOST_PLAIN_CELLS => {
                let cells = rows.iter().flatten().map(|cell| cell.unwrap_or(f64::NAN));
                PackedReading::Runs {
                    columns: rows[0].len(),
                    runs: to_runs(&Vec::from_iter(cells)),
                }
            }
            _ => PackedReading::Plain(self.clone()),
        }
    }

    fn unpack(packed: &PackedReading) -> Option<Self> {
        match packed {
            PackedReading::Plain(reading) => Some(reading.clone()),
            PackedReading::Runs { columns: 0, .. } => None,
            PackedReading::Runs { columns, runs } => {
                Some(Self::matrix(from_runs(runs)?.chunks(*columns).map(Vec::from).collect()))
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum PackedSums {
    Plain(Vec<Exact>),
    Runs(String),
}

impl Pack for Vec<Exact> {
    type Packed = PackedSums;

    fn pack(&self) -> PackedSums {
        match self.len() > MOST_PLAIN_CELLS {
            true => PackedSums::Runs(to_runs(&Vec::from_iter(self.iter().map(|sum| sum.0)))),
            false => PackedSums::Plain(self.clone()),
        }
    }

    fn unpack(packed: &PackedSums) -> Option<Self> {
        match packed {
            PackedSums::Plain(sums) => Some(sums.clone()),
            PackedSums::Runs(runs) => Some(from_runs(runs)?.into_iter().map(Exact).collect()),
        }
    }
}

impl<K: Clone + Ord + Serialize + DeserializeOwned, T: Pack> Pack for BTreeMap<K, T> {
    type Packed = BTreeMap<K, T::Packed>;

    fn pack(&self) -> Self::Packed {
        self.iter().map(|(key, value)| (key.clone(), value.pack())).collect()
    }

    fn unpack(packed: &Self::Packed) -> Option<Self> {
        packed.iter().map(|(key, value)| Some((key.clone(), T::unpack(value)?))).collect()
    }
}

impl<T: Pack> Pack for VecDeque<T> {
    type Packed = Vec<T::Packed>;

    fn pack(&self) -> Self::Packed {
        self.iter().map(T::pack).collect()
    }

    fn unpack(packed: &Self::Packed) -> Option<Self> {
        packed.iter().map(T::unpack).collect()
    }
}

impl<T: Pack> Pack for Option<T> {
    type Packed = Option<T::Packed>;

    fn pack(&self) -> Self::Packed {
        self.as_ref().map(T::pack)
    }

    fn unpack(packed: &Self::Packed) -> Option<Self> {
        packed.as_ref().map_or(Some(None), |packed| T::unpack(packed).map(Some))
    }
}

impl<T: Pack> Pack for Arc<T> {
    type Packed = T::Packed;

    fn pack(&self) -> Self::Packed {
        T::pack(self)
    }

    fn unpack(packed: &Self::Packed) -> Option<Self> {
        T::unpack(packed).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_matrix_is_stored_as_runs_and_comes_back_exactly() {
        let mut rows = vec![vec![0.0; 40]; 30];
        (rows[0][2], rows[1][0], rows[29][39]) = (0.1 + 0.2, f64::NAN, 7.0);
        let matrix = Reading::matrix(rows);
        let json = serde_json::to_string(&matrix.pack()).unwrap();
        assert_eq!(json, r#"{"columns":40,"runs":"0*2 0.30000000000000004 0*37 NaN 0*1158 7"}"#);
        let read = |json: &str| Reading::unpack(&serde_json::from_str(json).unwrap());
        assert_eq!(read(&json).as_ref(), Some(&matrix));
        assert_eq!(read(&serde_json::to_string(&matrix).unwrap()), Some(matrix));
        assert_eq!(read(r#"{"columns":2,"runs":"0*99999999999999"}"#), None);
    }
}
