//! A tiny run of the `painter` model: 3 epochs of 4 steps, with 2 batches of validation and of
//! test.

use std::fs;

use orchestrator_tests::{Finished, Lab, Running, json_lines, plugin};
use serde_json::Value;

/// `tables` are added to the experiment; `RECORDER` in them stands for the test plugins' library.
pub fn lab(tables: &str) -> Lab {
    let lab = Lab::new();
    let rows = |count| {
        String::from_iter((0..count).map(|row| format!("{row},{}\n", ["<cat>", "dog"][row % 2])))
    };
    lab.write("train.csv", format!("x,label\n{}", rows(8)));
    lab.write("other.csv", format!("x,label\n{}", rows(4)));
    let experiment = format!(
        r#"
        name = "paint"
        model = {{ plugin = RECORDER, type = "painter" }}
        training = {{ epochs = 3, batch_size = 2, log_every = 2, test_with = "last" }}
        checkpoint = {{ every = "2 steps", keep = "all" }}
        launch = {{ threads = 1, grace = "10m" }}
        losses.cross_entropy = {{}}
        metrics.confusion_matrix = {{}}
        optimizers.sgd = {{ lr = 0.01 }}
        variables = {{ nested = {{ depth = 2 }} }}
        [data]
        target = "label"
        train = {{ path = "train.csv" }}
        valid = {{ path = "other.csv" }}
        test = {{ path = "other.csv" }}
        {tables}
        "#
    );
    lab.write(
        "paint.toml",
        experiment.replace("RECORDER", &format!("{:?}", plugin("test-recorder"))),
    );
    lab
}

pub const SCRIBE: &str = "[handlers.scribe]\nplugin = RECORDER\n";

/// Starts the run in the folder `run`, or continues it.
pub fn start(lab: &Lab, settings: &[&str]) -> Running {
    let mut arguments = vec!["run", "paint.toml", "--run-dir", "run", "--resume"];
    arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    lab.start(&arguments)
}

#[track_caller]
pub fn run(lab: &Lab, settings: &[&str]) -> Finished {
    start(lab, settings).finish()
}

/// As if the machine had been lost before the later checkpoints were saved.
pub fn lose_checkpoints_after(lab: &Lab, step: u64) {
    // A run that was killed has no result.
    let _ = std::fs::remove_file(lab.path("run/result.json"));
    for entry in fs::read_dir(lab.path("run/checkpoints")).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if name.strip_prefix("step-").is_some_and(|number| number.parse::<u64>().unwrap() > step) {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
}

pub fn media(lab: &Lab) -> Vec<Value> {
    json_lines(lab.path("run/media.jsonl"))
}

/// The steps and values of a metric in `metrics.jsonl`; `series` is `step` or a phase.
pub fn logged(lab: &Lab, series: &str, name: &str) -> Vec<(u64, f64)> {
    let (phase, scope) = if series == "step" { ("train", "step") } else { (series, "epoch") };
    let records = json_lines(lab.path("run/metrics.jsonl"));
    let own = records.iter().filter(|record| record["phase"] == phase && record["scope"] == scope);
    own.filter_map(|record| record["step"].as_u64().zip(record["metrics"][name].as_f64())).collect()
}
