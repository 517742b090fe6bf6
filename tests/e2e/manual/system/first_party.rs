//! First-party plugins' keys, which the schema leaves open and a refusal lists.

use std::collections::BTreeSet;

use orchestrator_tests::Page;

use crate::manual::markdown::{spans, tables};
use crate::spine::support::tiny;

/// The keys in the table under a heading, or those on a model's row of the table of types.
fn documented<'a>(page: &'a Page, heading: &str, kind: &str) -> BTreeSet<&'a str> {
    let mut keys = BTreeSet::new();
    for table in tables(page).into_iter().filter(|table| table.heading == heading) {
        match (heading, table.header[0]) {
            ("`[model]`", "type") => {
                let own = table.rows.iter().filter(|row| spans(row[0]).eq([kind]));
                keys.extend(own.flat_map(|row| spans(row[1])));
            }
            ("`[model]`", _) => {}
            (_, title) if title.starts_with("key") => {
                keys.extend(table.rows.iter().flat_map(|row| spans(row[0])));
            }
            _ => {}
        }
    }
    keys
}

#[test]
#[ignore = "make test-system"]
fn the_pages_list_exactly_the_keys_that_each_takes() {
    let lab = tiny();
    for (table, kind, page, heading) in [
        ("model", "mlp", "experiment", "`[model]`"),
        ("model", "convnet", "experiment", "`[model]`"),
        ("model", "torchscript", "torchscript", "Keys"),
        ("handlers.h", "early_stopping", "experiment", "`[handlers.early_stopping]`"),
        ("handlers.h", "hard_examples", "outputs", "Hard examples"),
        ("handlers.h", "mlflow", "tracking", "MLflow"),
        ("handlers.h", "retrieval", "outputs", "Retrieval"),
        ("handlers.h", "tensorboard", "watching", "TensorBoard"),
        ("handlers.h", "visdom", "watching", "Visdom"),
    ] {
        let setting = format!("{table}={{ type = {kind:?}, zzzzzz = 1 }}");
        let refusal = lab.run(&["check", "tiny.toml", "--set", &setting]).refused(&["known: "]);
        let (_, known) = refusal.message().split_once("known: ").unwrap();
        let page = Page::read(&format!("docs/{page}.md"));
        assert_eq!(documented(&page, heading, kind), spans(known).collect(), "{kind}");
    }
}
