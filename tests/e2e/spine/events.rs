//! What `docs/events.md` promises.

use orchestrator_tests::{Finished, Page};
use orchestrator_vocabulary::EventKind;
use serde_json::{Value, json};

use super::support::{assert_near, handler, names_in, probe, recorded, run, tiny};

/// Event, phase, epoch, step and batch.
const SEQUENCE: &str = "
    run_start - 0 0 0
    epoch_start - 1 0 0
    phase_start train 1 0 0
    batch_start train 1 1 1, batch_end train 1 1 1, gradients_ready train 1 1 0, step_end train 1 \
                        1 0
    batch_start train 1 2 2, batch_end train 1 2 2, gradients_ready train 1 2 0, step_end train 1 \
                        2 0
    phase_end train 1 2 0, phase_scored train 1 2 0
    phase_start valid 1 2 0, batch_start valid 1 2 1, batch_end valid 1 2 1
    outputs_gathered valid 1 2 0, phase_end valid 1 2 0, phase_scored valid 1 2 0
    epoch_end - 1 2 0
    checkpoint_saved - 1 2 0
    epoch_start - 2 2 0
    phase_start train 2 2 0
    batch_start train 2 3 1, batch_end train 2 3 1, gradients_ready train 2 3 0, step_end train 2 \
                        3 0
    batch_start train 2 4 2, batch_end train 2 4 2, gradients_ready train 2 4 0, step_end train 2 \
                        4 0
    phase_end train 2 4 0, phase_scored train 2 4 0
    phase_start valid 2 4 0, batch_start valid 2 4 1, batch_end valid 2 4 1
    outputs_gathered valid 2 4 0, phase_end valid 2 4 0, phase_scored valid 2 4 0
    epoch_end - 2 4 0
    checkpoint_saved - 2 4 0
    phase_start test 2 4 0, batch_start test 2 4 1, batch_end test 2 4 1
    phase_end test 2 4 0, phase_scored test 2 4 0
    run_end - 2 4 0";

fn expected(sequence: &str) -> Vec<&str> {
    sequence.trim().split([',', '\n']).map(str::trim).collect()
}

fn moments(run: &Finished, table: &str, rank: u32) -> Vec<String> {
    let moment = |line: &Value| {
        let [event, phase] = ["event", "phase"].map(|key| line[key].as_str().unwrap_or("-"));
        format!("{event} {phase} {} {} {}", line["epoch"], line["step"], line["batch"])
    };
    recorded(run, table, rank).iter().map(moment).collect()
}

fn subscriptions(events: &[&str]) -> String {
    let tables: Vec<_> = events.iter().map(|event| format!("{{ event = {event:?} }}")).collect();
    format!("on = [{}]", tables.join(", "))
}

/// `key` of each line of `event`.
fn at(lines: &[Value], event: &str, key: &str) -> Value {
    let lines = lines.iter().filter(|line| line["event"] == event);
    lines.map(|line| line.pointer(key).cloned().unwrap_or_default()).collect()
}

#[test]
fn events_come_in_the_documented_order_with_what_each_can_read() {
    let inline_only = ["batch_start", "batch_end", "gradients_ready", "outputs_gathered"];
    let names = EventKind::ALL.iter().map(|event| event.name());
    let plain: Vec<_> = names.filter(|name| !inline_only.contains(name)).collect();
    let (lab, recorder) = (tiny(), handler("recorder", "gather = 'valid'"));
    let run = run(&lab, 2, &[&recorder, &handler("watcher", &subscriptions(&plain))]).completed();

    let without = |events: &[&str]| {
        let mut all = expected(SEQUENCE);
        all.retain(|moment| !events.iter().any(|event| moment.starts_with(event)));
        all
    };
    assert_eq!(moments(&run, "recorder", 0), without(&[]));
    assert_eq!(moments(&run, "recorder", 1), without(&["outputs_gathered"]));
    assert_eq!(moments(&run, "watcher", 0), without(&inline_only));

    let [first, second] = [0, 1].map(|rank| recorded(&run, "recorder", rank));
    assert!(first.iter().all(|line| line["leader"] == true));
    assert!(second.iter().all(|line| line["leader"] == false));
    let ids = json!([["1"], ["3"], ["1"], ["1"], ["3"], ["1"], ["1"]]);
    assert_eq!(at(&second, "batch_start", "/ids"), ids);
    assert_eq!(at(&second, "batch_end", "/has_output"), json!(vec![true; 7]));
    assert_eq!(at(&second, "gradients_ready", "/gradients"), json!([4, 4, 4, 4]));
    assert_eq!(at(&first, "outputs_gathered", "/gathered"), json!([["0", "1"], ["0", "1"]]));
    assert_eq!(at(&second, "checkpoint_saved", "/checkpoint")[1], run.json["checkpoints"]["last"]);
    let watched = recorded(&run, "watcher", 0);
    for event in ["step_end", "phase_end", "phase_scored"] {
        assert_eq!(at(&first, event, "/metrics"), at(&second, event, "/metrics"));
        assert_eq!(at(&first, event, "/metrics"), at(&watched, event, "/metrics"));
    }
    assert_eq!(at(&second, "phase_scored", "/metrics")[4], run.json["metrics"]["test"]);
    let own = |lines| at(lines, "batch_end", "/metrics/loss")[0].as_f64().unwrap();
    let reduced = at(&first, "step_end", "/metrics/loss")[0].as_f64().unwrap();
    assert_ne!(own(&first), own(&second));
    assert_near(reduced, (own(&first) + own(&second)) / 2.0);
}

#[test]
fn a_subscription_narrows_by_phase_and_every() {
    let on = "on = [
        { event = 'step_end', every = 3 },
        { event = 'batch_end', phase = 'train', every = 2 },
        { event = 'batch_start', phase = 'test' },
        { event = 'phase_end', phase = 'valid', every = 2 },
        { event = 'epoch_start', every = 3 },
        { event = 'checkpoint_saved', every = 4 },
        { event = 'run_end', every = 1000 },
    ]";
    let lab = tiny();
    let run = run(&lab, 1, &[&handler("recorder", on), "training.epochs=3"]).completed();
    let sequence = "
        batch_end train 1 2 2, step_end train 2 3 0, batch_end train 2 4 2, phase_end valid 2 4 0
        checkpoint_saved - 2 4 0, epoch_start - 3 4 0, batch_end train 3 6 2, step_end train 3 6 0
        batch_start test 3 6 1, run_end - 3 6 0";
    assert_eq!(moments(&run, "recorder", 0), expected(sequence));
}

#[test]
fn accumulated_batches_share_a_step_and_a_validation_may_come_within_an_epoch() {
    let on = subscriptions(&["batch_end", "step_end", "phase_start", "phase_end"]);
    let training = "training={ batch_size = 1, eval_batch_size = 2, accumulate = 3, \
                    validate_every = '1 step' }";
    let lab = tiny();
    let run = run(&lab, 1, &[&handler("recorder", &on), training]).completed();
    let sequence = "
        phase_start train 1 0 0
        batch_end train 1 1 1, batch_end train 1 1 2, batch_end train 1 1 3, step_end train 1 1 0
        phase_start valid 1 1 0, batch_end valid 1 1 1, phase_end valid 1 1 0
        batch_end train 1 2 4, step_end train 1 2 0, phase_end train 1 2 0
        phase_start valid 1 2 0, batch_end valid 1 2 1, phase_end valid 1 2 0
        phase_start test 1 2 0, batch_end test 1 2 1, phase_end test 1 2 0";
    assert_eq!(moments(&run, "recorder", 0), expected(sequence));
}

#[test]
fn what_the_model_records_is_there_for_handlers_at_the_same_event() {
    let events: Vec<_> = EventKind::ALL.iter().map(|event| event.name()).collect();
    let (lab, model) = (tiny(), probe("model", "probe", &format!("hooks = {events:?}")));
    let run = run(&lab, 2, &[&model, &handler("recorder", "gather = 'valid'")]).completed();
    assert_eq!(moments(&run, "recorder", 0), expected(SEQUENCE));
    for line in [0, 1].into_iter().flat_map(|rank| recorded(&run, "recorder", rank)) {
        let name = format!("from_{}", line["event"].as_str().unwrap());
        assert_eq!(line["metrics"][name], 100.0 + line["step"].as_f64().unwrap(), "{line}");
    }
    // Steps 3 and 4 make the last epoch.
    for name in ["from_batch_start", "from_batch_end", "from_gradients_ready", "from_step_end"] {
        assert_eq!(run.metric("train", name), 103.5, "{name}");
    }
    assert_eq!(run.metric("train", "from_phase_end"), 104.0);
}

#[test]
fn a_request_of_one_rank_takes_effect_on_all() {
    let actor = |table, does| probe(table, "actor", &format!("rank = 1, {does}"));
    let settings: [&str; 6] = [
        &actor("handlers.save", "does = 'save', step = 1"),
        &actor("handlers.rate", "does = 'zero_rate', step = 1"),
        &actor("handlers.stop", "does = 'stop', step = 3"),
        &handler("recorder", &subscriptions(&["step_end"])),
        "training.epochs=5",
        "checkpoint.keep=all",
    ];
    let lab = tiny();
    let run = run(&lab, 2, &settings).completed();
    assert_eq!((&run.json["stop_reason"], &run.json["steps"]), (&json!("handler"), &json!(3)));
    for lines in [0, 1].map(|rank| recorded(&run, "recorder", rank)) {
        assert_eq!(at(&lines, "step_end", "/step"), json!([1, 2, 3]));
        assert_eq!(at(&lines, "step_end", "/lr"), json!([0.1, 0.0, 0.0]));
    }
    let saved = run.run_dir().join("checkpoints");
    assert_eq!(names_in(&saved), ["step-00000001", "step-00000002", "step-00000003"]);
    let first = orchestrator_tests::read_tensors(saved.join("step-00000001/model.safetensors"));
    assert_eq!(run.weights(), first);
}

#[test]
fn a_subscription_that_can_never_be_served_is_refused() {
    let lab = tiny();
    run(&lab, 1, &[&handler("watcher", &subscriptions(&["batch_end"]))]).refused(&[
        "handlers.watcher",
        "background",
        "batch_end",
    ]);
    run(&lab, 1, &[&handler("recorder", "on = [{ event = 'step_end', every = 0 }]")])
        .refused(&["recorder", "every"]);
}

#[test]
fn the_page_gives_every_event_its_number() {
    let page = Page::read("docs/events.md").prose;
    for event in EventKind::ALL {
        assert!(page.contains(&format!("| {} | `{event}` |", *event as u32)), "{event}");
    }
}
