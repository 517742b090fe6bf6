//! The points of `metrics.jsonl` that the server lacks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde_json::{Value, json};

use crate::limits::{Keys, METRICS_PER_BATCH};

#[derive(serde::Deserialize)]
struct Line {
    phase: String,
    scope: String,
    step: u64,
    time: f64,
    metrics: BTreeMap<String, Value>,
}

pub struct Points {
    file: BufReader<File>,
    /// What has been written so far of the next line.
    line: Vec<u8>,
    keys: Keys,
    /// By key. MLflow can't take a point back, so a step that is done again isn't sent again.
    last_steps: BTreeMap<String, u64>,
}

impl Points {
    /// `latest` is the server's list of each metric's last point.
    pub fn open(run_dir: &Path, latest: &[Value]) -> io::Result<Self> {
        let last_step = |point: &Value| {
            // Protobuf's JSON may give a 64-bit number as text, and leave out a zero.
            let step = point["step"].as_u64().or_else(|| point["step"].as_str()?.parse().ok());
            Some((point["key"].as_str()?.to_owned(), step.unwrap_or(0)))
        };
        Ok(Self {
            file: BufReader::new(File::open(run_dir.join("metrics.jsonl"))?),
            line: Vec::new(),
            keys: Keys::default(),
            last_steps: latest.iter().filter_map(last_step).collect(),
        })
    }

    /// About a batch of them, or none at the file's present end.
    pub fn read(&mut self) -> io::Result<Vec<Value>> {
        let mut points = Vec::new();
        while points.len() < METRICS_PER_BATCH {
            self.file.read_until(b'\n', &mut self.line)?;
            if !self.line.ends_with(b"\n") {
                break;
            }
            if let Ok(line) = serde_json::from_slice(&std::mem::take(&mut self.line)) {
                self.add(line, &mut points);
            }
        }
        Ok(points)
    }

    fn add(&mut self, Line { phase, scope, step, time, metrics }: Line, points: &mut Vec<Value>) {
        let series = if phase == "train" && scope == "step" { scope } else { phase };
        let numbers = metrics.into_iter().filter_map(|(name, value)| match value {
            Value::Number(_) => Some((format!("{series}.{name}"), value)),
            Value::Null => Some((format!("{series}.{name}"), "NaN".into())),
            _ => None,
        });
        let timestamp = (time * 1e3).round() as u64;
        for (key, value) in self.keys.assign(numbers) {
            if self.last_steps.get(&key).is_none_or(|last| *last < step) {
                points.push(
                    json!({"key": key, "value": value, "step": step, "timestamp": timestamp}),
                );
                self.last_steps.insert(key, step);
            }
        }
    }
}
