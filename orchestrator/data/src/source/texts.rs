//! Many short strings in two buffers: their bytes, and where each ends.

use std::collections::HashMap;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::buffer::{Buffer, Buffers, Spool};
use crate::error::Result;

/// Texts while they are collected.
#[derive(Clone, Default)]
pub(crate) struct TextList {
    text: String,
    ends: Vec<u64>,
}

impl TextList {
    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.ends.push(self.text.len() as u64);
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..])
    }

    /// Adds them to those under `name`, which have `before` bytes so far.
    pub fn write(mut self, spool: &mut Spool, name: &str, before: &mut u64) -> Result<()> {
        self.ends.iter_mut().for_each(|end| *end += *before);
        *before += self.text.len() as u64;
        spool.write(name, self.text.as_bytes())?;
        spool.write(&format!("{name}.ends"), &self.ends)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Texts {
    text: Bytes,
    ends: Buffer<u64>,
}

impl Texts {
    pub fn written(buffers: &Buffers, name: &str) -> Self {
        Self { text: buffers.get(name), ends: buffers.get(&format!("{name}.ends")) }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        str::from_utf8(&self.text[start as usize..self.ends[index] as usize])
            .expect("the cache was rewritten during the run")
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The first entry that repeats an earlier one, after that one.
    pub fn repeated(&self) -> Option<(usize, usize)> {
        // Sorting hashes is several times faster than a map of the texts, and nearly always enough.
        let mut hashes = Vec::from_iter(self.iter().map(|text| xxh3_64(text.as_bytes())));
        hashes.sort_unstable();
        hashes.windows(2).find(|pair| pair[0] == pair[1])?;
        let mut seen = HashMap::new();
        self.iter().zip(0..).find_map(|(text, index)| Some((seen.insert(text, index)?, index)))
    }
}

impl<S: AsRef<str>> FromIterator<S> for Texts {
    fn from_iter<I: IntoIterator<Item = S>>(texts: I) -> Self {
        let mut all = TextList::default();
        texts.into_iter().for_each(|text| all.push(text.as_ref()));
        Self { text: all.text.into(), ends: all.ends[..].into() }
    }
}
