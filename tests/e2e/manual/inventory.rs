//! No block of the manual goes without a test.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use orchestrator_tests::{Page, repository, succeed};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use super::markdown::all_pages;

/// Blocks in these languages are listings and messages, which nobody runs.
const FOR_READING: [&str; 2] = ["", "text"];

/// A page, and words of one of its blocks.
type Call = (String, String);

/// In the order of the source, with a group's tokens in place of it.
fn words(tokens: TokenStream) -> Vec<String> {
    let flat = |token| match token {
        TokenTree::Group(group) => words(group.stream()),
        other => vec![other.to_string()],
    };
    tokens.into_iter().flat_map(flat).collect()
}

/// The name and the body of each function and method.
fn functions(tokens: TokenStream) -> Vec<(String, Vec<String>)> {
    let (mut found, mut name, mut tokens) = (Vec::new(), None, tokens.into_iter());
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Ident(word) if word == "fn" && name.is_none() => name = tokens.next(),
            TokenTree::Group(body) if body.delimiter() == Delimiter::Brace => match name.take() {
                Some(name) => found.push((name.to_string(), words(body.stream()))),
                None => found.extend(functions(body.stream())),
            },
            _ => {}
        }
    }
    found
}

/// The calls of `block` in a file's tests, and in those of its functions that they use.
fn calls(source: &str, is_test: impl Fn(&str) -> bool) -> Vec<Call> {
    let (mut reached, mut others): (Vec<_>, Vec<_>) =
        functions(source.parse().unwrap()).into_iter().partition(|(name, _)| is_test(name));
    let text = |literal: &str| Some(literal.strip_prefix('"')?.strip_suffix('"')?.to_owned());
    let mut found = Vec::new();
    while let Some((_, body)) = reached.pop() {
        reached.extend(others.extract_if(.., |(name, _)| body.contains(name)));
        let named = body.windows(4).filter(|call| call[0] == "block" && call[2] == ",");
        found.extend(named.filter_map(|call| text(&call[1]).zip(text(&call[3]))));
    }
    found
}

/// `module` is the path of the module that `folder` holds, and `tests` those that the binary has.
fn calls_under(folder: &Path, module: &str, tests: &str) -> Vec<Call> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let own = match path.file_stem().unwrap().to_str().unwrap() {
            "mod" => module.to_owned(),
            stem => format!("{module}{stem}::"),
        };
        if path.is_dir() {
            found.extend(calls_under(&path, &own, tests));
        } else if path.extension() == Some("rs".as_ref()) {
            let is_test = |name: &str| tests.contains(&format!("\n{own}{name}: test\n"));
            found.extend(calls(&fs::read_to_string(&path).unwrap(), is_test));
        }
    }
    found
}

#[test]
fn every_block_is_taken_by_a_test() {
    // `make test-system` runs those that are ignored.
    let tests = succeed(Command::new(env::current_exe().unwrap()).arg("--list"));
    let calls = calls_under(&repository().join("tests/e2e"), "", &format!("\n{tests}"));
    let place = |(page, words): Call| (Page::read(&page).block_with(&words).line, page);
    let taken = BTreeSet::from_iter(calls.into_iter().map(place));
    let mut left = Vec::new();
    for Page { name, blocks, .. } in all_pages() {
        let runnable = blocks.iter().filter(|block| !FOR_READING.contains(&&*block.language));
        let untaken = runnable.filter(|block| !taken.contains(&(block.line, name.clone())));
        left.extend(untaken.map(|block| format!("{name}:{}", block.line)));
    }
    assert!(left.is_empty(), "no test takes these with `orchestrator_tests::block`: {left:#?}");
}

#[test]
fn neither_a_comment_nor_code_that_no_test_reaches_takes_a_block() {
    let source = r#"
        fn test() {
            // block("a.md", "comment");
            assert!(Helper::used(block("a.md", "own")));
        }
        impl Helper {
            fn used(_: String) { block("a.md", "used"); }
            fn unused() { block("a.md", "unused"); }
        }"#;
    let taken = calls(source, |name| name == "test").into_iter().map(|(_, words)| words);
    assert_eq!(Vec::from_iter(taken), ["own", "used"]);
}
