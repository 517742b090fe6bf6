//! The tables that name Python, in a tree that hasn't been read yet.

use toml::{Table, Value};

use super::splits::{held_out_by, is_split};
use crate::options::python::is_named_in;
use crate::section::whole_floats_to_integers;

/// A split of files is among them, for its `collate`. So is `[data]`, if its defaults reach no plugin.
pub(super) fn visit_tables(tree: &mut Table, visit: &mut dyn FnMut(&mut Table)) {
    for (name, outer) in tree.iter_mut() {
        let Some(outer) = outer.as_table_mut() else { continue };
        match name.as_str() {
            "model" if is_named_in(outer) => visit(outer),
            "data" => visit_splits(outer, visit),
            "handlers" | "losses" | "optimizers" => {
                tables(outer).filter(|table| is_named_in(table)).for_each(&mut *visit);
            }
            _ => {}
        }
    }
}

/// Those that no dataset plugin gets.
pub(super) fn visit_splits(data: &mut Table, visit: &mut dyn FnMut(&mut Table)) {
    let defaults: Table =
        data.clone().into_iter().filter(|(key, value)| !is_split(key, value)).collect();
    let mut has_plugin = false;
    let splits = data.iter_mut().filter(|(key, value)| is_split(key, value));
    for split in splits.filter_map(|(_, value)| value.as_table_mut()) {
        let is_plugin = split.contains_key("plugin") || defaults.contains_key("plugin");
        match is_plugin && held_out_by(split, &defaults).is_none() {
            true => has_plugin = true,
            false => visit(split),
        }
    }
    if !has_plugin {
        visit(data);
    }
}

fn tables(outer: &mut Table) -> impl Iterator<Item = &mut Table> {
    outer.iter_mut().filter_map(|(_, value)| value.as_table_mut())
}

/// Turns whole floats into integers, but not in `args`: to Python, 1.0 is not 1.
pub(super) fn normalize_numbers(tree: &mut Table) {
    let mut kept = Vec::new();
    visit_tables(tree, &mut |table| kept.push(table.get("args").cloned()));
    tree.iter_mut().for_each(|(_, value)| whole_floats_to_integers(value));
    let mut kept = kept.into_iter();
    let as_entry = |args: Value| ("args".to_owned(), args);
    visit_tables(tree, &mut |table| table.extend(kept.next().flatten().map(as_entry)));
}
