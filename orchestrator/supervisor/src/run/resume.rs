//! Finding where a run goes on from, and whether it can.

use orchestrator_config::experiment::{Change, Experiment, Refusal, Source, compare};
use orchestrator_install::Host;
use orchestrator_store::checkpoint::Checkpoint;
use orchestrator_store::result::RunResult;
use orchestrator_store::run_dir::RunDir;

/// The newest sound checkpoint, if there is any, and what has changed since.
pub fn starting_point(
    host: &mut dyn Host,
    run_dir: &RunDir,
    source: &Source,
    experiment: &Experiment,
) -> Result<Option<(Checkpoint, Vec<Change>)>, Refusal> {
    let store = run_dir.checkpoints();
    store.tidy();
    let (sound, damaged) = store.newest_sound().map_err(Refusal::because)?;
    let Some(checkpoint) = sound else {
        let faults: Vec<_> = damaged.iter().map(|(_, fault)| fault.to_string()).collect();
        return match faults.is_empty() {
            true if had_checkpoints(run_dir) => Err(Refusal::new(format!(
                "the checkpoints of {} are gone, and starting over would erase its history; \
                 run in another folder",
                run_dir.path().display()
            ))),
            true => Ok(None),
            false => Err(Refusal::new(format!("no checkpoint is sound: {}", faults.join("; ")))),
        };
    };
    let saved =
        Experiment::from_toml(&checkpoint.manifest.origin.experiment).map_err(Refusal::because)?;
    let changes = compare(&saved, experiment).map_err(|invalid| source.explain(&invalid))?;
    for (step, fault) in damaged {
        let aside = store.set_aside(step).map_err(Refusal::because)?;
        host.warn(format!(
            "{fault}; it is now {}, and an earlier checkpoint is used",
            aside.display()
        ));
    }
    host.note(format!("resuming from {}", checkpoint.path.display()));
    Ok(Some((checkpoint, changes)))
}

fn had_checkpoints(run_dir: &RunDir) -> bool {
    let result = std::fs::read(run_dir.result())
        .ok()
        .and_then(|json| serde_json::from_slice::<RunResult>(&json).ok());
    result.is_some_and(|result| result.checkpoints.last.is_some())
}
