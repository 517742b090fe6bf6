//! Follows the objective in a running trial's `metrics.jsonl`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use orchestrator_config::experiment::Experiment;
use orchestrator_store::metrics_log::{Record, Scope};
use orchestrator_store::number::Metrics;
use orchestrator_vocabulary::{Goal, Phase};

/// Where a trial stands after one more value of the objective.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub validations: u64,
    pub best: Option<f64>,
    /// Those of the validation that gave `best`.
    pub metrics: Metrics,
    /// The training is over, so there is nothing left to save by pruning.
    pub is_last: bool,
}

pub struct Curve {
    tail: Tail,
    pub phase: Phase,
    name: String,
    goal: Goal,
    last_epoch: Option<u64>,
    last_step: Option<u64>,
    /// The step of the newest value; a restarted trial may write those up to it again.
    step: Option<u64>,
    standing: Standing,
}

impl Curve {
    pub fn new(path: PathBuf, experiment: &Experiment, goal: Goal) -> Self {
        let (phase, name) = experiment.objective();
        Self {
            tail: Tail { path, start: 0, last_line: Vec::new() },
            phase,
            name: name.to_owned(),
            goal,
            last_epoch: experiment.training.epochs,
            last_step: experiment.training.max_steps,
            step: None,
            standing: Standing::default(),
        }
    }

    /// One for each value since the last call.
    pub fn advance(&mut self) -> Vec<Standing> {
        let lines = self.tail.lines().unwrap_or_default();
        let records =
            serde_json::Deserializer::from_slice(&lines).into_iter().map_while(Result::ok);
        records.filter_map(|record| self.take(record)).collect()
    }

    fn take(&mut self, record: Record) -> Option<Standing> {
        if record.scope != Scope::Epoch || Some(record.step) <= self.step {
            return None;
        }
        let standing = &mut self.standing;
        standing.is_last |= Some(record.step) == self.last_step
            || (record.phase == Phase::Train && Some(record.epoch) == self.last_epoch);
        if record.phase != self.phase {
            return None;
        }
        self.step = Some(record.step);
        standing.validations += 1;
        let value = record.metrics.get(&self.name).and_then(|reading| reading.number());
        if value.is_some_and(|value| self.goal.improves(value, standing.best, 0.0)) {
            (standing.best, standing.metrics) = (value, record.metrics);
        }
        Some(standing.clone())
    }
}

/// A file that grows, and that a resumed run may cut back to its checkpoint.
struct Tail {
    path: PathBuf,
    /// Where `last_line` starts.
    start: u64,
    last_line: Vec<u8>,
}

impl Tail {
    /// The whole lines that are new; all of them, if the last one seen is no longer in its place.
    fn lines(&mut self) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(&self.path)?, Vec::new());
        file.seek(SeekFrom::Start(self.start))?;
        file.read_to_end(&mut bytes)?;
        if !bytes.starts_with(&self.last_line) {
            (self.start, self.last_line) = (0, Vec::new());
            return self.lines();
        }
        let end_of_lines =
            |bytes: &[u8]| bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        bytes.truncate(end_of_lines(&bytes));
        let (seen, last) =
            (self.last_line.len(), end_of_lines(&bytes[..bytes.len().saturating_sub(1)]));
        (self.start, self.last_line) = (self.start + last as u64, bytes[last..].to_vec());
        Ok(bytes.split_off(seen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_validation_counts_once_through_torn_and_rewritten_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let experiment = "name = 'x'\nmodel.type = 'mlp'\ndata.train.path = 'a'\ndata.valid.path \
                          = 'b'\ntraining.max_steps = 4";
        let experiment = Experiment::from_toml(experiment).unwrap();
        let mut curve = Curve::new(file.path().into(), &experiment, Goal::Min);
        let mut after = |text: String| {
            std::fs::write(&file, text).unwrap();
            let standings = curve.advance().into_iter();
            standings.map(|each| (each.validations, each.best, each.is_last)).collect::<Vec<_>>()
        };
        let line = |step: u64, time: f64, loss: &str| {
            let place = format!(r#""phase":"valid","epoch":1,"step":{step},"scope":"epoch""#);
            format!("{{{place},\"time\":{time},\"metrics\":{{\"loss\":{loss}}}}}\n")
        };
        let first = line(1, 1.0, "null");
        assert_eq!(after(first[..20].into()), []);
        assert_eq!(
            after(first.clone() + &line(2, 2.0, "0.5")),
            [(1, None, false), (2, Some(0.5), false)]
        );
        let again = first + &line(2, 12.25, "0.5") + &line(3, 13.0, "0.7");
        assert_eq!(after(again.clone()), [(3, Some(0.5), false)]);
        assert_eq!(after(again.clone()), []);
        assert_eq!(after(again + &line(4, 14.0, "0.25")), [(4, Some(0.25), true)]);
    }
}
