//! Faults in the middle of a step, and whom they are blamed on.

use std::fs::{self, File};

use orchestrator_tests::{Signal, wait_for};

use super::rig::{Bits, Rig, With, assert_says, fault, held_in_step, in_step, table, unbroken};

#[test]
fn a_gradient_that_is_not_finite_is_blamed_on_its_rank() {
    for backend in ["auto", "gloo"] {
        let rig = Rig::new(3);
        let settings = [&format!("launch.backend={backend}"), "launch.bucket_mb=0.0001"];
        let failure =
            rig.failure(&rig.go(&[in_step("nan_gradient", 3, 2)], &settings), "non_finite");
        assert_eq!((&failure["rank"], &failure["saved_step"]), (&2.into(), &2.into()));
        assert_eq!(failure["sample_ids"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn rows_that_cannot_be_written_cost_no_completed_step() {
    let rig = Rig::with_tables(1, "[metrics.auroc]\nphases = ['train']");
    rig.write("train.csv", table("train", 4800));
    let limit = fault("model", "step", "limit_files").with("step", 1).with("amount", 60_000);
    let settings = ["training.batch_size=400", "checkpoint.snapshots=false"];
    let failure = rig.failure(&rig.go(&[limit], &settings), "error");
    assert_says(failure["message"].as_str().unwrap(), &["File too large"]);
    let step = failure["step"].as_u64().unwrap();
    assert!(step > 2 && failure["saved_step"] == step - 1, "{failure:#}");
}

#[test]
fn an_array_that_is_cut_short_is_named() {
    let rig = Rig::new(1);
    let values = (0..48 * 1024).map(|value| value as u8);
    rig.write("x", Vec::from_iter([0, 0, 8, 2, 0, 0, 0, 48, 0, 0, 4, 0].into_iter().chain(values)));
    rig.write("y", [&[0, 0, 8, 1, 0, 0, 0, 48][..], &[0, 1].repeat(24)].concat());
    let running = rig
        .begin_until_held(&held_in_step(3, 0), &["data={ train = { path = 'x', labels = 'y' } }"]);
    File::create(rig.path("x")).unwrap();
    rig.release();
    let failure = rig.failure(&running.finish(), "signal");
    assert_says(failure["message"].as_str().unwrap(), &["/x is read in place, and was cut short"]);
}

#[test]
fn ctrl_z_suspends_the_workers_too_and_costs_nothing() {
    let is_stopped =
        |pid: u32| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    let rig = Rig::with_tables(2, "[sweep]\nspace.seed.choices = [0]");
    for command in ["run", "sweep"] {
        let mut start = rig.command(&[command, "experiment.toml", "--run-dir", command]);
        start.env("TEST_FAULTS", format!("[{}]", in_step("hold", 3, 0)));
        let running = orchestrator_tests::Running::start(start);
        wait_for("a plugin to be held", || fs::remove_file(rig.path("held")).ok());
        let processes = rig.processes();
        assert_eq!(processes.iter().filter(|process| process.rank.is_some()).count(), 2);

        running.signal_group(Signal::SIGTSTP);
        wait_for("all to be stopped", || {
            processes.iter().all(|each| is_stopped(each.pid)).then_some(())
        });
        rig.release();
        running.signal_group(Signal::SIGCONT);
        let finished = running.finish().completed();
        if command == "run" {
            Bits::of(&finished).assert_same(unbroken(2));
        }
        fs::remove_file(rig.path("released")).unwrap();
    }
}
