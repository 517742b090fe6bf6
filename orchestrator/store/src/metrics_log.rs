//! `metrics.jsonl`, kept free of gaps and repeats through any crash.
//!
//! Records are numbered, every rank sends each, and the supervisor writes the first copy. A
//! checkpoint knows how many there were, and holds those not yet known to be written.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use orchestrator_vocabulary::Phase;
use serde::{Deserialize, Serialize};

use crate::number::Metrics;
use crate::packed::Pack;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record<M = Metrics> {
    pub phase: Phase,
    pub epoch: u64,
    pub step: u64,
    pub scope: Scope,
    /// Seconds since 1970.
    pub time: f64,
    pub metrics: M,
}

impl Pack for Record {
    type Packed = Record<<Metrics as Pack>::Packed>;

    fn pack(&self) -> Self::Packed {
        self.with(self.metrics.pack())
    }

    fn unpack(packed: &Self::Packed) -> Option<Self> {
        Some(packed.with(Pack::unpack(&packed.metrics)?))
    }
}

impl<M> Record<M> {
    fn with<N>(&self, metrics: N) -> Record<N> {
        let Self { phase, epoch, step, scope, time, .. } = *self;
        Record { phase, epoch, step, scope, time, metrics }
    }
}

impl Record {
    /// Made now.
    #[doc(hidden)]
    pub fn new(phase: Phase, epoch: u64, step: u64, scope: Scope, metrics: Metrics) -> Self {
        let time =
            SystemTime::UNIX_EPOCH.elapsed().map_or(0.0, |since| since.as_millis() as f64 / 1e3);
        Self { phase, epoch, step, scope, time, metrics }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    Step,
    Epoch,
}

/// How far the log had come at a commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    pub count: u64,
    /// The last of those records.
    #[serde(with = "crate::packed")]
    pub unwritten: VecDeque<Arc<Record>>,
}

impl LogPosition {
    /// Gives the record's number, from 0. `written` is how many the file is known to hold.
    pub fn add(&mut self, record: Arc<Record>, written: u64) -> u64 {
        let keep = self.count.saturating_sub(written) as usize;
        self.unwritten.drain(..self.unwritten.len().saturating_sub(keep));
        self.unwritten.push_back(record);
        self.count += 1;
        self.count - 1
    }
}

pub struct MetricsLog {
    file: File,
    count: u64,
}

impl MetricsLog {
    /// Opens the file as it stood at `position`: later lines are cut off, and missing ones added.
    /// Also gives the number of lines that are gone for good; blank lines hold their places.
    pub fn open(path: &Path, position: &LogPosition) -> io::Result<(Self, u64)> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let (mut lines, mut bytes, mut line) = (0, 0, Vec::new());
        let mut reader = BufReader::new(&file);
        while lines < position.count
            && reader.read_until(b'\n', &mut line)? > 0
            && line.ends_with(b"\n")
        {
            lines += 1;
            bytes += line.len() as u64;
            line.clear();
        }
        file.set_len(bytes)?;
        let first_held = position.count - position.unwritten.len() as u64;
        let lost = first_held.saturating_sub(lines);
        (&file).write_all(&b"\n".repeat(lost as usize))?;
        let mut opened = Self { file, count: lines + lost };
        for (number, record) in (first_held..).zip(&position.unwritten) {
            opened.write(number, record)?;
        }
        Ok((opened, lost))
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether the record was new.
    pub fn write(&mut self, number: u64, record: &Record) -> io::Result<bool> {
        if number != self.count {
            return Ok(false);
        }
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.file.write_all(&line)?;
        self.count += 1;
        Ok(true)
    }

    /// Its lines, even if the file has been deleted.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        crate::rows::copy_range(
            &self.file,
            0..self.file.metadata()?.len(),
            &mut File::create(path)?,
        )
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(step: u64) -> Arc<Record> {
        Arc::new(Record {
            phase: Phase::Train,
            epoch: 1,
            step,
            scope: Scope::Step,
            time: 0.0,
            metrics: Metrics::new(),
        })
    }

    /// The steps in a file that held `lines` whole lines and a torn one, once it is opened at a
    /// checkpoint of 5 records, 3 of them known to be written.
    fn reopened(lines: u64) -> Vec<u64> {
        let mut position = LogPosition::default();
        for step in 0..5 {
            assert_eq!(position.add(record(step), 3), step);
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let text: String =
            (0..lines).map(|step| serde_json::to_string(&record(step)).unwrap() + "\n").collect();
        std::fs::write(&file, text + "{\"pha").unwrap();
        MetricsLog::open(file.path(), &position).unwrap();
        let text = std::fs::read_to_string(&file).unwrap();
        text.lines().map(|line| serde_json::from_str::<Record>(line).unwrap().step).collect()
    }

    #[test]
    fn reopening_leaves_no_gap_and_no_repeat() {
        for lines in 3..8 {
            assert_eq!(reopened(lines), [0, 1, 2, 3, 4], "{lines} lines");
        }
    }
}
