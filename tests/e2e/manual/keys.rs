//! The pages' keys and defaults, against `orchestrator schema experiment`.

use std::collections::BTreeSet;
use std::iter::repeat;
use std::sync::LazyLock;

use orchestrator_tests::{Lab, Page};
use serde_json::{Value, json};

use super::markdown::{Table, all_pages, names, spans, tables};

/// As it applies to a file that extends no other.
static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let mut schema = Lab::new().run(&["schema", "experiment"]).completed().json;
    let typed = schema["else"]["properties"].as_object().unwrap().clone();
    schema["properties"].as_object_mut().unwrap().extend(typed);
    schema
});

/// The tables headed "key": their page, the heading above them, and where the schema has the keys.
const KEY_TABLES: &[(&str, &str, &[&str])] = &[
    ("experiment", "The experiment file", &[""]),
    ("experiment", "`[model]`", &["/properties/model"]),
    ("experiment", "`[objective]`", &["/properties/objective"]),
    ("experiment", "`[checkpoint]`", &["/properties/checkpoint"]),
    ("experiment", "`[launch]`", &["/properties/launch"]),
    ("data", "Keys", &["/properties/data/else"]),
    ("data", "Holding out", &["/properties/data/else"]),
    ("data", "Delimited text", &["/properties/data/else"]),
    ("data", "Images", &["/properties/data/else"]),
    ("training", "Training", &["/properties/training"]),
    ("losses-and-metrics", "Common keys", &["/definitions/loss.l1", "/definitions/metric.mae"]),
    ("sweeps", "Settings", &["/properties/sweep"]),
    ("watching", "`[plots]`", &["/properties/plots/additionalProperties"]),
];

/// Every key and every choice of a value, at any depth.
fn collect<'a>(schema: &'a Value, followed: &mut BTreeSet<&'a str>, found: &mut BTreeSet<&'a str>) {
    let mut within = Vec::from_iter(schema.as_array().into_iter().flatten());
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(keys)) => {
                found.extend(keys.keys().map(String::as_str));
                within.extend(keys.values());
            }
            ("enum", Value::Array(choices)) => found.extend(choices.iter().flat_map(Value::as_str)),
            ("const", choice) => found.extend(choice.as_str()),
            ("$ref", Value::String(link)) if followed.insert(link) => {
                within.push(SCHEMA.pointer(&link[1..]).unwrap());
            }
            ("default", _) => {}
            _ => within.push(value),
        }
    }
    within.into_iter().for_each(|inner| collect(inner, followed, found));
}

/// The prose that the experiment page's first table points to for `table`.
fn prose_on(table: &str) -> String {
    let page = Page::read("docs/experiment.md");
    let index = tables(&page).remove(0);
    let row = index.rows.iter().find(|row| names(row[0]).contains(table));
    let pointer = row.map_or("below", |row| row[1]);
    let links = pointer.split("](").skip(1).flat_map(|link| link.split([')', '#']).next());
    let linked: String = links.map(|name| Page::read(&format!("docs/{name}")).prose).collect();
    if linked.is_empty() || pointer.contains("below") { linked + &page.prose } else { linked }
}

#[test]
fn every_key_and_choice_of_the_schema_is_on_its_tables_page() {
    let (mut missing, mut everything) = (Vec::new(), BTreeSet::new());
    for (table, schema) in SCHEMA["properties"].as_object().unwrap() {
        let mut found = BTreeSet::from([table.as_str()]);
        collect(schema, &mut BTreeSet::new(), &mut found);
        let prose = prose_on(table);
        // `T_max` may be written in lower case.
        let documented: BTreeSet<_> = names(&prose).into_iter().map(str::to_lowercase).collect();
        let absent = found.iter().filter(|name| !documented.contains(&name.to_lowercase()));
        missing.extend(absent.map(|name| format!("{table}: {name}")));
        everything.extend(found);
    }
    assert!(missing.is_empty(), "not in backticks on the page: {missing:#?}");
    for deep in ["allow_missing", "channels_last", "exp_range", "semi_hard", "points"] {
        assert!(everything.contains(deep), "the walk doesn't reach `{deep}`");
    }
}

/// The value that `text` starts with, in backticks or as a bare word.
fn stated(text: &str) -> Option<Value> {
    let literal = match text.strip_prefix('`') {
        Some(rest) => rest.split('`').next()?,
        None => text.split([' ', ',', ':', ';', ')']).next()?,
    };
    Some(json!(literal.parse::<toml::Value>().ok()?))
}

fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        _ => a == b,
    }
}

#[test]
fn the_tables_of_keys_have_only_the_schemas_keys_and_its_defaults() {
    let mut wrong = Vec::new();
    for (name, heading, places) in KEY_TABLES {
        let page = Page::read(&format!("docs/{name}.md"));
        let is_it = |table: &Table| table.heading == *heading && table.header[0].contains("key");
        let table = tables(&page).into_iter().find(is_it).expect(heading);
        let defaults = table.header.iter().position(|title| *title == "default");
        for (row, key) in table.rows.iter().flat_map(|row| spans(row[0]).map(move |key| (row, key)))
        {
            let key = key.split('.').next().unwrap();
            let find = |place: &&str| SCHEMA.pointer(&format!("{place}/properties/{key}"));
            let Some(schema) = places.iter().find_map(find) else {
                wrong.push(format!("{name}: there is no `{key}`"));
                continue;
            };
            let (default, said) = (&schema["default"], defaults.map_or("", |column| row[column]));
            let is_plain = default.is_number() || default.is_string() || default.is_boolean();
            // An empty text stands for a default that depends on other keys.
            if is_plain && default != "" && !stated(said).is_some_and(|it| is_same(&it, default)) {
                wrong.push(format!("{name}: `{key}` defaults to {default}, not {said}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The keys that a cell gives a default, as in `` `lr = 1e-3` `` or `` `beta` (1) ``.
fn defaults_in(cell: &str) -> Vec<(&str, Value)> {
    let ticks = Vec::from_iter(cell.match_indices('`').map(|(at, _)| at));
    let default = |pair: &[usize]| {
        let (span, after) = (&cell[pair[0] + 1..pair[1]], &cell[pair[1] + 1..]);
        match span.split_once(" = ") {
            Some((key, value)) => Some((key, stated(&format!("`{value}`"))?)),
            None => Some((span, stated(after.strip_prefix(" (")?)?)),
        }
    };
    ticks.chunks(2).filter_map(default).collect()
}

#[test]
fn the_tables_of_types_give_their_arguments_the_schemas_defaults() {
    let (mut wrong, mut compared) = (Vec::new(), 0);
    for (name, family, headings) in [
        ("optimizers", "optimizer", &["Optimizers"][..]),
        ("optimizers", "scheduler", &["Schedulers"]),
        ("losses-and-metrics", "loss", &["Losses", "Metric learning"]),
        ("losses-and-metrics", "metric", &["Classification", "Regression and language"]),
        ("losses-and-metrics", "metric", &["Segmentation"]),
    ] {
        let page = Page::read(&format!("docs/{name}.md"));
        let is_one = |table: &Table| {
            headings.contains(&table.heading) && table.header[0].trim_matches('`') == "type"
        };
        let rows = tables(&page).into_iter().filter(is_one).flat_map(|table| table.rows);
        for (kind, cell) in rows.flat_map(|row| spans(row[0]).zip(repeat(row[row.len() - 1]))) {
            let keys = SCHEMA.pointer(&format!("/definitions/{family}.{kind}/properties"));
            let keys = keys.unwrap_or_else(|| panic!("there is no {family} `{kind}`"));
            for (key, said) in defaults_in(cell) {
                match keys.get(key).map(|schema| &schema["default"]) {
                    None => wrong.push(format!("{family} {kind} has no `{key}`")),
                    Some(Value::Null) => {}
                    Some(default) if is_same(default, &said) => compared += 1,
                    Some(default) => wrong.push(format!("{kind}.{key} is {default}, not {said}")),
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(compared > 100, "only {compared} defaults were found");
}

#[test]
fn every_key_that_the_prose_names_with_its_table_exists() {
    let mut named = 0;
    for page in all_pages() {
        for (table, rest) in spans(&page.prose).filter_map(|span| span.split_once('.')) {
            let keys = &SCHEMA["properties"][table]["properties"];
            let key = rest.split([' ', '=', '.']).next().unwrap();
            let has_fixed_keys =
                ["training", "launch", "checkpoint", "objective", "sweep"].contains(&table);
            if has_fixed_keys && !["*", "json", "md"].contains(&key) {
                assert!(keys.get(key).is_some(), "{}: there is no `{table}.{key}`", page.name);
                named += 1;
            }
        }
    }
    assert!(named > 40, "only {named} keys were found");
}
