//! Where the state starts from: the constructor, `model.weights`, or a checkpoint.

use std::fs::File;
use std::io;
use std::path::Path;

use orchestrator_config::experiment::{Change, Experiment};
use orchestrator_config::seed;
use orchestrator_protocol::message::{Assignment, Job};
use orchestrator_store::checkpoint::{
    EMA_FILE, Manifest, OPTIMIZER_FILE, Origin, ROWS_FILE, model_files,
};
use orchestrator_store::progress::Progress;
use orchestrator_store::result::StopReason;

use crate::input::Input;
use crate::optimize::Optimizers;
use crate::parts::{Data, GradientSync, Reporter, Result, Stop, Weights};
use crate::plugins::{Plugins, Subscribers};
use crate::state::{Fit, SAMPLING_FILE, State, load_tensors, load_weights};
use crate::train::plan::LoopPlan;

/// What the constructors made, alike on every rank. `is_fresh` unless a checkpoint will replace it.
pub fn first_state(state: &mut State, plugins: &Plugins, is_fresh: bool) -> Result<()> {
    let (Plugins { experiment, sync, subscribers, .. }, weights) = (plugins, &mut state.weights);
    let layout =
        weights.all().map(|(name, each)| format!("{name}{:?}{:?}", each.size(), each.kind()));
    let layouts = sync.all_gather(seed::derive(0, &String::from_iter(layout), &[]))?;
    if layouts.iter().any(|each| *each != layouts[0]) {
        let message = "its parameters differ in name, shape or type between the ranks";
        return Err(Stop::invalid("model", message));
    }
    // Gradients are laid out by it, so it must be the same everywhere.
    let order = (sync.rank() == 0).then_some(std::mem::take(&mut weights.creation_order));
    weights.creation_order = sync.all_gather(order)?.into_iter().flatten().flatten().collect();
    if is_fresh {
        if let Some(start) = experiment.model.weights.as_ref().filter(|_| sync.rank() == 0) {
            let fit = Fit {
                skip: &start.skip,
                allow_missing: start.allow_missing,
                ..Fit::exact(weights)
            };
            load_weights(&start.path, weights, fit)
                .map_err(|why| Stop::invalid("model.weights", why))?;
        }
        // Also without a file: a constructor may have drawn from a generator that we don't seed.
        sync.broadcast(&weights.all_tensors())?;
    }
    if experiment.training.ema.is_some() && !state.is_sealed {
        weights.start_averaging();
    }
    for subscriber in subscribers.all() {
        let saved = subscriber.save_state(state.committed)?;
        state.progress.plugins.extend(saved.map(|saved| (subscriber.key.clone(), saved)));
    }
    Ok(())
}

pub fn load_model(checkpoint: &Path, weights: &Weights) -> Result<(), String> {
    load_tensors(&model_files(checkpoint), weights.all(), Fit::exact(weights))
}

/// A checkpoint, and the job that it must fit.
pub struct Restore<'a> {
    pub folder: &'a Path,
    pub manifest: &'a Manifest,
    pub experiment: &'a Experiment,
    pub job: &'a Job,
    pub input: &'a Input<'a>,
    pub plan: &'a LoopPlan,
    pub sync: &'a dyn GradientSync,
}

impl Restore<'_> {
    pub fn into_state(
        self,
        state: &mut State,
        optimizers: &Optimizers,
        subscribers: &Subscribers,
    ) -> Result<()> {
        let (saved, fresh) = (&self.manifest.progress, std::mem::take(&mut state.progress.plugins));
        if let Some(resume) = self.job.resume() {
            check_training_data(&self.manifest.origin, &self.input.data)?;
            self.load_all(state, optimizers, &resume.changes)?;
            state.progress = saved.clone();
            self.take_in_changes(&mut state.progress, &resume.changes)?;
            if matches!(self.job, Job::Train { .. }) {
                self.forget_lost_best(state)?;
            }
        } else {
            self.check_evaluated_data(state.reporter)?;
            let weights = &state.weights;
            load_weights(self.folder, weights, Fit::exact(weights))
                .map_err(misfit("model", &[]))?;
            state.progress.position = saved.position;
        }
        state.progress.plugins = fresh;
        for subscriber in subscribers.all().filter(|subscriber| subscriber.has_state) {
            if let Some(own) = saved.plugins.get(&subscriber.key) {
                subscriber.call(state.committed, |handler| handler.load_state(own))?;
                state.progress.plugins.insert(subscriber.key.clone(), own.clone());
            }
        }
        Ok(())
    }

    fn load_all(
        &self,
        state: &mut State,
        optimizers: &Optimizers,
        changes: &[Change],
    ) -> Result<()> {
        let (weights, file) = (&state.weights, |name| [self.folder.join(name)]);
        let (exact, plain) = (Fit::exact(weights), Fit::default());
        load_model(self.folder, weights).map_err(misfit("model", changes))?;
        state.lazy.load(&self.manifest.progress, &self.folder.join(OPTIMIZER_FILE))?;
        load_tensors(&file(OPTIMIZER_FILE), optimizers.state().chain(&state.lazy.tensors), plain)
            .map_err(misfit("optimizers", changes))?;
        if !weights.averaged.is_empty() {
            load_tensors(&file(EMA_FILE), weights.averaged.iter().chain(&weights.buffers), exact)?;
        }
        if self.manifest.has_file(SAMPLING_FILE) {
            load_tensors(&file(SAMPLING_FILE), &self.input.sampler.weights, plain)?;
        }
        if self.manifest.has_file(ROWS_FILE) {
            io::copy(&mut File::open(self.folder.join(ROWS_FILE))?, &mut state.rows)?;
        }
        Ok(())
    }

    fn check_evaluated_data(&self, reporter: &dyn Reporter) -> Result<()> {
        let (origin, data) = (&self.manifest.origin, &self.input.data);
        for (split, now) in data.fingerprints() {
            if origin.fingerprints.get(&split).is_none_or(|then| *then == now) {
                continue;
            }
            // A share of another train file may hold samples that the model was trained on.
            if data.held_out.contains_key(&split) {
                let message = "its samples aren't those that were held out of training";
                return Err(Stop::invalid(format!("data.{split}"), message));
            }
            let is_same_table = Experiment::from_toml(&origin.experiment)
                .is_ok_and(|then| then.data.get(&split) == self.experiment.data.get(&split));
            if is_same_table && matches!(self.job, Job::Evaluate { .. }) {
                reporter.warn_for_all(format!(
                    "the samples of data.{split} have changed since the run"
                ));
            }
        }
        Ok(())
    }

    fn take_in_changes(&self, progress: &mut Progress, changes: &[Change]) -> Result<()> {
        let has_changed = |key: &str| changes.iter().any(|change| change.is_within(key));
        let length =
            ["training.epochs", "training.max_steps"].into_iter().find(|key| has_changed(key));
        let (total, step) = (self.plan.length.total_steps, progress.position.step);
        if let Some(key) = length.filter(|_| total < step) {
            let message =
                format!("the run would end at step {total}, and is already at step {step}");
            return Err(Stop::invalid(key, message));
        }
        // Whoever changes the run's length, or the settings of what stopped it, means it to go on.
        let is_setting_of = |table: &String| {
            let plugin = format!("{table}.plugin");
            changes.iter().any(|change| change.is_within(table) && change.key != plugin)
        };
        if progress.stop.is_some()
            && (length.is_some() || progress.stopped_by.as_ref().is_some_and(is_setting_of))
        {
            (progress.stop, progress.stopped_by) = (None, None);
            if progress.frozen_stages.len() == self.experiment.training.stages.len() {
                progress.frozen_stages.clear();
            }
        }
        progress.stop.take_if(|stop| *stop == StopReason::MaxTime);
        for (name, scheduler) in &mut progress.schedules {
            let keys = ["lr", "scheduler"].map(|key| format!("optimizers.{name}.{key}"));
            scheduler.rate.take_if(|_| keys.iter().any(|key| has_changed(key)));
        }
        Ok(())
    }

    fn forget_lost_best(&self, state: &mut State) -> Result<()> {
        let (store, step) = (state.folder.now().checkpoints(), state.progress.position.step);
        let is_gone = |best: &u64| *best != step && !store.path_of(*best).exists();
        let gone = state.progress.best.as_ref().and_then(|best| best.steps().find(is_gone));
        // The checkpoints are on rank 0's disk, which the others may not see.
        if let Some(gone) = self.sync.all_gather(gone)?[0] {
            state.reporter.warn_for_all(format!(
                "the best checkpoint, of step {gone}, is gone; the best of the steps to come \
                 takes its place"
            ));
            state.progress.best = None;
        }
        Ok(())
    }
}

pub fn check_training_data(origin: &Origin, data: &Data) -> Result<()> {
    let now = data.fingerprints();
    let differs = |split: &&str| now.get(*split) != origin.fingerprints.get(*split);
    let (key, what) = match ["train", "valid"].into_iter().find(differs) {
        Some(split) => (format!("data.{split}"), "its samples"),
        // As values, not as JSON: a later version may have added keys.
        None if data.fitted != serde_json::from_value(origin.fitted.clone())? => {
            ("data".into(), "its columns, classes or statistics")
        }
        None if data.description != origin.data => ("data".into(), "its fields or shapes"),
        None => return Ok(()),
    };
    Err(Stop::invalid(key, format!("{what} aren't those that the checkpoint was made with")))
}

/// For a replay, which other code would make an account of some other step.
pub fn check_code(origin: &Origin, assignment: &Assignment) -> Result<()> {
    match origin.changed_code(&assignment.digests).next() {
        Some(key) => Err(Stop::invalid(key, "its code isn't what that step was trained with")),
        None => Ok(()),
    }
}

/// Blames the key that was changed, if only one in that table was.
fn misfit<'a>(table: &'a str, changes: &'a [Change]) -> impl FnOnce(String) -> Stop {
    let mut keys = changes.iter().map(|change| &*change.key).filter(|key| key.starts_with(table));
    let key = keys.next().filter(|_| keys.next().is_none()).unwrap_or(table);
    move |message| Stop::invalid(key, format!("it no longer matches the checkpoint: {message}"))
}
