//! Where a run's time went.

use maud::{Markup, html};
use orchestrator_store::result::Timing;

/// The waits are spread over all phases, so they are a second split of the same total.
pub fn show(timing: &Timing, is_resumed: bool) -> Markup {
    let by_phase = [("training", timing.train_s)];
    let by_wait = [
        ("waiting for data", timing.data_s),
        ("waiting for other ranks", timing.sync_s),
        ("waiting for saves", timing.save_s),
    ];
    html! {
        h2 { "Time" @if is_resumed { small { " of the last command" } } }
        div #timing {
            (bar(timing.total_s, &by_phase, 0, "start-up, validation and test"))
            // The first release didn't measure them.
            @if by_wait.iter().any(|(_, seconds)| *seconds > 0.0) {
                (bar(timing.total_s, &by_wait, 1, "not waiting for these"))
            }
        }
    }
}

fn bar(total: f64, parts: &[(&str, f64)], first_colour: usize, rest: &str) -> Markup {
    let left = total - parts.iter().map(|(_, seconds)| seconds).sum::<f64>();
    let classes = (first_colour..).map(crate::chart::colour_class);
    let mut parts = Vec::from_iter(parts.iter().copied().zip(classes));
    parts.push(((rest, left.max(0.0)), "rest".into()));
    let percent = |seconds: f64| 100.0 * seconds / total.max(f64::MIN_POSITIVE);
    html! {
        div.bar { @for ((_, seconds), class) in &parts {
            div class=(class) style=(format!("width:{:.1}%", percent(*seconds))) {}
        } }
        p.legend { @for ((name, seconds), class) in &parts {
            span class=(class) { (name) " " (duration(*seconds)) (format!(" ({:.0}%)", percent(*seconds))) }
        } }
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
