//! `replay`: finds the settings that a past step had and the state to reach it from, and has one
//! process do it again in a scratch folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::num::NonZeroU32;

use orchestrator_config::experiment::{Change, Experiment, Refusal, Source, compare};
use orchestrator_install::Host;
use orchestrator_protocol::message::{Job, Resume};
use orchestrator_protocol::replay::Replayed;
use orchestrator_store::checkpoint::{Checkpoint, Manifest, Origin};
use orchestrator_store::metrics_log::{Record, Scope};
use orchestrator_store::result::{RunResult, Status};
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::{Invalid, LOSS, Phase};

use super::attempts::supervise;
use super::context::Context;
use super::session::{Session, Work};
use crate::update::Outcome;

/// Without shards, the run may have added its ranks' gradients in another order.
const TOLERANCE: f64 = 1e-5;

/// `adjust` applies the command's own settings.
pub fn replay(
    context: &mut Context,
    run: &RunDir,
    step: u64,
    adjust: impl FnOnce(Source) -> Result<Source, Refusal>,
) -> Result<(Outcome, Option<Replayed>), Refusal> {
    let origin = origin_of(run, step)?;
    let start = starting_point(context, run, step, &origin)?;
    let recorded = Experiment::from_toml(&origin.experiment).map_err(Refusal::because)?;
    let source = Source::from_text(&run.experiment(), origin.experiment.clone())?;
    let source = &adjust(run.adopt(source))?;
    let mut experiment = source.experiment()?;
    check_overrides(source, &recorded, &experiment).map_err(|invalid| source.explain(&invalid))?;

    // Ranks compute what as many shards would.
    let ranks = Some(origin.world_size).filter(|ranks| *ranks > 1);
    experiment.training.shards = experiment.training.shards.or(ranks);
    experiment.launch.processes.0 = Some(NonZeroU32::MIN);
    experiment.launch.cudnn_benchmark &= experiment.training.shards.is_none();
    let resume = start.map(|Checkpoint { path, manifest }| {
        context.note(format!("replaying from {}", path.display()));
        let saved = Experiment::from_toml(&manifest.origin.experiment).map_err(Refusal::because)?;
        let changes = compare(&saved, &recorded).map_err(|invalid| source.explain(&invalid))?;
        Ok::<_, Refusal>(Resume { checkpoint: path, changes })
    });
    let scratch = tempfile::tempdir().map_err(Refusal::because)?;
    let (findings, origin) = (scratch.path().join("findings.json"), Box::new(origin));
    let resume = resume.transpose()?;
    let job = Job::Replay { resume, step, origin: origin.clone(), findings: findings.clone() };
    let run_dir = RunDir::at(scratch.path()).map_err(Refusal::because)?;
    let work = Work::Once { job, origin: Some(origin) };
    let mut outcome =
        supervise(context, None, &Session { source, experiment, run_dir, lock: None, work })?;
    (outcome.result.run_dir, outcome.result.objective) = (Some(run.path().to_owned()), None);
    if outcome.result.status != Status::Completed {
        return Ok((outcome, None));
    }

    let findings = fs::read(findings).map_err(Refusal::because)?;
    let mut replayed: Replayed = serde_json::from_slice(&findings).map_err(Refusal::because)?;
    replayed.matches_log = logged_steps(run).find(|record| record.step == step).map(|record| {
        let logged = record.metrics.get(LOSS).and_then(|loss| loss.number());
        agree(logged.filter(|loss| loss.is_finite()), replayed.loss)
    });
    if replayed.matches_log == Some(false) {
        context.warn(format!(
            "the loss isn't the one that was logged, so this is not quite the run's step {step}: \
             the hardware, an imported file or something that isn't seeded may differ"
        ));
    }
    Ok((outcome, Some(replayed)))
}

fn agree(logged: Option<f64>, replayed: Option<f64>) -> bool {
    logged.zip(replayed).map_or(logged == replayed, |(a, b)| (a - b).abs() <= TOLERANCE * a.abs())
}

/// What the step was made with: the next checkpoint knows.
fn origin_of(run: &RunDir, step: u64) -> Result<Origin, Refusal> {
    let (store, shown) = (run.checkpoints(), run.path().display());
    let mut later = store.steps().into_iter().filter(|saved| *saved >= step);
    if let Some(next) = later.find_map(|saved| Manifest::read(&store.path_of(saved)).ok()) {
        return Ok(next.origin);
    }
    let Some(Manifest { progress, origin, .. }) = store.newest_manifest() else {
        return Err(Refusal::new(format!("{shown} has no checkpoint to tell how it was trained")));
    };
    let (saved, result) = (progress.position.step, fs::read(run.result()).unwrap_or_default());
    let result = serde_json::from_slice::<RunResult>(&result).ok();
    let failed_in = result.and_then(|result| result.failure?.step);
    let logged = logged_steps(run).last().map(|record| record.step);
    let reached = logged.max(failed_in).unwrap_or(0).max(saved);
    if step > reached {
        return Err(Refusal::new(format!(
            "--step {step}: the run has only reached step {reached}"
        )));
    }
    let experiment = fs::read_to_string(run.experiment()).map_err(Refusal::because)?;
    // No checkpoint tells how many processes and threads it has had since, but only what was asked.
    let asked = |text: &str| {
        let Experiment { launch, training, .. } = Experiment::from_toml(text).ok()?;
        Some((launch.threads.0, launch.processes.0.filter(|_| training.shards.is_none())))
    };
    let is_launched_alike = asked(&experiment) == asked(&origin.experiment);
    if is_launched_alike && origin.trains_like(&Origin { experiment, ..origin.clone() }) {
        Ok(origin)
    } else {
        Err(changed(step, saved))
    }
}

/// The newest sound checkpoint before the step; `None` for the run's start.
fn starting_point(
    host: &mut dyn Host,
    run: &RunDir,
    step: u64,
    origin: &Origin,
) -> Result<Option<Checkpoint>, Refusal> {
    let store = run.checkpoints();
    let start = store.steps().into_iter().rev().filter(|saved| *saved < step).find_map(|saved| {
        let opened = Checkpoint::open(&store.path_of(saved));
        opened.map_err(|fault| host.warn(format!("{fault}; it is passed over"))).ok()
    });
    let from = start.as_ref().map_or(0, |start| start.manifest.progress.position.step);
    match &start {
        _ if from < origin.since => Err(changed(step, origin.since)),
        Some(start) if from > origin.since && !start.manifest.origin.trains_like(origin) => {
            Err(changed(step, from))
        }
        _ => Ok(start),
    }
}

fn changed(step: u64, at: u64) -> Refusal {
    Refusal::new(format!(
        "step {step} can't be reproduced: the run's settings, code or processes changed after step \
         {at}, and the checkpoints that would bridge the change aren't there; `checkpoint.keep = \
         \"all\"` keeps them"
    ))
}

/// Another device only rounds otherwise, which `matches_log` shows.
fn check_overrides(
    source: &Source,
    recorded: &Experiment,
    now: &Experiment,
) -> Result<(), Invalid> {
    let is_refused = |change: &Change| {
        let is_altering = change.alters_training() && !change.is_within("launch");
        is_altering && source.overrides(&change.key)
    };
    let processes = "launch.processes";
    Invalid::unless(!source.overrides(processes), processes, "a replay takes one process")?;
    match compare(recorded, now)?.into_iter().find(is_refused) {
        Some(change) => Err(Invalid::new(change.key, "a replay keeps the run's settings")),
        None => Ok(()),
    }
}

/// A step's own line, and not what a handler has recorded beside it, has a loss or was skipped.
fn logged_steps(run: &RunDir) -> impl Iterator<Item = Record> {
    let lines = File::open(run.metrics()).into_iter().flat_map(|it| BufReader::new(it).lines());
    let records = lines.map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok());
    records.filter(|record: &Record| {
        (record.phase, record.scope) == (Phase::Train, Scope::Step)
            && [LOSS, "skipped"].iter().any(|name| record.metrics.contains_key(*name))
    })
}
