//! Code and data that are replaced while a sweep runs.

use std::collections::BTreeMap;

use orchestrator_store::checkpoint::Manifest;
use orchestrator_store::result::RunResult;

use crate::Point;
use crate::prepare::Prepared;

type Hashes = BTreeMap<String, String>;

/// What the run at `point` did otherwise than the sweep's first check, unless its values chose so.
pub fn of_run(point: &Point, result: &RunResult, sweep: &Prepared) -> Vec<String> {
    let manifest = result.checkpoints.last.as_ref().and_then(|last| Manifest::read(last).ok());
    let Some((manifest, first)) = manifest.zip(sweep.state.data.as_ref()) else { return vec![] };
    let (origin, keys) = (manifest.origin, &sweep.definition.varied.keys);

    let is_searched = |table: &String| {
        let own = [format!("{table}.path"), format!("{table}.plugin")];
        keys.iter().any(|key| table.starts_with(key) || own.contains(key))
    };
    let code = first.digests.iter().flat_map(|then| changed(then, &origin.digests));
    let code = code.filter(|table| !is_searched(table));

    let has_plugin = origin.digests.keys().any(|table| table.starts_with("data."));
    let mut values = keys.iter().zip(point.iter().zip(&first.point));
    let reads_alike = values.all(|(key, (now, then))| now == then || !shapes_data(key, has_plugin));
    let data = changed(&first.fingerprints, &origin.fingerprints).filter(|_| reads_alike);

    let code = code.map(|table| format!("ran other code for `{table}`"));
    code.chain(data.map(|split| format!("had other samples in `data.{split}`"))).collect()
}

fn changed<'a>(then: &'a Hashes, now: &'a Hashes) -> impl Iterator<Item = &'a String> {
    now.keys().filter(|key| then.get(*key).is_some_and(|then| *then != now[*key]))
}

/// Losses and metrics decide the task and which labels are classes. A dataset plugin may read more.
fn shapes_data(key: &str, has_plugin: bool) -> bool {
    match Vec::from_iter(key.split('.'))[..] {
        ["data", ..] => true,
        ["losses" | "metrics", _, name, ..] => ["type", "target", "ignore_index"].contains(&name),
        ["losses" | "metrics", ..] => true,
        ["variables" | "seed", ..] => has_plugin,
        _ => false,
    }
}
