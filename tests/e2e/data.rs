//! The wiring of what `orchestrator/data` tests by itself. `tests/python` has the comparisons with
//! torchvision.

use std::fs;

use orchestrator_tests::{Lab, json_lines, plugin};

use crate::spine::support::{assert_near, names_in};

fn with_dataset(lab: &Lab, others: &str) {
    let train = format!("plugin = {:?}, type = 'ahead', samples = 40", plugin("test-probe"));
    let experiment = format!(
        "model = {{ type = 'mlp', hidden = [64], dropout = 0.5 }}
         training = {{ batch_size = 4, epochs = 2 }}
         data.train = {{ {train} }}
         {others}"
    );
    lab.write("e.toml", experiment);
}

#[test]
fn a_dataset_that_allows_it_is_read_ahead_to_the_same_bits() {
    let lab = Lab::new();
    with_dataset(&lab, "data.valid.fraction = 0.2");
    let [inline, ahead] = ["0", "2"].map(|loaders| {
        let set = format!("--set=launch.loaders={loaders}");
        let run = lab.run(&["run", "e.toml", "--run-dir", loaders, &set]).completed();
        lab.run(&["predict", loaders, "--split=train", "--output=rows.jsonl"]).completed();
        let rows = json_lines(lab.path("rows.jsonl"));
        (
            run.weights(),
            rows.iter().filter(|row| row["id"].as_str().unwrap().starts_with("ahead")).count(),
        )
    });
    assert_eq!(inline.0, ahead.0);
    // All but the first batch.
    assert_eq!([inline.1, ahead.1], [0, 28]);

    with_dataset(&lab, "");
    let failed =
        lab.run(&["run", "e.toml", "--set=data.train.fails_at=21", "--set=training.shuffle=false"]);
    assert_eq!(failed.json["failure"]["saved_step"], 5, "{}", failed.stderr);
    assert_eq!(failed.json["failure"]["sample_ids"], serde_json::json!([20, 21, 22, 23]));
}

#[test]
fn files_are_scored_by_the_classes_of_a_dataset_that_trains() {
    let lab = Lab::new();
    with_dataset(&lab, "data.test = { path = 'odd-*.csv', target = 'y' }");
    lab.write("odd-1.csv", "a,b,y\n0.5,1,odd\n");
    lab.write("odd-2.csv", "a,b,y\n0.25,1,1\n");
    let run = lab.run(&["run", "e.toml", "--run-dir", "run"]).completed();
    lab.run(&["predict", "run", "--split=test", "--output=rows.jsonl"]).completed();
    let rows = json_lines(lab.path("rows.jsonl"));
    let loss = |row: &serde_json::Value| {
        let [even, odd] = [0, 1].map(|class| row["output"][class].as_f64().unwrap());
        (even - odd).exp().ln_1p()
    };
    assert_near(run.metric("test", "loss"), (loss(&rows[0]) + loss(&rows[1])) / 2.0);
    lab.run(&["run", "e.toml", "--set=data.test.normalize=standard"])
        .refused(&["train is a dataset"]);
}

#[test]
fn a_run_on_a_list_of_parts_moves_with_them_and_notices_a_new_one() {
    let lab = Lab::new();
    for part in ["a/1.csv", "a/more-2.csv"] {
        lab.write(part, "x,note,y\n0,=1+1,0\n1,b,1\n");
    }
    let data = "data.train = { path = ['1.csv', 'more-*.csv'], target = 'y', text = 'note' }";
    lab.write("a/e.toml", format!("model.type = 'mlp'\n{data}"));
    lab.run(&["run", "a/e.toml", "--run-dir=a/run"]).completed();
    fs::rename(lab.path("a"), lab.path("b")).unwrap();
    lab.run(&["predict", "b/run", "--split=train", "--output=rows.csv"]).completed();
    assert_eq!(lab.read("rows.csv").matches("'=1+1").count(), 2);
    lab.run(&["predict", "b/run", "--split=train", "--output=b/more-2.csv"])
        .refused(&["the run needs"]);
    lab.write("b/more-3.csv", "x,note,y\n1,c,1\n");
    lab.run(&["resume", "b/run", "--set=training.epochs=2"])
        .refused(&["data.train", "its samples"]);
}

#[test]
#[ignore = "slow; make test-system"]
fn the_ranks_share_one_parse_of_a_large_table() {
    let lab = Lab::new();
    let padding = "x".repeat(200);
    lab.write(
        "t.csv",
        format!("a,pad,y\n{}", format!("0.5,{padding},0\n1.5,{padding},1\n").repeat(45_000)),
    );
    let data = "data.train = { path = 't.csv', target = 'y', features = 'a' }";
    lab.write("e.toml", format!("model.type = 'mlp'\ntraining.max_steps = 1000000000\n{data}"));
    let _running = lab.start(&["run", "e.toml", "--processes=2"]);
    let maps = |rank| fs::read_to_string(format!("/proc/{}/maps", lab.worker(rank).pid)).unwrap();
    orchestrator_tests::wait_for("the maps", || {
        [0, 1].map(maps).iter().all(|it| it.contains("/features")).then_some(())
    });
    assert_eq!(names_in(lab.path("data-cache")).len(), 1);
}
