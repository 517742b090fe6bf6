//! `media.jsonl`, kept free of repeats. Nothing in a checkpoint counts its lines: they come in the
//! order of their steps, and a name comes once in a step and phase.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::sync::Arc;

use orchestrator_protocol::message::{self, Notice};
use orchestrator_store::files::naming;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::Phase;
use orchestrator_vocabulary::media::{MEDIA_FILE, MediaRecord};

use super::{Attempt, Stage};
use crate::Update;

pub struct MediaFile {
    path: PathBuf,
    /// The latest step, and the phases, epochs and names that it has lines for.
    step: u64,
    written: BTreeSet<(Phase, u64, String)>,
    /// The last line may be torn, so no other may follow it.
    has_failed: bool,
}

impl MediaFile {
    pub fn of(run_dir: &RunDir) -> Self {
        let path = run_dir.path().join(MEDIA_FILE);
        Self { path, step: 0, written: BTreeSet::new(), has_failed: false }
    }

    /// Cuts off what a run that goes on from `step` will redo: later steps, and the test.
    pub fn go_back_to(&mut self, step: u64) -> io::Result<()> {
        let path = self.path.clone();
        let mut cut = || {
            let file = File::options().read(true).write(true).open(&path)?;
            let (mut reader, mut line, mut kept) = (BufReader::new(&file), Vec::new(), 0);
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                match serde_json::from_slice::<MediaRecord>(&line) {
                    Ok(record) if record.step > step || record.phase == Phase::Test => break,
                    Ok(record) => drop(self.note(&record)),
                    Err(_) => {}
                }
                kept += line.len() as u64;
                line.clear();
            }
            file.set_len(kept)
        };
        if path.is_file() { cut().map_err(naming(&path)) } else { Ok(()) }
    }

    /// Whether the record is new.
    fn note(&mut self, record: &MediaRecord) -> bool {
        if std::mem::replace(&mut self.step, record.step) != record.step {
            self.written.clear();
        }
        self.written.insert((record.phase, record.epoch, record.name.clone()))
    }

    /// Fails only once.
    fn append(&mut self, record: &MediaRecord) -> io::Result<()> {
        if self.has_failed {
            return Ok(());
        }
        let file = File::options().append(true).create(true).open(&self.path);
        let outcome = file.and_then(|file| message::send(file, record));
        self.has_failed = outcome.is_err();
        outcome.map_err(naming(&self.path))
    }
}

impl Attempt<'_, '_> {
    pub(super) fn keep_media(&mut self, notice: &Arc<Notice>) {
        let Some(record) = notice.media.as_ref().filter(|record| self.media.note(record)) else {
            return;
        };
        if let Err(error) = self.media.append(record) {
            let text = format!("can't write {error}; the run goes on without it");
            self.supervisor.tell(Update::Warning(text));
        }
        if self.stage != Stage::Leaving {
            self.pass_on(notice);
        }
    }
}
