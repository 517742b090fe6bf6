//! Tables for people.

use std::path::{Path, PathBuf};

use itertools::Itertools;

/// `rows` begin with the headings. The first `texts` columns are aligned left, the others right.
pub fn table(rows: &[Vec<String>], texts: usize) -> String {
    let rows = rows.iter().map(|row| row.iter().map(|cell| on_one_line(cell)).collect_vec());
    let rows = rows.collect_vec();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect_vec();
    let pad = |(column, cell): (usize, &String)| {
        let padding = " ".repeat(widths[column] - cell.chars().count());
        if column < texts { format!("{cell}{padding}") } else { padding + cell }
    };
    let line = |row: &Vec<String>| row.iter().enumerate().map(pad).join("  ").trim_end().to_owned();
    rows.iter().map(line).join("\n")
}

/// A name can neither steer the terminal, nor begin a row, nor turn the rest of its row around.
fn on_one_line(cell: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    cell.replace(steers, "\u{FFFD}")
}

/// From the working directory if it lies below it, so that it is short and can still be pasted.
pub fn short_path(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_else(|_| PathBuf::new());
    let below = path.strip_prefix(here).ok().filter(|rest| !rest.as_os_str().is_empty());
    below.unwrap_or(path).display().to_string()
}
