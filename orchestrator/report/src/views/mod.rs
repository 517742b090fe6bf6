//! The page's body, for one run, for several and for a sweep.

mod history;
pub mod several;
pub mod single;
pub mod sweep;
mod timing;

use std::collections::BTreeSet;

use itertools::Itertools;
use maud::{Markup, html};
use orchestrator_vocabulary::LOSS;
use orchestrator_vocabulary::secrets::without_secrets;
use serde_json::Value;

use crate::run::{plain, split_order};

fn badge(status: &str) -> Markup {
    html! { span.badge data-status=(status) { (status) } }
}

fn cell(value: &Value) -> Markup {
    cell_with_spread(value, &Value::Null)
}

/// A number sorts by its whole value, not by the digits shown.
fn cell_with_spread(value: &Value, deviation: &Value) -> Markup {
    html! {
        td.number[value.is_number() || value.is_null()] data-value=[value.as_f64()] {
            (plain(value))
            @if deviation.is_number() { small { " ± " (plain(deviation)) } }
        }
    }
}

/// The split and the name of each number in these rows, which hold metrics by split. A lone loss
/// is left out, since it is the total too.
fn score_columns<'a>(rows: &[&'a Value]) -> Vec<(&'a str, &'a str)> {
    let keys = |table: &'a Value| table.as_object().into_iter().flat_map(|table| table.keys());
    let of_row = |row: &&'a Value| {
        let row = *row;
        keys(row).flat_map(move |split| keys(&row[split]).map(move |name| (&**split, &**name)))
    };
    let is_shown = |&(split, name): &(&str, &str)| {
        let mut pairs = rows.iter().map(|row| (&row[split][name], &row[split][LOSS]));
        !pairs.clone().any(|(own, _)| own.is_array())
            && (name == LOSS || pairs.any(|(own, total)| own != total))
    };
    let columns = BTreeSet::from_iter(rows.iter().flat_map(of_row)).into_iter().filter(is_shown);
    columns.sorted_by_key(|(split, name)| (split_order(split), *split, *name != LOSS)).collect()
}

/// A report is for passing on, so it has no URL's password.
fn configuration(text: &str) -> Markup {
    let text = without_secrets(text);
    html! { details { summary { h2 { "Configuration" } } pre #configuration { (text) } } }
}
