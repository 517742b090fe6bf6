//! The header says what the Rust says, and both have only grown since version 1.0.

use std::collections::BTreeMap;
use std::mem::offset_of;

use orchestrator_abi::{Call, Fault, Host, Library, Moment, Plugin, RawValue, Str};
use orchestrator_tests::{Lab, repository, target_dir};

use super::{CURRENT, FROZEN, generate, header};

#[test]
fn the_header_is_the_one_that_the_rust_declarations_give() {
    let generated = generate::header();
    if header(CURRENT) != generated {
        let path = target_dir().join("orchestrator.h");
        std::fs::write(&path, generated).unwrap();
        panic!("the header is out of date; copy {} to {CURRENT}", path.display());
    }
}

/// Each struct's fields, and each constant as the only "field" of its name.
fn declarations(header: &str) -> BTreeMap<&str, Vec<String>> {
    let (mut all, mut open) = (BTreeMap::<_, Vec<_>>::new(), None);
    for line in header.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        match (line.split_once(' '), open) {
            (_, None) if line.ends_with(" {") => open = line.rsplit(' ').nth(1),
            (Some(("#define", rest)), _) => {
                all.extend(rest.split_once(' ').map(|(name, value)| (name, vec![value.into()])));
            }
            _ if line.starts_with('}') => open = None,
            // A struct's tag and its typedef are one type.
            (_, Some(name)) => all.entry(name).or_default().push(line.replace("struct ", "")),
            _ => {}
        }
    }
    all
}

/// The names of version 1.0 that `later` has changed in any way but growth.
fn broken_by(later: &str) -> Vec<String> {
    let (frozen, later) = (header(FROZEN), declarations(later));
    let is_kept = |name: &str, fields: &[String]| match (name, later.get(name)) {
        ("ORCH_MINOR", _) => true,
        // It has no size, and others hold it by value.
        ("OrchStr", now) => now.is_some_and(|now| now == fields),
        (_, now) => now.is_some_and(|now| now.starts_with(fields)),
    };
    let broken = declarations(&frozen).into_iter().filter(|(name, fields)| !is_kept(name, fields));
    broken.map(|(name, _)| name.to_owned()).collect()
}

#[test]
fn nothing_of_version_1_0_has_changed_but_by_growth() {
    let now = generate::header();
    assert_eq!(broken_by(&now), [""; 0]);
    for (old, new, broken) in [
        ("OrchStr backtrace;\n", "OrchStr backtrace;\n    uint64_t more;\n", &[][..]),
        ("    uint64_t count;\n", "    uint64_t count;\n    uint64_t more;\n", &["OrchMoment"]),
        ("    size_t len;\n", "    size_t len;\n    uint64_t more;\n", &["OrchStr"]),
        ("double weight;", "int64_t weight;", &["OrchRawValue"]),
        (
            "uint32_t level, struct OrchStr message",
            "OrchStr message, uint32_t level",
            &["OrchHost"],
        ),
        ("ORCH_TOPIC_LOSS 10", "ORCH_TOPIC_LOSS 100", &["ORCH_TOPIC_LOSS"]),
        ("ORCH_EVENT_STEP_END", "ORCH_EVENT_STEP_DONE", &["ORCH_EVENT_STEP_END"]),
    ] {
        assert!(now.contains(old), "{old}");
        assert_eq!(broken_by(&now.replace(old, new)), broken);
    }
}

/// Each struct's name and size, and its fields' names and offsets.
macro_rules! layouts {
    ($($name:ident: $($field:ident)*;)*) => {
        [$((
            concat!("Orch", stringify!($name)),
            size_of::<$name>(),
            vec![$((stringify!($field), offset_of!($name, $field))),*],
        )),*]
    };
}

#[test]
fn c_and_cpp_compilers_lay_the_header_out_as_rust_does() {
    let layouts = layouts! {
        Str: ptr len;
        Library: size major minor libtorch plugin_count plugins attach;
        Host: size context log_level log progress;
        Plugin: size kind name create destroy on_event work save_state load_state;
        Call: size context moment get put fail;
        Moment: size event phase epoch step batch count stage leader reserved;
        RawValue: size number weight text texts text_count bytes byte_count shape dimensions dtype
            tensor weights;
        Fault: size panicked message key backtrace;
    };
    let header = header(CURRENT);
    let declared = declarations(&header);
    assert_eq!(declared.keys().filter(|name| name.starts_with("Orch")).count(), layouts.len());
    let mut checks = String::from("#include <assert.h>\n#include <orchestrator.h>\n");
    for (name, size, fields) in layouts {
        assert_eq!(fields.len(), declared[name].len(), "list every field of {name} here");
        checks += &format!("static_assert(sizeof({name}) == {size}, \"\");\n");
        for (field, offset) in fields {
            checks += &format!("static_assert(offsetof({name}, {field}) == {offset}, \"\");\n");
        }
    }
    let lab = Lab::new();
    lab.write("checks", checks);
    for language in [["-xc", "-std=c11"], ["-xc++", "-std=c++11"]] {
        let mut cc = lab.program("cc");
        cc.args(language).args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-pedantic"]);
        assert!(
            cc.arg("checks").arg("-I").arg(repository().join(CURRENT)).status().unwrap().success()
        );
    }
}
