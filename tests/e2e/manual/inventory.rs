//! No block of the manual goes without a test.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use orchestrator_tests::{Page, repository};

use super::markdown::all_pages;

/// Blocks in these languages are listings and messages, which nobody runs.
const FOR_READING: [&str; 2] = ["", "text"];

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| sources(&entry.path())).collect(),
        Err(_) if path.extension() == Some("rs".as_ref()) => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

/// The page and the words, from what follows a call's opening bracket.
fn arguments(call: &str) -> Option<(&str, &str)> {
    let (page, rest) = call.trim_start().strip_prefix('"')?.split_once("\",")?;
    let (words, _) = rest.trim_start().strip_prefix('"')?.split_once('"')?;
    page.ends_with(".md").then_some((page, words))
}

#[test]
fn every_block_is_taken_by_a_test() {
    let tests = sources(&repository().join("tests/e2e"));
    let place = |(page, words)| (page, Page::read(page).block_with(words).line);
    let taken: BTreeSet<_> = tests.split("block(").filter_map(arguments).map(place).collect();
    let mut left = Vec::new();
    for Page { name, blocks, .. } in all_pages() {
        let runnable = blocks.iter().filter(|block| !FOR_READING.contains(&&*block.language));
        let untaken = runnable.filter(|block| !taken.contains(&(&name, block.line)));
        left.extend(untaken.map(|block| format!("{name}:{}", block.line)));
    }
    assert!(left.is_empty(), "no test takes these with `orchestrator_tests::block`: {left:#?}");
}
