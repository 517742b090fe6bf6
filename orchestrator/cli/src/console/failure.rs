//! The failure report: what happened, where, what was saved, and what to do next.

use std::path::Path;

use itertools::Itertools;
use orchestrator_supervisor::Report;
use orchestrator_vocabulary::FailureKind;

const MOST_IDS: usize = 12;

pub fn describe(report: &Report) -> String {
    let failure = &report.failure;
    let is_interrupt = failure.kind == FailureKind::Interrupt;
    let mut lines = vec![if is_interrupt {
        failure.message.clone()
    } else {
        format!("error: {}", failure.message)
    }];
    let place = [
        failure.rank.map(|rank| format!("rank {rank}")),
        failure.step.map(|step| format!("step {step}")),
        failure.phase.map(|phase| format!("in {phase}")),
    ];
    let place = place.iter().flatten().join(", ");
    if !place.is_empty() {
        lines.push(format!("  where:   {place}"));
    }
    if !failure.sample_ids.is_empty() {
        let ids = failure.sample_ids.iter().take(MOST_IDS).join(", ");
        lines.push(match failure.sample_ids.len().saturating_sub(MOST_IDS) {
            0 => format!("  samples: {ids}"),
            more => format!("  samples: {ids} and {more} more"),
        });
    }
    if let Some(log) = report.log.as_ref().filter(|_| !is_interrupt) {
        let node = report.log_node.map(|node| format!(" on node {node}")).unwrap_or_default();
        lines.push(format!("  log:     {}{node}", log.display()));
        let excerpt = if report.backtrace.is_empty() {
            report.log_tail.lines().collect()
        } else {
            own_frames(&report.backtrace)
        };
        lines.extend(excerpt.iter().map(|line| format!("    | {line}")));
    }
    lines.extend(report.save_error.iter().map(|error| format!("  the last save failed: {error}")));
    if let Some(run_dir) = &report.run_dir {
        lines.push(format!(
            "  saved:   {}",
            failure.saved_step.map_or("nothing yet".into(), |step| format!("step {step}"))
        ));
        lines.push(format!("  resume:  orchestrator resume {}", shell_word(run_dir)));
    }
    lines.join("\n")
}

/// The plugin's part of a backtrace: below the panic's machinery, above the boundary's.
pub fn own_frames(backtrace: &str) -> Vec<&str> {
    let lines: Vec<_> = backtrace.lines().collect();
    // Python's has none of ours, and ends where the error is.
    if backtrace.contains("Traceback (most recent call last)") {
        return lines[lines.len().saturating_sub(60)..].to_vec();
    }
    let start = lines.iter().position(|line| line.contains("core::panicking::panic")).unwrap_or(0);
    lines[start..]
        .iter()
        .copied()
        .take_while(|line| !line.contains("orchestrator_plugin_base::boundary"))
        .take(30)
        .collect()
}

/// Quoted so that it can be pasted, whatever is in it.
fn shell_word(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
