//! One array of a file, or of several that are its parts.

use std::path::Path;

use crate::error::Result;

use crate::source::{Kind, Numbers, Texts};
use crate::table::{Cell, disagreement};

pub(super) enum Array {
    Numbers(Numbers),
    Texts(Texts),
}

impl Array {
    /// The parts, each with its file, one after another. There must be at least one.
    pub fn join(name: &str, parts: Vec<(&Path, Self)>) -> Result<Self> {
        let kind = |array: &Self| match array {
            Self::Numbers(numbers) => {
                format!("has samples of {:?} {:?}", numbers.kind, numbers.shape)
            }
            Self::Texts(_) => "has text".into(),
        };
        let (first, its) = (parts[0].0, kind(&parts[0].1));
        if let Some((path, array)) = parts.iter().find(|(_, array)| kind(array) != its) {
            return Err(disagreement(name, (first, &its), (path, &kind(array))));
        }
        if matches!(parts[0].1, Self::Texts(_)) {
            return Ok(Self::Texts(parts.iter().flat_map(|(_, array)| array.texts()).collect()));
        }
        let mut parts = parts.into_iter().filter_map(|(_, array)| match array {
            Self::Numbers(numbers) => Some(numbers),
            Self::Texts(_) => None,
        });
        let mut all = parts.next().unwrap_or_default();
        parts.for_each(|part| all.append(part));
        Ok(Self::Numbers(all))
    }
    pub fn len(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.len,
            Self::Texts(texts) => texts.len(),
        }
    }

    /// Of one sample.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Numbers(numbers) => &numbers.shape,
            Self::Texts(_) => &[],
        }
    }

    pub fn cell(&self, row: usize, index: usize) -> Cell<'_> {
        match self {
            Self::Texts(texts) => Cell::Text(texts.get(row)),
            Self::Numbers(numbers) => match (numbers.kind, numbers.bits(row, index)) {
                (Kind::Bool, bits) => Cell::truth(bits != 0),
                (kind, bits) => {
                    kind.integer(bits).map_or_else(|| Cell::Float(kind.float(bits)), Cell::Integer)
                }
            },
        }
    }

    /// Each sample's one value, as text.
    pub fn texts(&self) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        (0..self.len()).map(|row| self.cell(row, 0).text())
    }
}
