//! Values that name something: classes, categories and groups.

use std::collections::BTreeSet;

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::{Kind, Numbers, Rows};
use crate::buffer::Buffer;
use crate::limits;

pub(crate) struct Label {
    /// Empty for a missing value.
    pub text: String,
    /// If it reads as a number: its value, and its name among numbers.
    pub number: Option<(f64, String)>,
}

impl Label {
    pub fn new(text: &str, number: Option<f64>) -> Self {
        let is_truth = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
        // Adding zero turns -0 into 0.
        let number = number.filter(|number| number.is_finite()).map(|number| number + 0.0);
        let number = number.map(|number| (number, name_of_number(text, number)));
        // macOS stores accents apart from their letters.
        Self { text: if is_truth { text.to_lowercase() } else { text.nfc().collect() }, number }
    }

    pub fn is_missing(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is(&self, value: i64) -> bool {
        self.number.as_ref().is_some_and(|number| number.0 == value as f64)
    }

    pub fn name(&self, as_number: bool) -> &str {
        self.number.as_ref().filter(|_| as_number).map_or(&self.text, |number| &number.1)
    }
}

/// `1.0`, `+1` and `1e0` are all `1`, but `01` and `1.10` may be codes, and keep their zeros.
fn name_of_number(text: &str, value: f64) -> String {
    let unsigned = text.trim_start_matches(['+', '-', '−']).replace(',', ".");
    let is_plain = unsigned.parse() == Ok(value.abs());
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((&unsigned, ""));
    let is_digits = !whole.is_empty() && whole.bytes().all(|byte| byte.is_ascii_digit());
    let sign = if value < 0.0 { "-" } else { "" };
    if is_plain && is_digits && fraction.bytes().all(|byte| byte == b'0') {
        format!("{sign}{whole}")
    } else if is_plain && value.fract() != 0.0 {
        format!("{sign}{unsigned}")
    } else {
        value.to_string()
    }
}

/// The same for all names of one number. Long integers stay apart, though they share a float.
pub(crate) fn plain_number(name: &str) -> Option<String> {
    let integer = name.parse::<i128>().map(|integer| integer.to_string());
    integer.or_else(|_| name.parse::<f64>().map(|number| number.to_string())).ok()
}

/// A column of labels. A code is a position in `distinct`.
pub(crate) struct Labels {
    pub column: String,
    pub distinct: Vec<Label>,
    /// Of one sample: empty, except for masks and the like.
    pub shape: Vec<usize>,
    /// The classes, in their order, if the file states them.
    pub declared: Option<Vec<String>>,
    codes: Codes,
}

enum Codes {
    Listed(Buffer<u32>),
    /// Left in images, where a value is its own code. Known is the first row that has each.
    InMasks(Vec<Option<usize>>),
    /// Left in the file, beside the sorted bits of the distinct values.
    InArray(Box<Numbers>, Vec<u64>),
}

impl Labels {
    pub fn listed(column: &str, distinct: Vec<Label>, codes: Buffer<u32>) -> Self {
        let (column, codes) = (column.to_owned(), Codes::Listed(codes));
        Self { column, distinct, shape: Vec::new(), declared: None, codes }
    }

    /// Their size is their images', so no row has [`codes`](Self::codes).
    pub fn of_masks(column: &str, first_rows: Vec<Option<usize>>) -> Self {
        let label = |value: usize| Label::new(&value.to_string(), Some(value as f64));
        let all =
            Self::listed(column, (0..first_rows.len()).map(label).collect(), Buffer::default());
        Self { shape: vec![0, 0], codes: Codes::InMasks(first_rows), ..all }
    }
    /// Nothing if there are too many different values for them to be labels.
    pub fn in_array(numbers: &Numbers, tick: &dyn Fn(usize)) -> Option<Self> {
        let (mut seen, mut previous) = (BTreeSet::new(), None);
        for row in 0..numbers.len {
            tick(row);
            for bits in (0..numbers.width()).map(|index| numbers.bits(row, index)) {
                if previous.replace(bits) != Some(bits)
                    && seen.insert(bits)
                    && seen.len() > limits::CLASSES
                {
                    return None;
                }
            }
        }
        let kind = numbers.kind;
        let label = |&bits: &u64| match (kind.integer(bits), kind.float(bits)) {
            _ if kind == Kind::Bool => Label::new(if bits == 0 { "false" } else { "true" }, None),
            (Some(integer), value) => Label::new(&integer.to_string(), Some(value)),
            (None, value) if !value.is_finite() => Label::new("", None),
            (None, value) => Label::new(&value.to_string(), Some(value)),
        };
        Some(Self {
            column: numbers.names[0].clone(),
            distinct: seen.iter().map(label).collect(),
            shape: if numbers.width() == 1 { Vec::new() } else { numbers.shape.clone() },
            declared: None,
            codes: Codes::InArray(Box::new(numbers.clone()), seen.into_iter().collect()),
        })
    }

    pub fn code(&self, row: usize) -> usize {
        self.code_at(row, 0)
    }

    pub fn codes(&self, row: usize) -> impl Iterator<Item = usize> {
        (0..self.shape.iter().product()).map(move |index| self.code_at(row, index))
    }

    fn code_at(&self, row: usize, index: usize) -> usize {
        match &self.codes {
            Codes::Listed(codes) => codes[row] as usize,
            Codes::InMasks(_) => unreachable!("masks have no codes"),
            Codes::InArray(numbers, distinct) => distinct
                .binary_search(&numbers.bits(row, index))
                .expect("the file of labels was rewritten during the run"),
        }
    }

    /// For each code, the first of `rows` that has it.
    pub fn first_rows(&self, rows: &Rows) -> Vec<Option<usize>> {
        if let Codes::InMasks(firsts) = &self.codes {
            return firsts.clone();
        }
        let (mut firsts, mut unseen) = (vec![None; self.distinct.len()], self.distinct.len());
        for row in rows.iter() {
            for code in self.codes(row) {
                if firsts[code].is_none() {
                    firsts[code] = Some(row);
                    unseen -= 1;
                }
            }
            if unseen == 0 {
                break;
            }
        }
        firsts
    }

    /// A negative number in a mask is no class: it reaches the loss as it is, for `ignore_index`.
    pub fn ignored(&self, label: &Label) -> Option<i64> {
        let value = label.number.as_ref()?.0;
        (!self.shape.is_empty() && value < 0.0).then_some(value as i64)
    }

    /// Whether all are numbers and some have a fractional part, which classes rarely do.
    pub fn look_continuous(&self) -> bool {
        let present = || self.distinct.iter().filter(|label| !label.is_missing());
        present().all(|label| label.number.is_some())
            && present()
                .any(|label| label.number.as_ref().is_some_and(|number| number.0.fract() != 0.0))
    }
}

/// Builds a column of labels from texts.
#[derive(Clone, Default)]
pub(crate) struct Interner {
    known: HashMap<String, u32>,
    codes: Vec<u32>,
}

impl Interner {
    fn intern(&mut self, text: &str) -> u32 {
        self.known.get(text).copied().unwrap_or_else(|| {
            let code = self.known.len() as u32;
            self.known.insert(text.to_owned(), code);
            code
        })
    }

    pub fn push(&mut self, text: &str) {
        let code = self.intern(text);
        self.codes.push(code);
    }

    /// By their codes.
    pub fn texts(&self) -> Vec<&str> {
        let mut texts = vec![""; self.known.len()];
        self.known.iter().for_each(|(text, &code)| texts[code as usize] = text);
        texts
    }

    /// The codes that the labels of `other` have here.
    pub fn recode(&mut self, other: &Self) -> Vec<u32> {
        let recoded: Vec<_> = other.texts().into_iter().map(|text| self.intern(text)).collect();
        other.codes.iter().map(|&code| recoded[code as usize]).collect()
    }

    /// For texts in which only an empty one is missing, and numbers are written the plain way.
    pub fn plain<S: AsRef<str>>(column: &str, texts: impl Iterator<Item = S>) -> Labels {
        let mut interner = Self::default();
        texts.for_each(|text| interner.push(text.as_ref().trim()));
        let distinct = interner.texts().into_iter().map(|text| Label::new(text, text.parse().ok()));
        Labels::listed(column, distinct.collect(), interner.codes[..].into())
    }
}
