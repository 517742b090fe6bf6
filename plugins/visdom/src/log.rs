//! The file that Visdom's `replay_log` takes: a request a line.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use orchestrator_plugin_base::Result;

use crate::dashboard::Request;
use crate::follower::Mirror;

/// Windows that were replaced may take this much room before the file is written anew.
const SLACK_BYTES: usize = 16 << 20;

pub struct Log {
    path: PathBuf,
    /// Its size when it was last written whole, and what has been appended since.
    whole: usize,
    appended: usize,
}

impl Log {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), whole: 0, appended: 0 }
    }
}

/// Leaves out a line that a crash has torn.
pub fn read(path: &Path) -> impl Iterator<Item = Request> {
    let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok())
}

impl Mirror for Log {
    fn is_intact(&mut self, _env: &str, _status: &str) -> Result<bool> {
        Ok(self.appended <= self.whole + SLACK_BYTES)
    }

    fn take(&mut self, requests: &[Request], is_whole: bool) -> Result<()> {
        let mut lines = Vec::new();
        for request in requests {
            serde_json::to_writer(&mut lines, request)?;
            lines.push(b'\n');
        }
        if is_whole {
            let beside = self.path.with_extension("log.new");
            fs::write(&beside, &lines)?;
            fs::rename(&beside, &self.path)?;
            (self.whole, self.appended) = (lines.len(), 0);
        } else {
            File::options().append(true).open(&self.path)?.write_all(&lines)?;
            self.appended += lines.len();
        }
        Ok(())
    }

    fn advice(&self) -> String {
        format!("can't write {}; the run goes on", self.path.display())
    }
}
