//! Has cbindgen write the C header from the Rust declarations and their comments.

use cbindgen::{Builder, Config, DocumentationStyle, ItemType, Language, Layout};
use orchestrator_abi::{MAJOR, MINOR, SYMBOL};
use orchestrator_tests::repository;
use orchestrator_vocabulary::{DType, EventKind, Phase};

use super::read;

pub fn header() -> String {
    let source = read("plugin-api/abi/src/lib.rs");
    let guide = source.lines().filter_map(|line| line.strip_prefix("//!"));
    let guide = guide.filter(|line| !line.contains("```")).map(|line| format!("//{line}\n"));
    let guide = String::from_iter(guide);
    // So that C's own strings fit.
    let structs = translate("layout", "Orch").replace("uint8_t *ptr;", "char *ptr;");
    let [levels, kinds, topics] = ["level", "kind", "topic"]
        .map(|file| translate(file, &format!("ORCH_{}_", file.to_uppercase())));
    let events = constants("EVENT", EventKind::ALL.iter().map(|each| (each.name(), *each as u32)));
    let phases = constants("PHASE", Phase::ALL.iter().map(|each| (each.name(), *each as u32)));
    let dtypes = (0..).map_while(DType::from_code).filter(|dtype| *dtype != DType::Text);
    let dtypes = constants("DTYPE", dtypes.map(|each| (format!("{each:?}"), each as u32)));
    format!(
        r#"// Generated from plugin-api/abi/src by tests/e2e/stability: do not edit.
// Names there gain the prefix `Orch` or `ORCH_` here. examples/c-handler is a whole plugin.
//
{guide}
#ifndef ORCHESTRATOR_H
#define ORCHESTRATOR_H

#include <stddef.h>
#include <stdint.h>

#define ORCH_MAJOR {MAJOR}
#define ORCH_MINOR {MINOR}

// Initialises an `OrchStr` from a string literal.
#define ORCH_STR(literal) {{"" literal, sizeof literal - 1}}

{structs}
{levels}
{kinds}
// The topics: what `get` and `put` can carry, and the fields of a value that each uses.

{topics}
// docs/events.md gives their order, and what can be read at each.
{events}
{phases}
{dtypes}
// A library defines this.
#ifdef __cplusplus
extern "C"
#else
extern
#endif
__attribute__((visibility("default"))) const OrchLibrary {SYMBOL};

#endif
"#
    )
}

/// One file at a time, since cbindgen knows no modules, and each has its own prefix.
fn translate(file: &str, prefix: &str) -> String {
    let mut config = Config {
        language: Language::C,
        no_includes: true,
        usize_is_size_t: true,
        tab_width: 4,
        documentation_style: DocumentationStyle::C99,
        ..Config::default()
    };
    config.function.args = Layout::Horizontal;
    config.export.prefix = Some(prefix.into());
    config.export.item_types = vec![ItemType::Structs, ItemType::Constants];
    config.export.include = vec!["Library".into()];
    let source = repository().join(format!("plugin-api/abi/src/{file}.rs"));
    let mut c = Vec::new();
    Builder::new().with_config(config).with_src(source).generate().unwrap().write(&mut c);
    without_links(String::from_utf8(c).unwrap().trim_start())
}

/// Rustdoc's links, as their text alone.
fn without_links(text: &str) -> String {
    let mut pieces = text.split("](crate::");
    let first = pieces.next().unwrap().to_owned();
    let text = pieces.fold(first, |text, piece| text + "]" + piece.split_once(')').unwrap().1);
    text.replace("[`", "`").replace("`]", "`")
}

fn constants<S: AsRef<str>>(group: &str, all: impl Iterator<Item = (S, u32)>) -> String {
    let define = |(name, code): (S, u32)| {
        format!("#define ORCH_{group}_{} {code}\n", name.as_ref().to_uppercase())
    };
    all.map(define).collect()
}
