//! What may change when a run is resumed, and how it then takes effect.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;

use orchestrator_vocabulary::{Invalid, LOSS};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::Experiment;
use super::write::split_table;
use crate::options::parts::UpdateRule;
use crate::options::scheduler::SchedulerKind;
use crate::options::units::Period;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub key: String,
    before: String,
    after: String,
    effect: String,
}

impl Change {
    /// Whether it is of that dotted key, or of one under it.
    pub fn is_within(&self, key: &str) -> bool {
        self.key.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether steps may come out otherwise for it. What files hold, and the numbers of processes
    /// and threads that a run really had, are compared elsewhere.
    pub fn alters_training(&self) -> bool {
        match Vec::from_iter(self.key.split('.'))[..] {
            ["name" | "base_dir" | "checkpoint" | "metrics" | "variables" | "sweep", ..]
            | ["training", "max_time" | "log_every" | "log_grad_norm" | "test_with"]
            | [_, .., "path" | "labels" | "plugin"] => false,
            ["launch", key] => {
                ["device", "deterministic", "tf32", "cudnn_benchmark"].contains(&key)
            }
            [.., "python" | "collate"] => {
                self.before.rsplit(':').next() != self.after.rsplit(':').next()
            }
            _ => true,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} → {}; {}", self.key, self.before, self.after, self.effect)
    }
}

/// Every difference with its effect, or the first that can't be honoured. The workers check the
/// rest: that the model keeps its shapes, and the data its contents.
pub fn compare(saved: &Experiment, wanted: &Experiment) -> Result<Vec<Change>, Invalid> {
    check_intervals(saved, wanted)?;
    let (before, after) = (flatten(saved), flatten(wanted));
    let mut changes = Vec::new();
    for path in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(path), after.get(path));
        let parts: Vec<_> = path.iter().map(String::as_str).collect();
        // A table that comes or goes is one change, not one per key.
        let is_in = |tree: &Flat| tree.contains_key(&path[..2.min(path.len())]);
        let is_inner = parts.len() > 2 && (!is_in(&before) || !is_in(&after));
        if old == new || is_inner {
            continue;
        }
        let show = |value: Option<&Value>| match value {
            None => "unset".to_owned(),
            Some(Value::Table(_)) => "set".to_owned(),
            Some(value) => value.to_string(),
        };
        let (key, before, after) = (path.join("."), show(old), show(new));
        match effect(&parts, saved, wanted) {
            Ok(effect) => changes.push(Change { key, before, after, effect }),
            Err(why) => {
                return Err(Invalid::new(
                    key,
                    format!("can't change from {before} to {after} in a resumed run: {why}"),
                ));
            }
        }
    }
    Ok(changes)
}

/// Whether both do the same in the steps that they share.
pub fn train_alike(saved: &Experiment, wanted: &Experiment) -> bool {
    let is_harmless = |change: &Change| {
        !change.alters_training() || (change.key == "training.epochs" && !minds_its_length(wanted))
    };
    compare(saved, wanted).is_ok_and(|changes| changes.iter().all(is_harmless))
}

/// A model's own optimizer and a user's handler may read it, and the last step is always validated.
fn minds_its_length(experiment: &Experiment) -> bool {
    let Experiment { optimizers, handlers, training, .. } = experiment;
    let mut schedulers = optimizers.values().filter_map(|each| each.scheduler.as_ref());
    experiment.model_may_optimize
        || schedulers.any(|each| each.follows_run_length())
        || handlers.values().any(|each| each.is_python || each.path.is_some())
        || training.validate_every != Period::Epochs(1)
}

/// A schedule's default interval depends on other keys, which must not turn its epochs into steps.
fn check_intervals(saved: &Experiment, wanted: &Experiment) -> Result<(), Invalid> {
    for (name, optimizer) in &wanted.optimizers {
        let before = saved.optimizers.get(name).and_then(|each| each.scheduler.as_ref());
        let Some((before, after)) = before.zip(optimizer.scheduler.as_ref()) else { continue };
        let is_same = before.interval(saved.training.max_steps.is_some())
            == after.interval(wanted.training.max_steps.is_some());
        let is_moot =
            after.kind.is_none() || matches!(after.kind, Some(SchedulerKind::ReduceOnPlateau(_)));
        let message = "with this `max_steps` or `warmup` it would count in another unit than so \
                       far; say which, \"epoch\" or \"step\"";
        let key = format!("optimizers.{name}.scheduler.interval");
        Invalid::unless(
            is_same || is_moot || after.pacing.interval.is_some() || before.kind != after.kind,
            &key,
            message,
        )?;
    }
    Ok(())
}

fn effect(key: &[&str], saved: &Experiment, wanted: &Experiment) -> Result<String, &'static str> {
    const FROM_NOW: &str = "applies from the next step";
    let scheduler =
        |name: &str| wanted.optimizers.get(name).and_then(|each| each.scheduler.as_ref());
    let effect = match key {
        ["seed"] | ["training", "shuffle" | "drop_last" | "max_batches" | "samples_per_class"] => {
            return Err("it decides the order of the data");
        }
        ["training", "batch_size"] if saved.training.samples_per_class.is_some() => {
            return Err("with `samples_per_class`, it decides the order of the data");
        }
        ["training", "batch_size" | "accumulate"] => {
            if saved.training.samples_per_step() != wanted.training.samples_per_step() {
                return Err("`batch_size` × `accumulate` must stay the same, or steps would mean \
                            something else");
            }
            "a step keeps its samples"
        }
        ["training", "shards"] => "results differ by rounding, and by dropout and batch norm",
        ["launch", "processes" | "backend" | "bucket_mb"] if wanted.training.shards.is_some() => {
            "the shards keep the results as they are"
        }
        ["training", "epochs" | "max_steps"] => {
            let follows =
                |name: &&String| scheduler(name).is_some_and(|each| each.follows_run_length());
            return Ok(match wanted.optimizers.keys().find(follows) {
                Some(name) => format!(
                    "the schedule of `{name}` is fitted to the new length, and continues from \
                     this step"
                ),
                None => "the run continues to the new length".into(),
            });
        }
        ["training", "stages"] if saved.training.stage_names() != wanted.training.stage_names() => {
            return Err("the saved state belongs to the old stages");
        }
        ["training", "ema"] if saved.training.ema.is_some() != wanted.training.ema.is_some() => {
            return Err("the best score so far would no longer be comparable");
        }
        ["objective", ..] => return Err("the best checkpoint was chosen by the old objective"),
        ["losses", name, ..] if [LOSS, name].contains(&saved.objective().1) => {
            return Err("the objective is made of it, so the best score so far would no longer \
                        be comparable");
        }
        ["model", "weights", "path"] if weights_name(saved) == weights_name(wanted) => {
            "a resumed run doesn't read it"
        }
        ["model", "weights", ..] => {
            return Err("the checkpoint's weights are the ones that continue");
        }
        ["model", ..] => "applies from the next step, if the model keeps its shapes",
        ["data", "train" | "valid"] => return Err("it would be other data"),
        ["data", ..] => "accepted if train and valid keep their samples",
        ["optimizers", _] | ["optimizers", _, "type" | "match" | "stage"] => {
            return Err("the saved optimizer state belongs to the old one");
        }
        ["optimizers", name, "python"] if class_of(saved, name) != class_of(wanted, name) => {
            return Err("the saved optimizer state belongs to the old one");
        }
        ["optimizers", name, "lr"] if reads_lr_once(&wanted.optimizers[*name].rule) => {
            return Err("this optimizer uses `lr` for its first step only");
        }
        ["optimizers", name, "lr"] => match scheduler(name) {
            Some(each) if each.ignores_base_lr() => {
                return Err("its scheduler ignores `lr`; change the scheduler's own rates");
            }
            Some(_) => "its schedule continues from this step, on the new rate",
            None => FROM_NOW,
        },
        ["optimizers", _, "start"] => "it trains, and its schedule counts, from the new start",
        ["optimizers", _, "scheduler", ..] => "the new schedule continues from this step",
        ["metrics", _] | ["losses", _] => {
            "this epoch's training value covers only the steps that had it"
        }
        ["metrics", ..] => {
            return Err("this epoch's sums were made the old way; add it under another name");
        }
        ["handlers", name] if !saved.handlers.contains_key(*name) => "it starts with a fresh state",
        ["handlers", name] if !wanted.handlers.contains_key(*name) => "its state is dropped",
        [
            "launch",
            "processes" | "threads" | "device" | "backend" | "bucket_mb" | "deterministic" | "tf32"
            | "cudnn_benchmark",
        ] => "results may differ by rounding",
        _ => FROM_NOW,
    };
    Ok(effect.into())
}

fn weights_name(experiment: &Experiment) -> Option<&OsStr> {
    experiment.model.weights.as_ref()?.path.file_name()
}

/// Of an optimizer in Python, whose file may have moved.
fn class_of<'a>(experiment: &'a Experiment, optimizer: &str) -> Option<&'a str> {
    let plugin = *experiment.plugins().get(&format!("optimizers.{optimizer}"))?;
    plugin.parameters.get("python").filter(|_| plugin.is_python)?.as_str()?.rsplit(':').next()
}

fn reads_lr_once(rule: &UpdateRule) -> bool {
    matches!(rule, UpdateRule::BuiltIn(kind) if kind.reads_lr_once())
}

type Flat = BTreeMap<Vec<String>, Value>;

/// Every value by its path. A named table stands there too, emptied.
pub(super) fn flatten(experiment: &Experiment) -> Flat {
    fn walk(path: &[String], table: Table, flat: &mut Flat) {
        for (key, value) in table {
            let path = [path, &[key]].concat();
            match value {
                Value::Table(inner) => {
                    if path.len() == 2 {
                        flat.insert(path.clone(), Table::new().into());
                    }
                    walk(&path, inner, flat);
                }
                other => drop(flat.insert(path, other)),
            }
        }
    }
    let mut tree = Experiment { model_may_optimize: false, ..experiment.clone() }.to_table();
    let splits =
        experiment.data.iter().map(|(name, split)| (name.clone(), split_table(split).into()));
    tree.insert("data".into(), Value::Table(splits.collect()));
    let mut flat = Flat::new();
    walk(&[], tree, &mut flat);
    flat
}
