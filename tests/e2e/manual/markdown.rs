//! What the tests read of a page's prose.

use std::collections::BTreeSet;
use std::fs;

use orchestrator_tests::{Page, repository};

pub fn all_pages() -> Vec<Page> {
    let within = |folder: &'static str| {
        let entries = fs::read_dir(repository().join(folder)).unwrap().flatten();
        entries.map(move |entry| format!("{folder}/{}", entry.file_name().display()))
    };
    let examples = within("examples").map(|folder| folder + "/README.md");
    let names = within("docs").chain(examples).chain(
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md"].map(Into::into),
    );
    let is_page = |name: &String| name.ends_with(".md") && repository().join(name).exists();
    names.filter(is_page).map(|name| Page::read(&name)).collect()
}

/// What stands in backticks.
pub fn spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The names in backticks: `{ norm = 1 }` has `norm`.
pub fn names(text: &str) -> BTreeSet<&str> {
    let is_gap = |letter: char| !letter.is_alphanumeric() && letter != '_';
    spans(text).flat_map(|span| span.split(is_gap)).filter(|name| !name.is_empty()).collect()
}

pub struct Table<'a> {
    /// The nearest above it.
    pub heading: &'a str,
    pub header: Vec<&'a str>,
    pub rows: Vec<Vec<&'a str>>,
}

pub fn tables(page: &Page) -> Vec<Table<'_>> {
    let (mut heading, mut tables) = ("", Vec::new());
    for paragraph in page.prose.split("\n\n").map(str::trim) {
        if paragraph.starts_with('#') {
            heading = paragraph.trim_start_matches(['#', ' ']);
        } else if paragraph.starts_with('|') {
            let mut rows = paragraph.lines().map(cells);
            let header = rows.next().unwrap();
            tables.push(Table { heading, header, rows: rows.skip(1).collect() });
        }
    }
    tables
}

/// A `|` within a cell is escaped, so no space stands before it.
fn cells(row: &str) -> Vec<&str> {
    row[1..].split_terminator(" |").map(str::trim).collect()
}
