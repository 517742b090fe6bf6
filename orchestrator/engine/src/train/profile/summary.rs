//! The loop's parts and the costliest operations in a Chrome trace.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

const SHOWN: usize = 10;

#[derive(Deserialize)]
struct Trace {
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
}

/// Its times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    cat: String,
    name: String,
    tid: Value,
    ts: f64,
    dur: f64,
}

/// A table for each kind of event, in means over that many `steps`.
pub fn of(trace: &str, steps: u64) -> serde_json::Result<String> {
    let Trace { events } = serde_json::from_str(trace)?;
    let kinds = [
        ("user_annotation", "part of the loop"),
        ("cpu_op", "operation, without those it calls"),
        ("kernel", "kernel on the GPU"),
    ];
    let mut lines = Vec::new();
    for (category, title) in kinds {
        let costs = own_costs(events.iter().filter(|event| event.cat == category).collect());
        lines.extend(
            costs.first().map(|_| format!("  {:>9}  {:>6}  {title}", "ms a step", "calls")),
        );
        for (name, (microseconds, calls)) in costs.into_iter().take(SHOWN) {
            let name = String::from_iter(name.chars().take(80));
            lines.push(format!("  {:9.3}  {calls:6}  {name}", microseconds / 1e3 / steps as f64));
        }
    }
    Ok(lines.join("\n"))
}

/// Each name's time outside the events within it, and its count; the costliest first.
fn own_costs(mut events: Vec<&Event>) -> Vec<(&str, (f64, u64))> {
    events.sort_by(|a, b| a.ts.total_cmp(&b.ts).then(b.dur.total_cmp(&a.dur)));
    let mut costs = BTreeMap::<&str, (f64, u64)>::new();
    let mut stacks = BTreeMap::<String, Vec<&Event>>::new();
    for event in events {
        let open = stacks.entry(event.tid.to_string()).or_default();
        // The middle is inside, however the ends were rounded.
        open.retain(|outer| event.ts + event.dur / 2.0 < outer.ts + outer.dur);
        if let Some(outer) = open.last() {
            costs.entry(&outer.name).or_default().0 -= event.dur;
        }
        let (time, calls) = costs.entry(&event.name).or_default();
        (*time, *calls) = (*time + event.dur, *calls + 1);
        open.push(event);
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
    costs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_costs_what_those_within_it_leave() {
        let events =
            [("linear", 1, 0, 100), ("mm", 1, 10, 70), ("mm", 2, 20, 5), ("add", 1, 100, 9)];
        let events = events.map(|(name, tid, ts, dur)| Event {
            name: name.into(),
            tid: Value::from(tid),
            ts: f64::from(ts),
            dur: f64::from(dur),
            ..Event::default()
        });
        let expected = [("mm", (75.0, 2)), ("linear", (30.0, 1)), ("add", (9.0, 1))];
        assert_eq!(own_costs(events.iter().collect()), expected);
    }
}
