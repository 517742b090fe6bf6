//! The Rust API.

mod guide;

use std::cell::{OnceCell, RefCell};
use std::process::Command;
use std::{env, fs, thread};

use orchestrator_runner::{Experiment, FailureKind, Phase, Runner, Scope, Status, Update};
use orchestrator_tests::{Lab, binary, block, succeed};

use crate::crashes::rig::{Rig, With, in_step, unbroken};

/// The library goes by its process's folder and variables, so a test runs again in a process of its
/// own, where this is true.
fn is_caller() -> bool {
    env::var_os("TEST_IS_CALLER").is_some()
}

fn caller(lab: &Lab) -> Command {
    let mut command = lab.program(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command.env("TEST_IS_CALLER", "1").env("ORCHESTRATOR_HOME", binary().parent().unwrap());
    command
}

/// Its standard output.
#[track_caller]
fn pass(caller: &mut Command) -> String {
    let stdout = succeed(caller);
    assert!(stdout.contains("1 passed"), "{stdout}");
    stdout
}

#[test]
fn the_guides_program_gets_the_commands_score() {
    if is_caller() {
        return guide::main();
    }
    let program = include_str!("guide.rs").replace("pub fn", "fn");
    assert_eq!(block("docs/rust-api.md", "fn main"), program);
    let lab = Lab::new();
    for split in ["train.csv", "test.csv"] {
        fs::copy(Lab::example(&format!("digits/{split}")), lab.path(split)).unwrap();
    }
    let printed = pass(&mut caller(&lab));
    lab.write(
        "same.toml",
        "model = { type = 'mlp', hidden = [16] }\ntraining.epochs = 5\nmetrics.accuracy = {}\n\
         [data]\ntarget = 'label'\nid = 'name'\ntrain.path = 'train.csv'\ntest.path = 'test.csv'",
    );
    let accuracy = lab.run(&["run", "same.toml"]).completed().metric("test", "accuracy");
    assert!(printed.contains(&format!("16: Some({accuracy})")), "{accuracy}\n{printed}");
    assert!(printed.contains("128: Some(0.9"), "{printed}");
}

#[test]
fn a_caller_sees_a_crash_stops_a_run_and_goes_on_to_the_same_bits() {
    if !is_caller() {
        let rig = Rig::new(2);
        let faults = [in_step("segfault", 4, 1).with("once", "segfault"), in_step("hold", 8, 1)];
        pass(caller(&rig).env("TEST_FAULTS", serde_json::Value::from(faults).to_string()));
        let resumed = rig.run(&["resume", "run"]).completed();
        let provenance = crate::spine::support::read_json(rig.path("run/provenance.json"));
        assert_eq!(provenance["invocations"][1]["step"], 3);
        assert_eq!(provenance["invocations"].as_array().unwrap().len(), 4);
        return assert_eq!(resumed.weights(), unbroken(2).weights);
    }
    let (stop, failures) = (OnceCell::<Box<dyn Fn()>>::new(), RefCell::new(Vec::new()));
    let mut runner = Runner::watched_by(|update| match update {
        Update::Failed(failure) => failures.borrow_mut().push(failure.kind),
        Update::Record(line) if (line.phase, line.scope) == (Phase::Valid, Scope::Epoch) => {
            stop.get().filter(|_| line.epoch == 1).into_iter().for_each(|stop| stop())
        }
        Update::Note(text) if text.contains("saving and stopping") => {
            fs::write("released", "").unwrap()
        }
        _ => {}
    });
    let crashed = runner.run_in(&Experiment::open("experiment.toml"), "run");
    let failure = crashed.failure.unwrap();
    assert_eq!(
        (crashed.status, failure.rank, failure.saved_step),
        (Status::Failed, Some(1), Some(3))
    );

    let _ = stop.set(Box::new(runner.stopper()));
    let experiment = Experiment::of_run("run");
    let stopped = runner.run_in(&experiment, "run");
    assert_eq!((stopped.status, stopped.exit_code()), (Status::Interrupted, 143));
    assert_eq!(*failures.borrow(), [FailureKind::Signal, FailureKind::Interrupt]);

    let finished = runner.run_in(&experiment, "run");
    let evaluated = runner.evaluate(&experiment, "run", "test");
    assert_eq!(finished.status, Status::Completed, "{finished:?}");
    assert_eq!(evaluated.metric("test", "loss"), Some(finished.metric("test", "loss").unwrap()));
}

#[test]
fn whatever_is_wrong_with_an_experiment_is_its_result() {
    let digits = || Experiment::open(Lab::example("digits/experiment.toml"));
    for (experiment, words) in [
        (digits().set("training.epohcs", 1), "set(\"training.epohcs\")"),
        (digits().set("seed", None::<u8>).set("training.epochs", 1), "set(\"seed\")"),
        (Experiment::open("absent.toml"), "can't read absent.toml"),
        (Experiment::from_toml("\n[model"), "experiment:2"),
        (Experiment::from_toml("extends = 'absent.toml'"), "experiment:1: extends: can't read"),
        (Experiment::of_run("absent"), "holds no run"),
    ] {
        let result = Runner::new().check(&experiment);
        assert_eq!(result.status, Status::Invalid);
        let message = result.failure.unwrap().message;
        assert!(message.contains(words), "`{words}` is not in: {message}");
    }
}
