//! `hard_examples.jsonl`: one group of lines for each epoch and phase, in that order.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use orchestrator_plugin_base::{Context, Image, Phase, Result, SampleId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize)]
pub struct Entry {
    pub epoch: u64,
    pub phase: Phase,
    pub id: SampleId,
    pub loss: f32,
    pub prediction: Value,
    pub target: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    epoch: u64,
    phase: Phase,
}

pub struct List {
    path: PathBuf,
    /// The file's last group, once this process has written it.
    last: Option<Group>,
}

impl List {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last: None }
    }

    /// A resumed run may come to a group again, and so may a second validation in one epoch. The
    /// new lines then take its place, and later epochs, which the resumed run has yet to do,
    /// are dropped.
    pub fn replace(&mut self, epoch: u64, phase: Phase, entries: &[Entry]) -> Result<()> {
        let mut lines = String::new();
        for entry in entries {
            lines += &(serde_json::to_string(entry)? + "\n");
        }
        let group = Group { epoch, phase };
        let written = match self.last.take() {
            Some(last) if last < group => self.append(&lines).map(|()| group),
            _ => self.rewrite(group, &lines),
        };
        self.last = Some(written.with_context(|| format!("can't write {}", self.path.display()))?);
        Ok(())
    }

    /// Synced, so that no checkpoint is ahead of the file.
    fn append(&self, lines: &str) -> io::Result<()> {
        let mut file = File::options().create(true).append(true).open(&self.path)?;
        file.write_all(lines.as_bytes()).and_then(|()| file.sync_data())
    }

    /// Gives the last group.
    fn rewrite(&self, group: Group, lines: &str) -> io::Result<Group> {
        let old = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let old = String::from_utf8_lossy(&old);
        // A line that a crash cut short belongs to a group that is redone.
        let whole = old.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let mut kept: Vec<(Group, &str)> =
            whole.filter_map(|line| Some((serde_json::from_str(line).ok()?, line))).collect();
        kept.retain(|(its, _)| *its != group && its.epoch <= group.epoch);
        kept.push((group, lines));
        kept.sort_by_key(|(its, _)| *its);

        let beside = self.path.with_extension("jsonl.new");
        let mut file = File::create(&beside)?;
        kept.iter().try_for_each(|(_, lines)| file.write_all(lines.as_bytes()))?;
        file.sync_data()?;
        fs::rename(beside, &self.path)?;
        Ok(kept.last().map_or(group, |(last, _)| *last))
    }
}
