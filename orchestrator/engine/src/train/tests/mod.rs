//! The loop in process, on fakes: the order of its calls, and what is committed when one fails.

mod fakes;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use orchestrator_config::experiment::Experiment;
use orchestrator_protocol::message::{Assignment, Job, Resume, Summary};
use orchestrator_store::checkpoint::{MODEL_FILE, Manifest, OPTIMIZER_FILE, Occasion};
use orchestrator_store::run_dir::RunDir;
use tch::Tensor;

use super::Setup;
use crate::parts::{Reporter, Result, Stop};
use crate::state::{CommittedState, RunFolder, Saver};
use fakes::{Fake, Script};

const EXPERIMENT: &str = "
    name = 'fakes'
    model.plugin = 'fake'
    data = { plugin = 'fake', train = {}, valid = {}, test = {} }
    handlers.notes.plugin = 'fake'
    optimizers.sgd.lr = 1
    training = { epochs = 2, batch_size = 2, shuffle = false }
";

/// What a checkpoint holds.
#[derive(Debug, PartialEq)]
struct Saved {
    step: u64,
    weight: f64,
    /// The model's buffer, the optimizer's state and the handler's.
    samples_seen: f64,
    updates: f64,
    step_ends: u64,
}

fn after(step: u64, step_ends: u64) -> Option<Saved> {
    let (weight, updates) = ([0.0, -2.0, -8.0, -10.0, -16.0][step as usize], step as f64);
    Some(Saved { step, weight, samples_seen: 2.0 * updates, updates, step_ends })
}

struct Ran {
    calls: Vec<String>,
    outcome: Result<Summary>,
    /// The last commit, as the control thread would save it.
    saved: Option<Saved>,
}

/// Goes on from the newest checkpoint in `folder`, if it has one.
fn run_in(folder: &Path, script: Script, more: &str) -> Ran {
    let text = EXPERIMENT.replace("shuffle = false", &format!("shuffle = false{more}"));
    let (experiment, at_start) =
        (&Experiment::from_toml(&text).unwrap(), RunDir::at(folder).unwrap());
    let store = at_start.checkpoints();
    let newest = || store.steps().last().map(|step| store.path_of(*step));
    let resume = newest().map(|checkpoint| Resume { checkpoint, changes: Vec::new() });
    let assignment = &Assignment {
        job: Job::Train { resume, spent: Duration::ZERO, profile: false },
        experiment: text.clone(),
        run_dir: folder.to_owned(),
        libraries: Default::default(),
        model_file: None,
        digests: Default::default(),
        threads: 1,
        placement: Default::default(),
        rank: Default::default(),
        inherited: Default::default(),
    };
    let folder =
        &RunFolder { at_start, lock: None, experiment: text, keep: experiment.checkpoint.keep };
    let (fake, committed, subscribers) =
        (&Fake(Arc::new(script)), &CommittedState::default(), &OnceLock::new());
    let (parts, sync, reporter) = (fake, fake, fake);
    let setup = Setup {
        experiment,
        assignment,
        parts,
        sync,
        reporter,
        folder,
        snapshots: None,
        saver: &Saver::default(),
        committed,
        subscribers,
    };
    let outcome =
        setup.start().and_then(|(mut trainer, _)| trainer.run(&assignment.job, Vec::new()));
    committed.loop_has_ended();
    let saved = committed.freeze(0, Duration::ZERO).map(|_| {
        committed.with_contents(|all| folder.save(all, Occasion::Rescue, fake.status()).unwrap());
        read(&newest().unwrap())
    });
    Ran { calls: fake.0.calls.lock().unwrap().clone(), outcome, saved }
}

fn run(script: Script) -> Ran {
    run_in(tempfile::tempdir().unwrap().path(), script, "")
}

fn read(checkpoint: &Path) -> Saved {
    let number = |file, name| {
        let tensors = Tensor::read_safetensors(checkpoint.join(file)).unwrap();
        tensors.iter().find(|(each, _)| each == name).unwrap().1.double_value(&[])
    };
    let progress = Manifest::read(checkpoint).unwrap().progress;
    Saved {
        step: progress.position.step,
        weight: number(MODEL_FILE, "weight"),
        samples_seen: number(MODEL_FILE, "seen"),
        updates: number(OPTIMIZER_FILE, "sgd.updates"),
        step_ends: progress.plugins["handlers.notes"].parse().unwrap(),
    }
}

fn position(calls: &[String], call: &str) -> usize {
    calls.iter().position(|each| each == call).unwrap_or_else(|| panic!("no {call} in {calls:#?}"))
}

#[test]
fn calls_come_in_the_documented_order() {
    let ran = run_in(
        tempfile::tempdir().unwrap().path(),
        Script::default(),
        ", max_steps = 1, accumulate = 2",
    );
    let expected = "run_start 0; epoch_start 0; phase_start train 0
        read train [0, 1]; batch_start train 1; forward 1; backward; batch_end train 1
        read train [2, 3]; batch_start train 1; forward 1; backward; batch_end train 1
        reduce; gradients_ready train 1; update 1; step_end train 1
        phase_end train 1; phase_scored train 1
        phase_start valid 1; read valid [0, 1]; batch_start valid 1; forward 1; batch_end valid 1
        phase_end valid 1; phase_scored valid 1; epoch_end 1; checkpoint_saved 1
        phase_start test 1; read test [0, 1]; batch_start test 1; forward 1; batch_end test 1
        phase_end test 1; phase_scored test 1; run_end 1";
    let expected = Vec::from_iter(expected.split([';', '\n']).map(str::trim));
    assert_eq!(ran.calls[position(&ran.calls, "run_start 0")..], expected);
    // The gradient is the mean of 1, 3, 5 and 7, and test holds 1 and 3.
    assert_eq!(ran.outcome.unwrap().metrics["test"]["loss"].number(), Some(-4.0 * 2.0));
}

#[test]
fn a_failure_anywhere_in_a_step_leaves_the_step_before_it() {
    let calls = run(Script::default()).calls;
    let (start, end) =
        (position(&calls, "step_end train 1") + 1, position(&calls, "step_end train 2"));
    assert_eq!(end - start, 8, "{calls:#?}");
    for (number, call) in calls.iter().enumerate().take(end).skip(start) {
        assert_eq!(run(Script::failing_at(number)).saved, after(1, 1), "{call}");
    }
    // The step is whole by then, and the handler is owed the event.
    assert_eq!(run(Script::failing_at(end)).saved, after(2, 1));
}

#[test]
fn an_update_in_place_that_fails_halfway_leaves_nothing_to_save() {
    let calls = run(Script::default()).calls;
    let failing_at = |call| {
        let mut script = Script::failing_at(position(&calls, call));
        script.optimizer_is_plugin = false;
        run(script).saved
    };
    assert_eq!(failing_at("gradients_ready train 2"), after(1, 1));
    assert_eq!(failing_at("update 2"), None);
}

#[test]
fn a_run_that_fails_at_any_call_goes_on_to_the_same_end() {
    let unbroken = run(Script::default());
    assert_eq!(unbroken.saved, after(4, 4));
    for (number, call) in unbroken.calls.iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        let failed = run_in(folder.path(), Script::failing_at(number), "");
        assert!(matches!(failed.outcome, Err(Stop::Failed(cause)) if cause.message == *call));
        let resumed = run_in(folder.path(), Script::default(), "");
        assert_eq!(resumed.saved, after(4, 4), "{call}");
        assert_eq!(resumed.outcome.unwrap().metrics["test"]["loss"].number(), Some(-16.0 * 2.0));
        let updates =
            failed.calls.iter().chain(&resumed.calls).filter(|each| each.starts_with("update"));
        assert_eq!(updates.count(), 4 + usize::from(call.starts_with("update")), "{call}");
    }
}

#[test]
fn a_signal_lets_the_step_finish_and_abandons_a_validation() {
    for (call, saved) in [("forward 3", after(3, 3)), ("phase_start valid 2", after(2, 2))] {
        let ran = run(Script::signalled_at(call));
        assert!(matches!(ran.outcome, Err(Stop::Interrupted)));
        assert_eq!(ran.saved, saved);
        assert!(
            !ran.calls[position(&ran.calls, call)..].iter().any(|each| each.starts_with("read"))
        );
    }
}
