//! Where the state starts from: the constructor, `model.weights`, or a checkpoint.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::seed;
use orchestrator_protocol::message::{Job, Resume};
use orchestrator_store::checkpoint::{EMA_FILE, MODEL_FILE, Manifest, OPTIMIZER_FILE, ROWS_FILE};
use orchestrator_store::result::StopReason;

use super::Engine;
use super::order::SAMPLING_FILE;
use crate::state::{Fit, load_tensors};
use crate::stop::{Result, Stop};

impl Engine {
    pub(super) fn start_weights(&mut self, is_fresh: bool) -> Result<()> {
        let layout: String = self
            .weights
            .all()
            .map(|(name, tensor)| format!("{name}{:?}{:?}", tensor.size(), tensor.kind()))
            .collect();
        let layouts = self.group.exchange(seed::derive(0, &layout, &[]))?;
        if layouts.iter().any(|each| *each != layouts[0]) {
            return Err(Stop::invalid(
                "model",
                "its parameters differ in name, shape or type between the ranks",
            ));
        }
        // Gradients are laid out by it, so it must be the same everywhere.
        let order = std::mem::take(&mut self.weights.creation_order);
        let orders = self.group.exchange((self.worker.rank == 0).then_some(order))?;
        self.weights.creation_order = orders.into_iter().flatten().flatten().collect();
        if is_fresh {
            if let Some(start) = &self.experiment.model.weights
                && self.worker.rank == 0
            {
                let (skip, allow_missing) = (&start.skip, start.allow_missing);
                let fit = Fit { skip, allow_missing, ..self.weights.exact_fit() };
                load_tensors(&weights_file(&start.path), self.weights.all(), fit)
                    .map_err(|message| Stop::invalid("model.weights", message))?;
            }
            // Also without a file: a constructor may have drawn from a generator that we don't seed.
            self.group.spread(self.weights.all().map(|(_, tensor)| tensor))?;
        }
        if self.experiment.training.ema.is_some() && !self.is_sealed {
            self.weights.start_averaging();
        }
        for subscriber in self.subscribers.all() {
            let state = subscriber.call(&self.worker.vault, |instance| instance.save_state())?;
            self.progress.plugins.extend(state.map(|state| (subscriber.key().to_owned(), state)));
        }
        Ok(())
    }

    pub(super) fn load_for_evaluation(&self, folder: &Path) -> Result<(), String> {
        load_tensors(&weights_file(folder), self.weights.all(), self.weights.exact_fit())
    }

    pub(super) fn restore(&mut self, folder: &Path, manifest: &Manifest) -> Result<()> {
        let changes = match &self.worker.assignment.job {
            Job::Train { resume: Some(resume), .. } => resume.changes.as_slice(),
            _ => &[],
        };
        // Blames the key that was changed, if only one in that table was.
        let misfit = |table: &'static str| {
            let mut keys = changes
                .iter()
                .map(|change| change.key.as_str())
                .filter(|key| key.starts_with(table));
            let key = keys.next().filter(|_| keys.next().is_none()).unwrap_or(table);
            move |message| {
                Stop::invalid(key, format!("it no longer matches the checkpoint: {message}"))
            }
        };
        let fresh_states = std::mem::take(&mut self.progress.plugins);
        if let Job::Train { resume: Some(resume), .. } = &self.worker.assignment.job {
            self.check_data(manifest)?;
            let Self { weights, optimizers, .. } = &*self;
            load_tensors(&folder.join(MODEL_FILE), weights.all(), weights.exact_fit())
                .map_err(misfit("model"))?;
            load_tensors(&folder.join(OPTIMIZER_FILE), optimizers.state(), Fit::default())
                .map_err(misfit("optimizers"))?;
            if !weights.averaged.is_empty() {
                load_tensors(
                    &folder.join(EMA_FILE),
                    weights.averaged.iter().chain(&weights.buffers),
                    weights.exact_fit(),
                )?;
            }
            if manifest.has_file(SAMPLING_FILE) {
                load_tensors(&folder.join(SAMPLING_FILE), &self.sampler.weights, Fit::default())?;
            }
            if manifest.has_file(ROWS_FILE) {
                io::copy(&mut File::open(folder.join(ROWS_FILE))?, &mut self.rows)?;
            }
            self.progress = manifest.progress.clone();
            self.take_in_changes(resume)?;
        } else {
            self.check_evaluated_data(manifest)?;
            self.load_for_evaluation(folder).map_err(misfit("model"))?;
            self.progress.position = manifest.progress.position;
        }

        self.progress.plugins = fresh_states;
        for subscriber in self.subscribers.all().filter(|subscriber| subscriber.has_state) {
            if let Some(saved) = manifest.progress.plugins.get(subscriber.key()) {
                subscriber.call(&self.worker.vault, |instance| instance.load_state(saved))?;
                self.progress.plugins.insert(subscriber.key().to_owned(), saved.clone());
            }
        }
        Ok(())
    }

    fn check_evaluated_data(&self, manifest: &Manifest) -> Result<()> {
        let then = Experiment::from_toml(&manifest.origin.experiment).ok();
        let is_scored = matches!(self.worker.assignment.job, Job::Evaluate { .. });
        for (split, now) in self.feed.fingerprints() {
            if manifest.origin.fingerprints.get(&split).is_none_or(|then| *then == now) {
                continue;
            }
            // A share of another train file may hold samples that the model was trained on.
            if self.feed.held_out.contains_key(&split) {
                let message = "its samples aren't those that were held out of training";
                return Err(Stop::invalid(format!("data.{split}"), message));
            }
            let options = then.as_ref().and_then(|then| then.data.get(&split));
            if is_scored && self.worker.rank == 0 && options == self.experiment.data.get(&split) {
                self.worker.warn(format!("the samples of data.{split} have changed since the run"));
            }
        }
        Ok(())
    }

    fn check_data(&self, manifest: &Manifest) -> Result<()> {
        let now = self.feed.fingerprints();
        let differs = |split: &&str| now.get(*split) != manifest.origin.fingerprints.get(*split);
        let message = match ["train", "valid"].into_iter().find(differs) {
            Some(split) => {
                return Err(Stop::invalid(
                    format!("data.{split}"),
                    "its samples aren't those that the checkpoint was made with",
                ));
            }
            // As values, not as JSON: a later version may have added keys.
            None if self.feed.fitted != serde_json::from_value(manifest.origin.fitted.clone())? => {
                "its columns, classes or statistics"
            }
            None if self.feed.description != manifest.origin.data => "its fields or shapes",
            None => return Ok(()),
        };
        Err(Stop::invalid(
            "data",
            format!("{message} aren't those that the checkpoint was made with"),
        ))
    }

    fn take_in_changes(&mut self, resume: &Resume) -> Result<()> {
        let has_changed = |key: &str| resume.changes.iter().any(|change| change.is_within(key));
        let length =
            ["training.epochs", "training.max_steps"].into_iter().find(|key| has_changed(key));
        let (total, step) = (self.course.length.total_steps, self.progress.position.step);
        if let Some(key) = length.filter(|_| total < step) {
            return Err(Stop::invalid(
                key,
                format!("the run would end at step {total}, and is already at step {step}"),
            ));
        }
        // Whoever changes the run's length, or the settings of what stopped it, means it to go on.
        let is_setting_of = |table: &String| {
            let plugin = format!("{table}.plugin");
            resume.changes.iter().any(|change| change.is_within(table) && change.key != plugin)
        };
        if self.progress.stop.is_some()
            && (length.is_some() || self.progress.stopped_by.as_ref().is_some_and(is_setting_of))
        {
            self.progress.stopped_by = None;
            self.progress.stop = None;
            if self.progress.frozen_stages.len() == self.experiment.training.stages.len() {
                self.progress.frozen_stages.clear();
            }
        }
        self.progress.stop.take_if(|stop| *stop == StopReason::MaxTime);
        for (name, steering) in &mut self.progress.schedules {
            steering.rate.take_if(|_| {
                has_changed(&format!("optimizers.{name}.lr"))
                    || has_changed(&format!("optimizers.{name}.scheduler"))
            });
        }
        let store = self.worker.run_dir().checkpoints();
        let is_gone = |best: &u64| *best != step && !store.path_of(*best).exists();
        let gone = self.progress.best.as_ref().and_then(|best| best.steps().find(is_gone));
        // The checkpoints are on rank 0's disk, which the others may not see.
        if let Some(gone) = self.group.exchange(gone)?[0] {
            if self.worker.rank == 0 {
                self.worker.warn(format!(
                    "the best checkpoint, of step {gone}, is gone; the best of the steps to come \
                     takes its place"
                ));
            }
            self.progress.best = None;
        }
        Ok(())
    }
}

/// A checkpoint's folder stands for the weights that it is evaluated with: averaged, if it has
/// them.
fn weights_file(path: &Path) -> PathBuf {
    let mut within = [EMA_FILE, MODEL_FILE].map(|name| path.join(name)).into_iter();
    within.find(|file| file.exists()).unwrap_or_else(|| path.to_owned())
}
