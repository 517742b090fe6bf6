//! The run context that snippets take for granted.

use std::fs;
use std::os::unix::fs::symlink;

use orchestrator_tests::{Finished, Lab, plugin, succeed};
use serde_json::Value;

use crate::spine::support::{TINY, tiny, with_settings};

/// A lab whose `train.csv` and `test.csv` are the digits.
pub fn digits() -> Lab {
    let lab = Lab::new();
    for split in ["train.csv", "test.csv"] {
        fs::copy(Lab::example(&format!("digits/{split}")), lab.path(split)).unwrap();
    }
    lab
}

/// A tiny lab in which `folder`, where a page has a crate, is the library of the pages' plugins.
pub fn with_crate(folder: &str) -> Lab {
    let lab = tiny();
    symlink(plugin("test-probe"), lab.path(folder)).unwrap();
    lab
}

/// Writes `experiment.toml`: the tiny one, with the fragments' tables in place of its own.
pub fn write_experiment(lab: &Lab, fragments: &[&str]) {
    let mut tables = toml::Table::new();
    for text in [TINY, "launch.threads = 1"].iter().chain(fragments) {
        tables.extend(text.parse::<toml::Table>().unwrap());
    }
    lab.write("experiment.toml", tables.to_string());
}

#[track_caller]
pub fn train(lab: &Lab, fragments: &[&str], settings: &[&str]) -> Finished {
    write_experiment(lab, fragments);
    lab.run(&with_settings(&["run", "experiment.toml"], settings)).completed()
}

/// The JSON values that a script prints.
#[track_caller]
pub fn printed(lab: &Lab, script: &str) -> Vec<Value> {
    let output = succeed(&mut lab.shell(script));
    serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect()
}

/// The same keys and types at every depth. A sample's key `…` stands for all that it leaves out.
#[track_caller]
pub fn assert_shaped_like(real: &Value, sample: &Value) {
    match (real, sample) {
        (Value::Object(real), Value::Object(sample)) => {
            let is_whole = !sample.contains_key("…");
            assert!(!is_whole || real.len() == sample.len(), "{real:#?} is not like {sample:#?}");
            for (key, sample) in sample.iter().filter(|(key, _)| *key != "…") {
                assert_shaped_like(real.get(key).expect(key), sample);
            }
        }
        (Value::Array(real), Value::Array(sample)) => assert_shaped_like(&real[0], &sample[0]),
        _ => {
            let kind = std::mem::discriminant;
            assert!(kind(real) == kind(sample), "{real} is not like {sample}");
        }
    }
}
