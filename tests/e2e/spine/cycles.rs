//! No sibling modules of a crate reach each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use orchestrator_tests::repository;
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the crate's root, or as it is written.
type Names = Vec<String>;

#[derive(Default)]
struct Module {
    items: BTreeSet<String>,
    /// What `use` binds, and to which path. A glob binds `*`.
    imports: Vec<(String, Names)>,
    mentions: Vec<Names>,
}

/// Read as tokens, so that paths inside macros count too.
#[derive(Default)]
struct Crate(BTreeMap<Names, Module>);

fn word(tokens: &[TokenTree], at: usize) -> String {
    match tokens.get(at) {
        None | Some(TokenTree::Group(_)) => String::new(),
        Some(token) => token.to_string(),
    }
}

fn braced(token: Option<&TokenTree>) -> Option<TokenStream> {
    match token? {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.stream()),
        _ => None,
    }
}

/// The paths in a tree such as `a::{b, c::d as e}` at `at`, with the name that each would bind.
fn paths(tokens: &[TokenTree], at: &mut usize, mut path: Names) -> Vec<(String, Names)> {
    if let Some(list) = braced(tokens.get(*at)) {
        *at += 1;
        let list = Vec::from_iter(list);
        let branches = list.split(|token| token.to_string() == ",").filter(|b| !b.is_empty());
        return branches.flat_map(|branch| paths(branch, &mut 0, path.clone())).collect();
    }
    path.extend(Some(word(tokens, *at)).filter(|name| name != "self" || path.is_empty()));
    *at += 1;
    match [word(tokens, *at).as_str(), word(tokens, *at + 1).as_str()] {
        [":", ":"] => {
            *at += 2;
            paths(tokens, at, path)
        }
        ["as", name] => vec![(name.into(), path)],
        _ => vec![(path[path.len() - 1].clone(), path)],
    }
}

fn lex(file: &Path) -> TokenStream {
    fs::read_to_string(file).unwrap().parse().unwrap()
}

impl Crate {
    /// `folder` holds the files of this module's children.
    fn read(&mut self, here: &Names, folder: &Path, tokens: TokenStream) {
        let (tokens, mut at, mut is_for_tests) = (Vec::from_iter(tokens), 0, false);
        self.0.entry(here.clone()).or_default();
        while at < tokens.len() {
            let (first, next) = (word(&tokens, at), word(&tokens, at + 1));
            let module = self.0.get_mut(here).unwrap();
            match (&tokens[at], first.as_str()) {
                (_, "mod") => {
                    let (inner, child) = (folder.join(&next), [&here[..], &[next]].concat());
                    let files = [inner.with_extension("rs"), inner.join("mod.rs")];
                    let file = || files.iter().find(|file| file.exists()).map(|file| lex(file));
                    match braced(tokens.get(at + 2)).or_else(file) {
                        Some(body) if !is_for_tests => self.read(&child, &inner, body),
                        _ => {}
                    }
                    (at, is_for_tests) = (at + 3, false);
                    continue;
                }
                (_, "use") => {
                    at += 1;
                    let found = paths(&tokens, &mut at, Vec::new());
                    module.mentions.extend(found.iter().map(|(_, path)| path.clone()));
                    module.imports.extend(found);
                    continue;
                }
                (TokenTree::Ident(_), _) if next == ":" && word(&tokens, at + 2) == ":" => {
                    let found = paths(&tokens, &mut at, Vec::new());
                    module.mentions.extend(found.into_iter().map(|(_, path)| path));
                    continue;
                }
                (_, "struct" | "enum" | "trait" | "type" | "fn" | "const" | "static") => {
                    module.items.insert(next);
                }
                (TokenTree::Group(group), _) => {
                    is_for_tests |= group.to_string().replace(' ', "") == "[cfg(test)]";
                    is_for_tests &= group.delimiter() != Delimiter::Brace;
                    self.read(here, folder, group.stream());
                }
                (_, ";") => is_for_tests = false,
                _ => {}
            }
            at += 1;
        }
    }

    /// The module that defines what `path` names, through any re-exports. None if it is foreign.
    fn home(&self, here: &[String], path: &[String], hops: usize) -> Option<Names> {
        let Some((name, rest)) = path.split_first() else { return Some(here.to_vec()) };
        let (module, child) = (&self.0[here], [here, &path[..1]].concat());
        let through = |wanted: &str| {
            module.imports.iter().filter(|(bound, _)| bound == wanted).find_map(|(_, target)| {
                let path = match wanted {
                    "*" => [&target[..target.len() - 1], path].concat(),
                    _ => [target, rest].concat(),
                };
                self.home(here, &path, hops.checked_sub(1)?)
            })
        };
        let own = || module.items.contains(name).then(|| here.to_vec());
        match name.as_str() {
            "crate" => self.home(&[], rest, hops),
            "super" => self.home(here.split_last()?.1, rest, hops),
            "self" => self.home(here, rest, hops),
            "*" => Some(here.to_vec()),
            _ if self.0.contains_key(&child) => self.home(&child, rest, hops),
            _ => through(name).or_else(own).or_else(|| through("*")),
        }
    }

    /// For each pair of siblings of which one uses the other, a place where it does.
    fn uses(&self) -> BTreeMap<(String, String), String> {
        let mut uses = BTreeMap::new();
        for (here, module) in &self.0 {
            for path in &module.mentions {
                let Some(home) = self.home(here, path, 4) else { continue };
                let Some(fork) = here.iter().zip(&home).position(|(a, b)| a != b) else { continue };
                let pair = (here[..=fork].join("::"), home[..=fork].join("::"));
                uses.entry(pair).or_insert(format!("{} has {}", here.join("::"), path.join("::")));
            }
        }
        uses
    }
}

/// Each use that is part of a circle, in the crate that starts at the file `root`.
fn circles(root: &Path) -> Vec<String> {
    let mut modules = Crate::default();
    modules.read(&Vec::new(), root.parent().unwrap(), lex(root));
    let uses = modules.uses();
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(module) = open.pop() {
            let used = uses.keys().filter(|(from, _)| from == module).map(|(_, to)| to);
            open.extend(used.filter(|to| seen.insert(*to)));
        }
        seen.contains(goal)
    };
    let circular = uses.iter().filter(|((from, to), _)| reaches(to, from));
    circular.map(|((from, to), place)| format!("{from} -> {to} ({place})")).collect()
}

/// Those of every library and program under `folder`.
fn circles_under(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.ends_with("tests") {
            found.extend(circles_under(&path));
        } else if path.ends_with("lib.rs") || path.ends_with("main.rs") {
            found.extend(circles(&path).iter().map(|at| format!("{}: {at}", path.display())));
        }
    }
    found
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let folders = ["orchestrator", "plugin-api", "plugins"].map(|name| repository().join(name));
    let found = folders.map(|folder| circles_under(&folder)).concat();
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_planted_circle_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("outer")).unwrap();
    write("lib.rs", "mod outer; pub use outer::a::{A as Renamed};");
    write("outer/mod.rs", "pub mod a; mod b; mod c { use super::b::*; fn f() {} } use b::B;");
    write("outer/a.rs", "pub struct A; use super::{B, c::{self}};");
    let count = |b: &str| {
        write("outer/b.rs", &format!("pub struct B; {b}"));
        circles_under(folder.path()).len()
    };
    assert_eq!(count("// crate::Renamed\n#[cfg(test)] mod tests { use crate::Renamed; }"), 0);
    assert_eq!(count("fn f() { super::c::f() }"), 2);
    assert_eq!(count("fn f() { dbg!(crate::Renamed); }"), 4);
}
