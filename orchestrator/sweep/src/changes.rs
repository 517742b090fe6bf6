//! What may change when a sweep is resumed: nothing that would make old and new trials unlike.

use std::collections::BTreeSet;

use orchestrator_config::options::data::SplitOptions;
use orchestrator_vocabulary::Invalid;
use toml::{Table, Value};

/// The keys of the paths that have changed, or the first change that can't be honoured.
pub fn compare(saved: &Table, wanted: &Table) -> Result<Vec<String>, Invalid> {
    let mut moved = Vec::new();
    walk(&[], saved, wanted, &mut moved).map(|()| moved)
}

fn walk(
    path: &[&str],
    saved: &Table,
    wanted: &Table,
    moved: &mut Vec<String>,
) -> Result<(), Invalid> {
    let empty = Value::Table(Table::new());
    for key in saved.keys().chain(wanted.keys()).collect::<BTreeSet<_>>() {
        let (path, old, new) = ([path, &[key.as_str()]].concat(), saved.get(key), wanted.get(key));
        let show = |value: Option<&Value>| value.map_or("unset".into(), Value::to_string);
        match (&path[..], old.unwrap_or(&empty), new.unwrap_or(&empty)) {
            (
                ["name" | "launch" | "checkpoint" | "plots"] | ["sweep", "trials" | "parallel"],
                ..,
            ) => {}
            // As text, since NaN is unequal to itself.
            _ if show(old) == show(new) => {}
            (_, Value::Table(before), Value::Table(after)) if old.is_some() == new.is_some() => {
                walk(&path, before, after, moved)?;
            }
            (["base_dir"], ..) => {}
            ([table, .., last], ..) if old.is_some() == new.is_some() && is_path(table, last) => {
                moved.push(path.join("."));
            }
            _ => {
                let message = format!(
                    "can't change from {} to {} in a resumed sweep, whose trials must stay \
                     comparable",
                    show(old),
                    show(new)
                );
                return Err(Invalid::new(path.join("."), message));
            }
        }
    }
    Ok(())
}

fn is_path(table: &str, key: &str) -> bool {
    match table {
        "data" => key == "plugin" || SplitOptions::PATH_KEYS.contains(&key),
        "model" => ["plugin", "weights", "path"].contains(&key),
        "handlers" | "optimizers" => key == "plugin",
        _ => false,
    }
}
