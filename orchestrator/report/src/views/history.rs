//! The commands that made a run.

use itertools::Itertools;
use maud::{Markup, html};
use orchestrator_store::provenance::Invocation;
use serde_json::Value;

/// A longer history, as of a job that was requeued again and again, is folded away.
const MOST_UNFOLDED: usize = 10;

pub fn show(invocations: &[Invocation]) -> Markup {
    html! {
        @if !invocations.is_empty() {
            details open[invocations.len() <= MOST_UNFOLDED] {
                summary { h2 { "History" } }
                table #history {
                    thead { tr {
                        th { "began (UTC)" } th.number { "from step" } th { "command" }
                        th { "changed" } th { "commit" } th { "devices" }
                    } }
                    tbody { @for invocation in invocations { (row(invocation)) } }
                }
            }
        }
    }
}

fn row(invocation: &Invocation) -> Markup {
    // In full, since a change may lie in any digit.
    let setting = |value: &Value| if value.is_null() { "unset".into() } else { value.to_string() };
    let devices = invocation.devices.iter().dedup_with_count().map(|(count, name)| match count {
        1 => name.clone(),
        _ => format!("{count} × {name}"),
    });
    let program = invocation.command.iter().take(1).filter_map(|path| path.rsplit('/').next());
    let command = program.chain(invocation.command.iter().skip(1).map(String::as_str)).join(" ");
    html! {
        tr {
            td.unbroken { (invocation.time.replace('T', " ").trim_end_matches('Z')) }
            td.number { (invocation.step) }
            td.long { code { (command) } }
            td.changes { @for change in &invocation.changes {
                div { code { (change.key) } " " (setting(&change.old)) " → " (setting(&change.new)) }
            } }
            td.unbroken { @if let Some(git) = &invocation.git {
                code title=(git.commit) { (String::from_iter(git.commit.chars().take(8))) }
                @if git.dirty { br; small { "with changes" } }
            } }
            td { (devices.collect_vec().join(", ")) }
        }
    }
}
