//! Installing, fetching libtorch, `doctor` and `new`.

mod commands;
mod system;

use orchestrator_tests::{Finished, succeed};
use serde_json::Value;

/// What `doctor` says under `name`.
#[track_caller]
fn check<'a>(doctor: &'a Finished, name: &str) -> &'a Value {
    let checks = doctor.json["checks"].as_array().expect("checks");
    let found = checks.iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {:#}", doctor.json))
}

#[track_caller]
fn assert_holds(text: &Value, words: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "`{words}` is not in {text}");
}
