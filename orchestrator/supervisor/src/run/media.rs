//! `media.jsonl`, kept free of repeats. Nothing in a checkpoint counts its lines: they come in the
//! order of their steps, and a name comes once in a step and phase.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use orchestrator_protocol::message;
use orchestrator_store::files::naming;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::Phase;
use orchestrator_vocabulary::media::{MEDIA_FILE, MediaRecord};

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
    pub fn note(&mut self, record: &MediaRecord) -> bool {
        if std::mem::replace(&mut self.step, record.step) != record.step {
            self.written.clear();
        }
        self.written.insert((record.phase, record.epoch, record.name.clone()))
    }

    /// Fails only once.
    pub fn append(&mut self, record: &MediaRecord) -> io::Result<()> {
        if self.has_failed {
            return Ok(());
        }
        let file = File::options().append(true).create(true).open(&self.path);
        let outcome = file.and_then(|file| message::send(file, record));
        self.has_failed = outcome.is_err();
        outcome.map_err(naming(&self.path))
    }
}
