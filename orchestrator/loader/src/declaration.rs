//! Reading what a plugin declares. One built for a later minor version may name events and
//! phases that this host doesn't have; they are left out.

use std::error::Error;

use orchestrator_vocabulary::{Declaration, EventKind, Phase};
use serde_json::Value;

pub fn read(json: &str) -> Result<Declaration, Box<dyn Error>> {
    let mut tree: Value = serde_json::from_str(json)?;
    if let Some(Value::Array(subscriptions)) = tree.get_mut("subscriptions") {
        subscriptions.retain(|each| {
            each["event"].as_str().is_none_or(|name| EventKind::from_name(name).is_some())
                && each["phase"].as_str().is_none_or(|name| Phase::from_name(name).is_some())
        });
    }
    if let Some(Value::Object(gather)) = tree.get_mut("gather") {
        gather.retain(|phase, _| Phase::from_name(phase).is_some());
    }
    let declaration: Declaration = serde_json::from_value(tree)?;
    match declaration.subscriptions.iter().find(|subscription| subscription.every == 0) {
        Some(never) => Err(format!("`every` must be at least 1, for {}", never.event).into()),
        None => Ok(declaration),
    }
}
