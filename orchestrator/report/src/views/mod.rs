//! The page's body, for one run, for several and for a sweep.

pub mod several;
pub mod single;
pub mod sweep;

use maud::{Markup, html};
use serde_json::Value;

use crate::run::plain;

fn badge(status: &str) -> Markup {
    html! { span.badge data-status=(status) { (status) } }
}

/// A number sorts by its whole value, not by the digits shown.
fn cell(value: &Value) -> Markup {
    html! { td.number[value.is_number()] data-value=[value.as_f64()] { (plain(value)) } }
}
