//! One array of a file.

use crate::source::{Kind, Numbers, Texts};
use crate::table::Cell;

pub(super) enum Array {
    Numbers(Numbers),
    Texts(Texts),
}

impl Array {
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
