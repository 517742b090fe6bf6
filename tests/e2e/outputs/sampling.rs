use std::collections::{BTreeMap, BTreeSet};

use super::support::*;

const ECHO: &str = "model = { plugin = $GATHER, has_loss = true }\n";

fn counts(values: impl IntoIterator<Item = u64>) -> BTreeMap<u64, usize> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    counts
}

fn ids(rows: &[Value]) -> Vec<u64> {
    rows.iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

fn weighed(lab: &Lab, weights: &[i64]) {
    let sample = |(row, weight)| json!({ "input": [1], "target": row % 2, "weight": weight });
    let data = split("train", weights.iter().enumerate().map(sample));
    let rest = "training = { epochs = 3, batch_size = 4 }
        handlers.dump = { plugin = $GATHER, type = 'dump', phases = ['train'], fields = \
                ['weight'], weigh_by = 'weight' }";
    experiment(lab, "e", &format!("{ECHO}{data}{rest}"));
}

#[test]
fn samples_are_drawn_in_proportion_to_their_weights() {
    let lab = Lab::new();
    weighed(&lab, &[0, 3, 1, 0, 2, 0]);
    let epochs = gathered(&run(&lab, "run e.toml").completed(), "train");
    assert_eq!(counts(ids(&epochs[0])), counts(0..6));
    for epoch in &epochs[1..] {
        assert_eq!(counts(ids(epoch)), [(1, 3), (2, 1), (4, 2)].into());
    }
    assert_eq!(gathered(&run(&lab, "run e.toml --processes 3").completed(), "train"), epochs);
}

#[test]
fn weights_act_within_the_classes_of_balanced_batches() {
    let lab = Lab::new();
    weighed(&lab, &[0, 9, 0, 1, 5, 1]);
    let line = "run e.toml --set training.samples_per_class=1 --set training.batch_size=2";
    let epochs = gathered(&run(&lab, line).completed(), "train");
    let drawn = counts(ids(&epochs[1]));
    assert_eq!((drawn[&4], drawn.get(&0), drawn.get(&2)), (3, None, None));
    assert!(drawn[&1] >= 2, "{drawn:?}");
}

#[test]
fn weights_that_cannot_be_drawn_by_fail_the_run() {
    let lab = Lab::new();
    for (weights, cause) in [([1, -1], "weight of -1"), ([0, 0], "all 0")] {
        weighed(&lab, &weights);
        let failed = run(&lab, "run e.toml").with_code(1);
        assert!(
            failed.message().contains("handlers.dump") && failed.message().contains(cause),
            "{failed:?}"
        );
    }
}

#[test]
fn balanced_batches_hold_as_many_of_each_of_their_classes() {
    let lab = Lab::new();
    let class_of = |row: u64| row.saturating_sub(15).div_ceil(3);
    let rows: String = (0..25).map(|row| format!("{row},{}\n", class_of(row))).collect();
    lab.write("train.csv", format!("x,kind\n{rows}"));
    let rest = "training = { epochs = 4, batch_size = 6, samples_per_class = 2, drop_last = true }
        handlers.dump = { plugin = $GATHER, type = 'dump', phases = ['train'] }";
    experiment(
        &lab,
        "file",
        &format!(
            "model.type = 'mlp'\ndata = {{ target = 'kind', train.path = 'train.csv' }}\n{rest}"
        ),
    );
    let samples = (0..25).map(|row| json!({ "input": [row], "target": class_of(row) }));
    experiment(&lab, "plugin", &format!("{ECHO}{}{rest}", split("train", samples)));

    let epochs = gathered(&run(&lab, "run file.toml --run-dir whole").completed(), "train");
    let drawn = ids(&epochs.concat());
    assert_eq!(drawn.len(), 4 * 24);
    for batch in drawn.chunks(6) {
        assert_eq!(
            Vec::from_iter(counts(batch.iter().copied().map(class_of)).into_values()),
            [2, 2, 2]
        );
        assert_eq!(BTreeSet::from_iter(batch).len(), 6);
    }
    assert_eq!(counts(drawn.iter().copied().map(class_of)).len(), 4);
    assert_ne!(epochs[0], epochs[1]);
    assert_eq!(gathered(&run(&lab, "run plugin.toml --processes 2").completed(), "train"), epochs);

    run(&lab, "run file.toml --run-dir broken --set training.max_steps=6").completed();
    let resumed =
        gathered(&run(&lab, "resume broken --set training.max_steps=16").completed(), "train");
    assert_eq!(resumed[2..], epochs[1..]);

    run(&lab, "check file.toml --set data.task=regression")
        .refused(&["samples_per_class", "one class"]);
}
