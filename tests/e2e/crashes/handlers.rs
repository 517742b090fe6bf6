//! Handlers that fail: inline, at the exception itself, and in an observer.

use serde_json::{Value, json};

use super::rig::*;

/// Named to come before `witness` and, in the file, after it.
const BYSTANDER: &str = "[handlers.bystander]\ntype = 'inline'\nplugin = 'HANDLERS'\n";

fn steps_heard(rig: &Rig, handler: &str, rank: u32) -> Vec<u64> {
    let lines = rig.heard(handler, "step_end").into_iter().filter(|line| line["rank"] == rank);
    lines.map(|line| line["step"].as_u64().unwrap()).collect()
}

#[test]
fn a_failing_handler_costs_no_step_and_gets_its_event_again() {
    for processes in [1, 2] {
        let (rig, rank) = (Rig::with_tables(processes, BYSTANDER), processes - 1);
        let fails = |handler, action, step: u64| {
            [fault(handler, "step_end", action).with("step", step).with("rank", rank)]
        };
        let finished = rig.go(&fails("bystander", "error", 2), &[]);
        assert_eq!(rig.failure(&finished, "error")["saved_step"], 2);
        assert_says(finished.message(), &["bystander", "step_end", "an injected error"]);
        assert_eq!(rig.exception_seen_by("bystander")["steps_seen"], 1);
        assert_eq!(rig.exception_seen_by("witness")["steps_seen"], 2);

        let finished = rig.go(&fails("witness", "panic", 4), &[]);
        assert_eq!(rig.failure(&finished, "panic")["saved_step"], 4);
        assert_eq!(steps_heard(&rig, "bystander", 0), [2, 3, 4]);
        assert_eq!(steps_heard(&rig, "witness", 0), [3, 4]);
        rig.finish_as_if_unbroken();
    }
}

#[test]
#[ignore = "slow; make test-system"]
fn a_handler_may_die_at_any_event() {
    let rig = Rig::new(2);
    let deaths = [
        ("run_start", None, "error", "error", 0),
        ("batch_end", Some(3), "panic", "panic", 2),
        ("step_end", Some(4), "segfault", "signal", 4),
        ("checkpoint_saved", Some(6), "abort", "signal", 6),
        ("phase_scored", Some(12), "error", "error", 12),
    ];
    for (event, step, action, kind, saved) in deaths {
        let death = fault("witness", event, action).with("step", step).with("rank", 0);
        assert_eq!(rig.failure(&rig.go(&[death], &[]), kind)["saved_step"], saved, "{event}");
    }
    rig.finish_as_if_unbroken();
}

#[test]
fn a_handler_that_hangs_is_rebuilt_to_hear_of_it() {
    let rig = Rig::new(1);
    let finished = rig.go(&[fault("witness", "step_end", "hang").with("step", 4)], &[SHORT_STALL]);
    assert_eq!(rig.failure(&finished, "stall")["saved_step"], 4);
    assert_eq!(rig.exception_seen_by("witness")["steps_seen"], 3);
    rig.finish_as_if_unbroken();
}

#[test]
#[ignore = "slow; make test-system"]
fn trouble_at_the_exception_costs_no_checkpoint_and_hides_no_cause() {
    let rig = Rig::with_tables(1, &format!("{BYSTANDER}{WITH_OBSERVER}"));
    let troubles = [
        ("error", "failed in exception"),
        ("panic", "panicked in exception"),
        ("hang", "gave up waiting for handlers.bystander"),
        ("segfault", "winding up was killed by SIGSEGV"),
    ];
    for (step, (action, warning)) in (2..).zip(troubles) {
        let faults = [in_step("panic", step, 0), fault("bystander", "exception", action)];
        let finished = rig.go(&faults, &["launch.grace=6s"]).with_code(1);
        assert_says(finished.message(), &["model", "an injected panic"]);
        assert_says(&finished.stderr, &[warning]);
        assert_eq!(rig.saved_steps().pop(), Some(step - 1));
        assert_eq!(rig.exception_seen_by("watcher")["failure"], finished.json["failure"]);
        // A segfault takes the process's other handlers with it.
        if action != "segfault" {
            rig.failure(&finished, "panic");
        }
    }
    rig.finish_as_if_unbroken();
}

#[test]
fn a_background_handlers_trouble_costs_only_a_warning() {
    let troubles = [
        ("error", "step_end", "further failures are only logged"),
        ("panic", "new", "an injected panic"),
        ("segfault", "step_end", "handlers.segfault was killed by SIGSEGV"),
        ("hang", "run_start", "handlers.hang was still busy"),
    ];
    let tables = troubles.map(|(name, ..)| WITH_OBSERVER.replace("watcher", name)).concat();
    let rig = Rig::with_tables(1, &(tables + WITH_OBSERVER));
    let faults = troubles.map(|(action, hook, _)| fault(action, hook, action));
    let finished = rig.go(&faults, &["launch.grace=6s"]).completed();
    assert_says(&finished.stderr, &troubles.map(|(.., warning)| warning));
    assert_eq!(finished.stderr.matches("an injected error").count(), 1);
    Bits::of(&finished).assert_same(unbroken(1));
    assert_eq!(steps_heard(&rig, "watcher", 0), Vec::from_iter(1..=STEPS));
    assert_eq!(rig.heard("watcher", "run_end")[0]["failure"], Value::Null);
    assert_eq!(rig.heard("error", "run_end").len(), 1);
    rig.assert_tidy();
}

#[test]
fn a_stop_that_one_rank_asks_for_stops_both_at_one_step() {
    let rig = Rig::new(2);
    let stop = fault("witness", "batch_end", "stop").with("step", 4).with("rank", 1);
    let result = rig.go(&[stop], &[]).completed().json;
    assert_eq!(json!([result["stop_reason"], result["steps"]]), json!(["handler", 4]));
    assert_eq!([0, 1].map(|rank| steps_heard(&rig, "witness", rank)), [[1, 2, 3, 4]; 2]);
}
