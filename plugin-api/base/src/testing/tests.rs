use orchestrator_abi::topic;

use super::*;
use crate::boundary::stand_in::Owned;
use crate::*;

/// Tells what it is told.
struct Parrot<const BACKGROUND: bool>(DataDescription);

impl<const BACKGROUND: bool> Handler for Parrot<BACKGROUND> {
    type Parameters = NoParameters;
    const BACKGROUND: bool = BACKGROUND;

    fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
        for event in EventKind::ALL {
            setup.subscribe(*event);
        }
        Ok(Self(setup.data().clone()))
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let failure = event.failure().map(|failure| (failure.kind, failure.phase, failure.message));
        let media = event.media().map(|record| (record.phase, record.media));
        event.record_text("told", &format!("{:?} {failure:?} {media:?}", event.phase()));
        event.record_text("matrices", &format!("{:?}", event.matrices()));
        let rows = event.gathered().map(|block| (block.typed_ids(), block.numbers("output")));
        let rows: Vec<_> = rows.map(|(ids, rows)| (ids, rows.map(|rows| rows.values))).collect();
        event.record_text("rows", &format!("{rows:?}"));
        event.record_sum("mean", 3.0, 1.0);
        event.record_sum("mean", 3.0, 2.0);
        if let Some(stage) = event.stage().map(str::to_owned) {
            event.freeze(&stage);
        }
        if let Some(rate) = event.learning_rate("sgd") {
            event.set_learning_rate("sgd", rate - 1.0);
        }
        Ok(())
    }
}

fn told(event: TestEvent) -> Reply {
    TestHandler::<Parrot<false>>::new(&TestSetup::new()).unwrap().send(&event).unwrap()
}

fn detail(name: &str, json: serde_json::Value) -> Reply {
    told(TestEvent::new(EventKind::RunEnd).with(topic::DETAIL, name, Owned::text(json)))
}

#[test]
fn a_later_hosts_task_dtype_and_keys_dont_keep_a_plugin_from_being_built() {
    let input = json!({ "dtype": "f8", "shape": [4], "new": 1 });
    let data = json!({ "fields": { "input": input }, "task": "ranking", "new": 1 });
    let mut offer = Offer::default();
    offer.set(topic::SETUP, "surroundings", Owned::text(json!({ "data": data, "new": 1 })));
    let built = Driver::<HandlerHooks<Parrot<false>>>::new(&TestSetup::new(), offer, None);
    let data = built.unwrap().hooks.0.0;
    assert_eq!(data.fields[INPUT], FieldDescription::new(DType::Unknown, vec![4]));
    assert_eq!(data.task, None);
}

#[test]
fn a_later_hosts_failures_phases_and_media_are_read_as_far_as_they_are_known() {
    let failure =
        json!({ "kind": "melted", "message": "hot", "phase": "tune", "sample_ids": [], "new": 1 });
    assert_eq!(
        detail("failure", failure).texts["told"],
        r#"None Some((Error, Some(Test), "hot")) None"#
    );

    let record = |kind: &str| {
        json!({
            "phase": "tune", "epoch": 1, "step": 1, "name": "n", "new": 1, kind: "x",
        })
    };
    assert_eq!(
        detail("media", record("text")).texts["told"],
        r#"None None Some((Test, Text("x")))"#
    );
    assert_eq!(detail("media", record("audio")).texts["told"], "None None None");

    let matrices = json!({ "cube": [[[1]]], "square": [[1, null]] });
    assert_eq!(detail("matrices", matrices).texts["matrices"], r#"{"square": [[1.0, NaN]]}"#);

    let mut event = TestEvent::new(EventKind::PhaseEnd);
    event.offer.phase = 99;
    assert_eq!(told(event.clone()).texts["told"], "Some(Test) None None");
    event.offer.event = 99;
    assert!(told(event).texts.is_empty());
}

#[test]
fn gathered_rows_reach_a_handler_and_its_records_are_weighed() {
    let event =
        TestEvent::new(EventKind::OutputsGathered).gathered_numbers("output", &[2], &[0.5, 2.0]);
    let reply = told(event.clone());
    assert_eq!(reply.texts["rows"], "[([Row(0), Row(1)], Some([0.5, 2.0]))]");
    assert_eq!(reply.metrics["mean"], 2.0);
    assert!(told(event.sample_ids(&["7", "b"])).texts["rows"].contains(r#"Name("7")"#));
}

#[test]
fn requests_last_and_are_refused_as_in_a_run() {
    let setup = TestSetup::new().learning_rate("sgd", 1.5).stages(&["critic"]);
    let event = TestEvent::new(EventKind::GradientsReady);
    let mut handler = TestHandler::<Parrot<false>>::new(&setup).unwrap();
    let reply = handler.send(&event.clone().stage("critic")).unwrap();
    assert_eq!((reply.learning_rates["sgd"], reply.frozen_stages.len()), (0.5, 1));
    let mut refusal = |event| handler.send(&event).unwrap_err().to_string();
    assert_eq!(refusal(event.clone()), "-0.5 is no learning rate");
    assert!(refusal(event.clone().stage("critc")).contains("did you mean `critic`"));

    let mut background = TestHandler::<Parrot<true>>::new(&setup).unwrap();
    assert!(!background.send(&event).unwrap().delivered);
    let reply = background.send(&TestEvent::new(EventKind::StepEnd)).unwrap();
    assert_eq!(reply, Reply { delivered: true, ..Reply::default() });
}

#[test]
fn the_run_folder_lasts_as_long_as_the_plugin() {
    let setup = TestSetup::new();
    let (handler, folder) = (TestHandler::<Parrot<false>>::new(&setup), setup.run_dir().to_owned());
    drop(setup);
    assert!(folder.is_dir());
    drop(handler);
    assert!(!folder.exists());
}
