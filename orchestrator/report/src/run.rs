//! What a run folder holds, read as far as it is there.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::hard_example_files;
use orchestrator_store::files::naming;
use orchestrator_store::metrics_log::Scope;
use orchestrator_store::provenance::{Invocation, Provenance};
use orchestrator_store::result::RunResult;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::media::MEDIA_FILE;
use orchestrator_vocabulary::plot::Plots;
use orchestrator_vocabulary::{Failure, Phase};
use serde::Deserialize;
use serde_json::Value;

use crate::series::Series;

pub struct Run {
    pub folder: PathBuf,
    pub configuration: String,
    pub title: String,
    pub plots: Plots,
    /// `None` while it runs, and after it was killed.
    pub result: Option<RunResult>,
    pub best: Option<Best>,
    /// The command that began it, and those that resumed it. The first release kept none.
    pub invocations: Vec<Invocation>,
    pub classes: Vec<String>,
    /// By metric, then by phase and whether the points are whole epochs'.
    pub curves: BTreeMap<String, BTreeMap<(Phase, bool), Series>>,
    /// Each phase's latest metrics, matrices among them.
    pub latest: BTreeMap<Phase, BTreeMap<String, Value>>,
    pub step: u64,
    /// Those of the last epoch, by phase and, where there are several, by file.
    pub hard_examples: BTreeMap<String, Vec<Value>>,
    /// The latest of each name and phase.
    pub media: BTreeMap<(String, String), Value>,
}

/// Where the objective has been best.
pub struct Best {
    /// With its phase.
    pub metric: String,
    pub phase: Phase,
    pub step: u64,
    pub value: f64,
}

#[derive(Deserialize)]
struct Line<'a> {
    phase: Phase,
    step: u64,
    scope: Scope,
    #[serde(borrow)]
    metrics: BTreeMap<Name<'a>, Value>,
}

/// Borrowed where it has no escapes, which spares a long log most of its allocations.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl Run {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let run_dir = RunDir::at(folder)?;
        if !run_dir.holds_run() {
            return Err(naming(folder)(io::Error::other(
                "it holds no run; a sweep is reported by itself",
            )));
        }
        let configuration =
            fs::read_to_string(run_dir.experiment()).map_err(naming(&run_dir.experiment()))?;
        let (title, plots, handlers, objective) = match Experiment::from_toml(&configuration) {
            Ok(it) => (it.name, it.plots, it.handlers, it.objective.metric),
            Err(_) => (folder_name(folder), Default::default(), Default::default(), String::new()),
        };
        let result = fs::read(run_dir.result()).unwrap_or_default();
        let manifest = run_dir.checkpoints().newest_manifest();
        let saved_best = manifest.as_ref().and_then(|manifest| manifest.progress.best.as_ref());
        let saved_best = saved_best.map(|best| (best.step, best.value));
        let mut run = Self {
            folder: run_dir.path().to_owned(),
            title,
            plots: Plots::new(&plots, 1),
            configuration,
            result: serde_json::from_slice(&result).ok(),
            best: None,
            invocations: Provenance::read(&run_dir).unwrap_or_default().invocations,
            classes: manifest.map(|manifest| manifest.origin.data.classes).unwrap_or_default(),
            curves: BTreeMap::new(),
            latest: BTreeMap::new(),
            step: 0,
            hard_examples: BTreeMap::new(),
            media: BTreeMap::new(),
        };
        each_line(&run_dir.metrics(), |line| {
            serde_json::from_slice(line).into_iter().for_each(|line| run.take(line))
        })?;
        run.best = run.find_best(objective, saved_best);
        let lists = hard_example_files(&handlers);
        for list in &lists {
            let source = if lists.len() > 1 { format!(" in {list}") } else { String::new() };
            each_line(&folder.join(list), |line| {
                let Ok(row) = serde_json::from_slice::<Value>(line) else { return };
                let heading = format!("{}{source}", plain(&row["phase"]));
                let rows = run.hard_examples.entry(heading).or_default();
                rows.retain(|earlier| {
                    earlier["epoch"] == row["epoch"] && earlier["step"] == row["step"]
                });
                rows.push(row);
            })?;
        }
        each_line(&folder.join(MEDIA_FILE), |line| {
            let rows = serde_json::from_slice::<Value>(line).into_iter();
            run.media.extend(rows.map(|row| ((plain(&row["name"]), plain(&row["phase"])), row)));
        })?;
        Ok(run)
    }

    fn take(&mut self, line: Line) {
        self.step = self.step.max(line.step);
        for (Name(name), value) in &line.metrics {
            let Some(number) = value.as_f64().filter(|_| line.phase != Phase::Test) else {
                continue;
            };
            let curves = match self.curves.get_mut(name.as_ref()) {
                Some(curves) => curves,
                None => self.curves.entry(name.to_string()).or_default(),
            };
            curves
                .entry((line.phase, line.scope == Scope::Epoch))
                .or_default()
                .push((line.step as f64, number));
        }
        if line.scope == Scope::Epoch {
            let owned = line.metrics.into_iter().map(|(Name(name), value)| (name.into(), value));
            self.latest.insert(line.phase, owned.collect());
        }
    }

    /// The newest checkpoint has the step and the value. Without one, the log has the result's.
    fn find_best(&self, metric: String, saved: Option<(u64, f64)>) -> Option<Best> {
        let (phase, name) = Phase::of_metric(&metric)?;
        let logged = || {
            let value = self.result.as_ref()?.objective.as_ref()?.value?;
            let points = self.curves.get(name)?.get(&(phase, true))?.points();
            Some((points.iter().find(|point| point.1 == value)?.0 as u64, value))
        };
        let (step, value) = saved.or_else(logged)?;
        Some(Best { metric, phase, step, value })
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.result.as_ref()?.failure.as_ref()
    }

    pub fn status(&self) -> String {
        self.result
            .as_ref()
            .map_or("unfinished".into(), |result| plain(&serde_json::json!(result.status)))
    }

    /// The result's metrics by split or, while there is none, the latest.
    pub fn scores(&self) -> Vec<(String, BTreeMap<String, Value>)> {
        let Some(result) = self.result.as_ref().filter(|result| !result.metrics.is_empty()) else {
            return self
                .latest
                .iter()
                .map(|(phase, metrics)| (phase.to_string(), metrics.clone()))
                .collect();
        };
        let values = |metrics: &orchestrator_store::number::Metrics| {
            metrics.iter().map(|(name, each)| (name.clone(), serde_json::json!(each))).collect()
        };
        let scores = result.metrics.iter().map(|(split, metrics)| (split.clone(), values(metrics)));
        scores.sorted_by_key(|(split, _)| split_order(split)).collect()
    }
}

/// `train`, `valid`, `test`, and then any other.
pub fn split_order(split: &str) -> (bool, Option<Phase>) {
    let phase = Phase::from_name(split);
    (phase.is_none(), phase)
}

/// A missing file has no lines. One that is torn or foreign is the caller's to pass over.
fn each_line(path: &Path, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => BufReader::new(file.map_err(naming(path))?),
    };
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line).map_err(naming(path))? > 0 {
        take(&line);
        line.clear();
    }
    Ok(())
}

pub fn folder_name(folder: &Path) -> String {
    let whole = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    whole.file_name().unwrap_or_default().display().to_string()
}

/// A value as people read it: text without quotes, a number to four digits.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "–".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => {
            crate::scale::short(number.as_f64().unwrap_or_default())
        }
        Value::Array(values) => {
            format!("[{}]", values.iter().map(plain).join(", "))
        }
        other => other.to_string(),
    }
}
