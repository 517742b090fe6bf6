//! A run's place in a sweep, which it learns from where its folder lies.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

const STATE: &str = "sweep.json";

pub struct Trial {
    pub sweep_dir: PathBuf,
    pub number: u64,
    /// Such as `trials/0001`, with one more part for each run of a repeated trial.
    pub name: String,
}

impl Trial {
    pub fn of(run_dir: &Path) -> Option<Self> {
        let sweep_dir = run_dir.ancestors().skip(2).find(|folder| folder.join(STATE).is_file())?;
        let within = run_dir.strip_prefix(sweep_dir).ok()?;
        let number = within.strip_prefix("trials").ok()?.iter().next()?.to_str()?.parse().ok()?;
        Some(Self { sweep_dir: sweep_dir.to_owned(), number, name: within.display().to_string() })
    }

    /// The sweep saves its decision to stop a trial before it sends the signal.
    pub fn is(&self, status: &str) -> bool {
        self.all().iter().any(|trial| trial["number"] == self.number && trial["status"] == status)
    }

    pub fn follows_a_completed_one(&self) -> bool {
        self.all().iter().any(|trial| trial["status"] == "completed")
    }

    pub fn is_repeated(&self) -> bool {
        self.name.matches('/').count() > 1
    }

    fn all(&self) -> Vec<Value> {
        let state = fs::read(self.sweep_dir.join(STATE)).unwrap_or_default();
        let mut state: Value = serde_json::from_slice(&state).unwrap_or_default();
        state
            .get_mut("trials")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default()
    }
}
