//! Every way of dying, one after another in one run, on each kind of rank.

use orchestrator_tests::{Signal, send, wait_for};
use serde_json::{Value, json};

use super::rig::*;

/// The action, the failure's kind, its signal, and words of its message.
const INJECTED: [(&str, &str, Option<Signal>, &str); 7] = [
    ("error", "error", None, "an injected error"),
    ("panic", "panic", None, "an injected panic"),
    ("mismatch", "panic", None, "libtorch: size mismatch"),
    ("nan", "non_finite", None, "`cross_entropy` is NaN"),
    ("segfault", "signal", Some(Signal::SIGSEGV), "invalid memory access"),
    ("abort", "signal", Some(Signal::SIGABRT), "aborted"),
    ("hang", "stall", None, "no progress for 3s"),
];

struct Victim {
    rig: Rig,
    rank: u32,
    saved: u64,
}

impl Victim {
    fn next_step(&self) -> u64 {
        self.saved + 3
    }

    /// Checks a death in `next_step`.
    #[track_caller]
    fn died(&mut self, failure: &Value, signal: Option<Signal>) {
        let (rig, step) = (&self.rig, self.next_step());
        let place = ["rank", "step", "phase", "signal"].map(|key| &failure[key]);
        assert_eq!(json!(place), json!([self.rank, step, "train", signal.map(|each| each as i32)]));
        assert_eq!(failure["sample_ids"].as_array().unwrap().len() as u32, 8 / rig.processes);
        assert_eq!(rig.exception_seen_by("watcher")["failure"], *failure);

        // The chaos test, whose steps take a known time, holds snapshots to their second.
        let is_rescued = signal.is_some() && rig.processes == 1;
        let validated = (step - 1) / STEPS_PER_EPOCH * STEPS_PER_EPOCH;
        let least = if is_rescued { self.saved.max(validated) } else { step - 1 };
        self.saved = failure["saved_step"].as_u64().unwrap();
        assert!((least..step).contains(&self.saved), "{failure:#}");
        assert_eq!(rig.exception_seen_by("witness")["steps_seen"], self.saved);
        let living = rig.processes - u32::from(signal.is_some() && !is_rescued);
        assert_eq!(rig.heard("witness", "run_end").len() as u32, living);
    }

    /// Checks a stop that was asked for during `next_step`.
    #[track_caller]
    fn stopped(&mut self) {
        let (rig, held) = (&self.rig, self.next_step());
        self.saved = rig.saved_steps().pop().unwrap();
        assert!(self.saved >= held);
        assert_eq!(rig.last_step_heard(), Some(self.saved));
        assert_eq!(rig.exception_seen_by("witness")["failure"]["saved_step"], self.saved);
        assert_eq!(rig.exception_seen_by("watcher")["failure"]["kind"], "interrupt");
        assert_eq!(rig.heard("witness", "run_end").len() as u32, rig.processes);
    }
}

fn dies_in_every_way(processes: u32, rank: u32) {
    let mut victim = Victim { rig: Rig::with_tables(processes, WITH_OBSERVER), rank, saved: 0 };
    for (action, kind, signal, words) in INJECTED {
        let settings = if action == "hang" { &[SHORT_STALL][..] } else { &[] };
        let finished = victim.rig.go(&[in_step(action, victim.next_step(), rank)], settings);
        let failure = victim.rig.failure(&finished, kind);
        assert_says(finished.message(), &[words]);
        victim.died(&failure, signal);
    }

    let running = victim.rig.begin_until_held(&held_in_step(victim.next_step(), rank), &[]);
    send(victim.rig.worker(rank).pid, Signal::SIGKILL);
    victim.died(&victim.rig.failure(&running.finish(), "signal"), Some(Signal::SIGKILL));

    let running = victim.rig.begin_until_held(&held_in_step(victim.next_step(), rank), &[]);
    send(victim.rig.worker(rank).pid, Signal::SIGTERM);
    wait_to_say(&running, "saving and stopping");
    victim.rig.release();
    victim.rig.failure(&running.finish().with_code(143), "interrupt");
    victim.stopped();

    let rig = &victim.rig;
    let running = rig.begin_until_held(&held_in_step(victim.next_step(), rank), &[]);
    // An observer that never heard of the run's start has no end to tell of.
    wait_for("the observer", || rig.heard("watcher", "run_start").pop());
    running.signal(Signal::SIGKILL);
    let log = format!("run/logs/rank-{rank}.log");
    wait_for("the rank to notice", || rig.read(&log).contains("supervisor is gone").then_some(()));
    rig.release();
    assert_eq!(running.wait().0, None);
    rig.wait_for_all_to_exit();
    rig.assert_tidy();
    assert_eq!(rig.exception_seen_by("witness")["failure"]["message"], "the supervisor was killed");
    victim.stopped();

    victim.rig.finish_as_if_unbroken();
}

#[test]
fn the_only_rank() {
    dies_in_every_way(1, 0);
}

#[test]
#[ignore = "slow; make test-system"]
fn the_first_of_two() {
    dies_in_every_way(2, 0);
}

#[test]
fn the_second_of_two() {
    dies_in_every_way(2, 1);
}

#[test]
#[ignore = "slow; make test-system"]
fn the_first_of_four() {
    dies_in_every_way(4, 0);
}

#[test]
#[ignore = "slow; make test-system"]
fn the_third_of_four() {
    dies_in_every_way(4, 2);
}

#[test]
fn all_ranks_at_once() {
    let rig = Rig::new(2);
    let running = rig.begin_until_held(&held_in_step(15, 0), &[]);
    let ranks = [0, 1].map(|rank| rig.worker(rank).pid);
    ranks.into_iter().for_each(stop);
    ranks.into_iter().for_each(|pid| send(pid, Signal::SIGKILL));
    let failure = rig.failure(&running.finish(), "signal");
    assert!((12..15).contains(&failure["saved_step"].as_u64().unwrap()), "{failure:#}");
    assert!(rig.path("run/logs/rescue.log").exists());
    rig.finish_as_if_unbroken();
}

#[test]
fn a_rescue_puts_frozen_parameters_back_among_the_others() {
    let (rig, settings) = (Rig::new(1), ["optimizers.adam.match=last.*", "training.epochs=3"]);
    let running = rig.begin_until_held(&held_in_step(15, 0), &settings);
    send(rig.worker(0).pid, Signal::SIGKILL);
    let killed = running.finish().with_code(1);
    assert!(killed.json["failure"]["saved_step"].as_u64() >= Some(12));
    let (resumed, other) = (rig.go(&[], &settings).completed(), Rig::new(1));
    Bits::of(&resumed).assert_same(&Bits::of(&other.go(&[], &settings).completed()));
}

#[test]
fn an_uncaught_cpp_exception_and_a_call_of_exit() {
    let rig = Rig::new(1);
    let thrown = rig.go(&[in_step("throw", 8, 0)], &[]);
    assert_eq!(rig.failure(&thrown, "signal")["signal"], Signal::SIGABRT as i32);
    assert_says(thrown.message(), &["C++ exception"]);
    let exited = rig.go(&[in_step("exit", 14, 0)], &[]);
    assert!(rig.failure(&exited, "error")["saved_step"].as_u64() >= Some(12));
    assert_says(exited.message(), &["rank 0 exited by itself, with status 7"]);
    rig.finish_as_if_unbroken();
}

#[test]
fn the_rescue_needs_neither_model_nor_data_and_loses_under_a_second() {
    let rig = Rig::new(1);
    std::fs::copy(orchestrator_tests::plugin("test-faults"), rig.path("model.so")).unwrap();
    // Nothing but the clock causes a snapshot in this one long epoch.
    let settings = ["model.plugin=./model.so", "training.batch_size=1", "model.plain=true"];
    let slow = fault("model", "step", "sleep").with("amount", 100);
    let running = rig.begin_until_held(&[in_step("hold", 25, 0), slow], &settings);
    for name in ["model.so", "train.csv", "valid.csv", "test.csv"] {
        std::fs::remove_file(rig.path(name)).unwrap();
    }
    send(rig.worker(0).pid, Signal::SIGKILL);
    let finished = running.finish();
    let lost = 24 - rig.failure(&finished, "signal")["saved_step"].as_u64().unwrap();
    assert!(lost * 100 < MOST_LOST_MS, "{:#}", finished.json);
}

#[test]
fn without_snapshots_the_only_rank_falls_back_to_its_last_checkpoint() {
    let rig = Rig::new(1);
    let settings = ["checkpoint.snapshots=false"];
    let finished = rig.go(&[in_step("segfault", 11, 0)], &settings);
    assert_eq!(rig.failure(&finished, "signal")["saved_step"], 6);
    assert_eq!(finished.json["timing"]["snapshots"], 0);
    rig.finish_as_if_unbroken();
}
