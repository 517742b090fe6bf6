//! The run's entry on the server, which MLflow calls a run too, and its sweep's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use orchestrator_plugin_base::{
    Context, Failure, FailureKind, Invalid, Result, Setup, ensure, without_secrets,
};
use serde_json::{Value, json};

use crate::identity::Identity;
use crate::limits::{self, Keys, PARAMETER_BYTES, TAG_BYTES};
use crate::server::{Refusal, Server};
use crate::sweep::Trial;

const ID: &str = "orchestrator.id";
const FAILURE: &str = "orchestrator.failure";
const PARENT: &str = "mlflow.parentRunId";

/// What is known of the run before it starts.
pub struct Description {
    pub run_dir: PathBuf,
    /// The name of the file with the [`Identity`], in a run's folder and in a sweep's.
    pub id_file: String,
    pub artifacts: Vec<PathBuf>,
    experiment: String,
    /// By key.
    parameters: Vec<(String, String)>,
    trial: Option<Trial>,
}

impl Description {
    pub fn new(
        setup: &Setup,
        experiment: Option<String>,
        artifacts: Vec<PathBuf>,
    ) -> Result<Self, Invalid> {
        let name = setup.experiment()["name"].as_str().unwrap_or_default();
        let experiment = experiment.unwrap_or_else(|| name.to_owned());
        let most = limits::EXPERIMENT_CHARACTERS;
        let is_name = !experiment.trim().is_empty() && experiment.chars().count() <= most;
        Invalid::unless(is_name, "experiment", format!("must have 1 to {most} characters"))?;
        for path in &artifacts {
            let is_inside = path.file_name().is_some()
                && path.components().all(|part| matches!(part, Component::Normal(_)));
            let message = format!("`{}` must be a path within the run's folder", path.display());
            Invalid::unless(is_inside, "artifacts", message)?;
        }
        let parameters = setup.settings().into_iter().map(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            (name, limits::cut(&without_secrets(&text), PARAMETER_BYTES))
        });
        Ok(Self {
            run_dir: setup.run_dir().to_owned(),
            id_file: format!("{}-id", setup.name()),
            artifacts,
            experiment,
            parameters: Keys::default().assign(parameters),
            trial: Trial::of(setup.run_dir()),
        })
    }

    /// That of the latest command.
    fn commit(&self) -> Option<String> {
        let provenance = fs::read(self.run_dir.join("provenance.json")).ok()?;
        let provenance: Value = serde_json::from_slice(&provenance).ok()?;
        Some(provenance["invocations"].as_array()?.last()?["git"]["commit"].as_str()?.to_owned())
    }
}

pub struct Entry<'a> {
    server: &'a Server,
    pub id: String,
    experiment_id: String,
    /// As the server had it when it was opened.
    found: Value,
    parent: Option<Box<Self>>,
}

impl<'a> Entry<'a> {
    /// Finds or makes it, and marks it as running.
    pub fn open(server: &'a Server, run: &Description, identity: &Identity) -> Result<Self> {
        let experiment_id = experiment_id(server, &run.experiment)?;
        let Some(Trial { sweep_dir, number, name }) = &run.trial else {
            return Self::of(server, &experiment_id, identity, &name_of(&run.run_dir), &[]);
        };
        // The lock keeps trials that start together from making a parent each.
        let sweep = Identity::lock(&sweep_dir.join(&run.id_file))?;
        let parent = Self::of(server, &experiment_id, &sweep, &name_of(sweep_dir), &[])?;
        drop(sweep);
        let tags = [tag(PARENT, &parent.id), tag("orchestrator.trial", &number.to_string())];
        let own = Self::of(server, &experiment_id, identity, name, &tags)?;
        Ok(Self { parent: Some(Box::new(parent)), ..own })
    }

    fn of(
        server: &'a Server,
        experiment_id: &str,
        identity: &Identity,
        name: &str,
        tags: &[Value],
    ) -> Result<Self> {
        let create = || {
            let tags = [tags, &[tag(ID, &identity.id)]].concat();
            let message = json!({
                "experiment_id": experiment_id,
                "run_name": limits::cut(name, limits::KEY_BYTES),
                "start_time": milliseconds(identity.since),
                "tags": tags,
            });
            server.post("runs/create", &message).map(|mut answer| answer["run"].take())
        };
        let filter = format!("tags.`{ID}` = '{}'", identity.id);
        let found = search(server, experiment_id, &filter)?.map_or_else(create, Ok)?;
        let id = checked_id(&found["info"]["run_id"])?;
        let entry = Self { server, id, experiment_id: experiment_id.into(), found, parent: None };
        if entry.found["info"]["status"] != "RUNNING" {
            server.post("runs/update", &json!({"run_id": entry.id, "status": "RUNNING"}))?;
        }
        if entry.had("tags").contains_key(FAILURE) {
            server.post("runs/delete-tag", &json!({"run_id": entry.id, "key": FAILURE}))?;
        }
        Ok(entry)
    }

    pub fn latest_metrics(&self) -> &[Value] {
        self.list("metrics")
    }

    pub fn artifact_uri(&self) -> &str {
        self.found["info"]["artifact_uri"].as_str().unwrap_or_default()
    }

    /// The parameters that it lacks, and its tags. A parameter can't be changed, so the value that
    /// a resume gives it becomes a tag.
    pub fn parameters_and_tags(&self, run: &Description) -> (Vec<Value>, Vec<Value>) {
        let (had, had_tags, mut parameters) = (self.had("params"), self.had("tags"), Vec::new());
        let mut tags = vec![tag("orchestrator.run_dir", &run.run_dir.to_string_lossy())];
        tags.extend(run.commit().map(|commit| tag("mlflow.source.git.commit", &commit)));
        for (key, value) in &run.parameters {
            let changed = limits::allowed(&format!("orchestrator.changed.{key}"));
            match had.get(&**key) {
                None => parameters.push(json!({"key": key, "value": value})),
                Some(first) if first != value || had_tags.contains_key(&*changed) => {
                    tags.push(tag(&changed, value))
                }
                Some(_) => {}
            }
        }
        (parameters, tags)
    }

    /// `kind` is `params`, `tags` or `metrics`.
    pub fn log(&self, kind: &str, batch: &[Value]) -> Result<()> {
        self.server.post("runs/log-batch", &json!({"run_id": self.id, kind: batch})).map(drop)
    }

    pub fn close(&self, run: &Description, failure: Option<&Failure>) -> Result<()> {
        let is_interrupted = failure.is_some_and(|it| it.kind == FailureKind::Interrupt);
        let is_pruned = is_interrupted && run.trial.as_ref().is_some_and(|it| it.is("pruned"));
        self.end(match failure {
            None => "FINISHED",
            Some(_) if is_interrupted => "KILLED",
            Some(_) => "FAILED",
        })?;
        if let Some(failure) = failure {
            let message = if is_pruned { "pruned" } else { &failure.message };
            self.log("tags", &[tag(FAILURE, message)])?;
        }
        // No handler hears of the sweep's end, so the last trial to end speaks for it.
        let Some((parent, trial)) = self.parent.as_ref().zip(run.trial.as_ref()) else {
            return Ok(());
        };
        if parent.has_child("RUNNING")? {
            return Ok(());
        }
        let has_failed = trial.is("failed");
        // The sweep may not have heard yet of a run that has just finished.
        let has_result = (failure.is_none() && !has_failed)
            || trial.follows_a_completed_one()
            || (!trial.is_repeated() && parent.has_child("FINISHED")?);
        parent.end(match has_result {
            _ if is_interrupted && !is_pruned && !has_failed => "KILLED",
            true => "FINISHED",
            false => "FAILED",
        })
    }

    fn end(&self, status: &str) -> Result<()> {
        let now = milliseconds(SystemTime::now());
        let message = json!({"run_id": self.id, "status": status, "end_time": now});
        self.server.post("runs/update", &message).map(drop)
    }

    fn has_child(&self, status: &str) -> Result<bool> {
        let filter = format!("tags.`{PARENT}` = '{}' AND attributes.status = '{status}'", self.id);
        Ok(search(self.server, &self.experiment_id, &filter)?.is_some())
    }

    fn list(&self, kind: &str) -> &[Value] {
        self.found["data"][kind].as_array().map_or(&[], Vec::as_slice)
    }

    fn had<'s>(&'s self, kind: &str) -> BTreeMap<&'s str, &'s str> {
        let pair =
            |it: &'s Value| Some((it["key"].as_str()?, it["value"].as_str().unwrap_or_default()));
        self.list(kind).iter().filter_map(pair).collect()
    }
}

fn experiment_id(server: &Server, name: &str) -> Result<String> {
    let get = || server.get("experiments/get-by-name", "experiment_name", name);
    let found = match get() {
        Err(absent) if Refusal::is(&absent, 404) => {
            match server.post("experiments/create", &json!({"name": name})) {
                Ok(made) => made,
                // Another run may have made it meanwhile.
                Err(error) => get().map_err(|_| error)?["experiment"].take(),
            }
        }
        answer => answer?["experiment"].take(),
    };
    let advice = "its experiment is deleted; restore it, or name another in `experiment`";
    ensure!(found["lifecycle_stage"] != "deleted", advice);
    checked_id(&found["experiment_id"])
}

/// The oldest that isn't deleted. A filter holds ids only, and never a user's text.
fn search(server: &Server, experiment_id: &str, filter: &str) -> Result<Option<Value>> {
    let message = json!({
        "experiment_ids": [experiment_id],
        "filter": filter,
        "order_by": ["attributes.start_time ASC"],
        "max_results": 1,
    });
    Ok(server.post("runs/search", &message)?["runs"].get_mut(0).map(Value::take))
}

fn checked_id(id: &Value) -> Result<String> {
    let is_id = |id: &&str| id.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    id.as_str().filter(is_id).map(str::to_owned).context("it doesn't answer as MLflow does")
}

fn tag(key: &str, value: &str) -> Value {
    json!({"key": key, "value": limits::cut(&without_secrets(value), TAG_BYTES)})
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().display().to_string()
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
