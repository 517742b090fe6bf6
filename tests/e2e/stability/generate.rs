//! Writes the C header from the Rust declarations and their comments. It reads only as much Rust as
//! they use, and `layout` has a C compiler check the outcome.

use orchestrator_abi::{MAJOR, MINOR, SYMBOL};
use orchestrator_vocabulary::{DType, EventKind, Phase};

use super::read;

pub fn header() -> String {
    let source = |file: &str| read(&format!("plugin-api/abi/src/{file}.rs"));
    let (guide, layout) = (source("lib"), source("layout"));
    let guide = guide.lines().filter_map(|line| line.strip_prefix("//!"));
    let guide: String = guide.filter(|line| !line.contains("```")).map(comment).collect();
    let names =
        layout.lines().filter_map(|line| line.strip_prefix("pub struct ")?.strip_suffix(" {"));
    let names: String =
        names.map(|name| format!("typedef struct Orch{name} Orch{name};\n")).collect();
    let (layout, topics) = (items(&layout, ""), items(&source("topic"), "TOPIC_"));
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

{names}{layout}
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

fn comment(text: &str) -> String {
    let plain = text.replace("`](crate::topic)", "`").replace("[`", "`").replace("`]", "`");
    format!("//{plain}\n")
}

fn constants<S: AsRef<str>>(group: &str, all: impl Iterator<Item = (S, u32)>) -> String {
    let define = |(name, code): (S, u32)| {
        format!("#define ORCH_{group}_{} {code}\n", name.as_ref().to_uppercase())
    };
    all.map(define).collect()
}

/// The structs and constants of one file.
fn items(rust: &str, prefix: &str) -> String {
    let (mut c, mut prefix) = (String::new(), prefix.to_owned());
    let (mut comments, mut field) = (Vec::new(), None::<String>);
    for line in rust.lines().map(str::trim).filter(|line| !line.starts_with("#[")) {
        if let Some(text) = line.strip_prefix("///") {
            comments.push(comment(text));
            continue;
        }
        let comments = std::mem::take(&mut comments);
        let inside = |start, end| line.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
        if let Some(so_far) = &mut field {
            c.extend(comments.iter().map(|comment| format!("    {comment}")));
            *so_far += line;
            if line == "}" {
                (c, field) = (c + "};\n", None);
            } else if line.ends_with(',')
                && so_far.matches('(').count() == so_far.matches(')').count()
            {
                c += &format!("    {};\n", declaration(so_far.trim_start_matches("pub ")));
                so_far.clear();
            }
        } else if let Some(name) = inside("pub struct ", " {") {
            c += &format!("\n{}struct Orch{name} {{\n", comments.concat());
            field = Some(String::new());
        } else if let Some(group) = inside("pub mod ", " {") {
            (c, prefix) = (c + "\n", format!("{}_", group.to_uppercase()));
        } else if let Some(constant) = inside("pub const ", ";") {
            let (name, value) = constant.split_once(": u32 = ").unwrap();
            c += &format!("{}#define ORCH_{prefix}{name} {value}\n", comments.concat());
        }
    }
    c
}

/// From `name: type`.
fn declaration(rust: &str) -> String {
    let (name, kind) = rust.trim().trim_end_matches(',').split_once(':').unwrap();
    let kind = kind.trim();
    if let Some((_, function)) = kind.split_once("fn(") {
        let (arguments, result) = function.trim_end_matches('>').split_once(')').unwrap();
        let arguments: Vec<_> = arguments.split_terminator(',').map(declaration).collect();
        let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
        let result = c_type(result.strip_prefix(" -> ").unwrap_or("c_void"));
        return format!("{result}(*{name})({arguments})");
    }
    match kind.strip_prefix('[').and_then(|array| array.split_once("; ")) {
        Some((element, length)) => format!("{}{name}[{length}", c_type(element)),
        // So that C's own strings fit.
        None if name == "ptr" && kind == "*const u8" => "const char *ptr".into(),
        None => format!("{}{name}", c_type(kind)),
    }
}

/// It ends in a space or a star.
fn c_type(rust: &str) -> String {
    match (rust, rust.split_once(' ')) {
        (_, Some(("*const", inner))) if inner.starts_with('*') => c_type(inner) + "const *",
        (_, Some(("*const", inner))) => format!("const {}*", c_type(inner)),
        (_, Some(("*mut", inner))) => c_type(inner) + "*",
        ("c_void", _) => "void ".into(),
        ("usize", _) => "size_t ".into(),
        ("f64", _) => "double ".into(),
        ("u8" | "u32" | "u64", _) => format!("uint{}_t ", &rust[1..]),
        ("i64", _) => "int64_t ".into(),
        _ => format!("Orch{rust} "),
    }
}
