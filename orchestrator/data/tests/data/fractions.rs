//! Shares held out of train.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_config::options::portion::Portion;
use orchestrator_data::{Data, hold_out};

use crate::support::*;

const DATA: &str = "target = 'y' & features = 'x' & train.path = 't.csv'";

/// Row r has the feature r.
fn case(rows: usize, class: fn(usize) -> usize) -> Case {
    let rows: String =
        (0..rows).map(|row| format!("{row},{},g{}\n", class(row), row / 7)).collect();
    Case::new().with("t.csv", format!("x,y,g\n{rows}"))
}

fn rows(data: &Data, split: &str) -> Vec<usize> {
    inputs(data, split).iter().map(|&x| x as usize).collect()
}

#[test]
fn fractions_partition_train_by_class() {
    let case = case(200, |row| [0, 0, 0, 0, 0, 0, 0, 1, 1, 2][row % 10]);
    let settings = format!("{DATA} & valid.fraction = 0.1 & test.fraction = 0.25");
    let data = case.open(&settings);
    for (split, counts) in [("valid", [14, 4, 2]), ("test", [35, 10, 5]), ("train", [91, 26, 13])] {
        let classes = targets(&data, split);
        assert_eq!(
            [0.0, 1.0, 2.0].map(|class| classes.iter().filter(|&&c| c == class).count()),
            counts
        );
        assert_eq!(
            ids(&data, split),
            rows(&data, split).iter().map(usize::to_string).collect::<Vec<_>>()
        );
    }
    let all: BTreeSet<_> = data.splits.keys().flat_map(|split| rows(&data, split)).collect();
    assert_eq!(all.len(), 200);
    assert_eq!(data.held_out.keys().collect::<Vec<_>>(), ["test", "valid"]);
    assert_eq!(
        data.held_out["valid"].iter().map(ToString::to_string).collect::<Vec<_>>(),
        ids(&data, "valid")
    );
    assert_eq!(case.open(&settings).held_out, data.held_out);
    assert_ne!(case.open(&format!("{settings} & split_seed = 1")).held_out, data.held_out);
}

#[test]
fn a_checkpoint_finds_the_same_fraction() {
    let (mut case, settings) = (
        case(50, |row| row % 3),
        format!("{DATA} & normalize = 'standard' & valid.fraction = 0.2"),
    );
    let trained = case.open(&settings);
    (case.fitted, case.wanted) = (Some(trained.fitted.clone()), Some("valid"));
    let data = case.open(&settings);
    assert_eq!((data.splits.len(), inputs(&data, "valid")), (1, inputs(&trained, "valid")));
    // Held-out rows take no part in the statistics.
    assert_close(&[inputs(&trained, "train").iter().sum()], &[0.0], 1e-4);
}

#[test]
fn groups_never_straddle() {
    for seed in 0..10 {
        let data = case(140, |row| row % 2).open(&format!(
            "{DATA} & valid = {{ fraction = 0.2, group = 'g', split_seed = {seed} }}"
        ));
        let groups = |split| rows(&data, split).iter().map(|row| row / 7).collect::<BTreeSet<_>>();
        assert!(groups("train").is_disjoint(&groups("valid")));
        assert_eq!(data.splits["valid"].len(), 28);
    }
    let data = case(14, |_| 0)
        .open("target = 'y' & group = 'g' & train.path = 't.csv' & valid.fraction = 0.1");
    assert_eq!((data.description.input_shape(), data.splits["valid"].len()), (Some(&[1][..]), 7));
    case(7, |_| 0)
        .refuses(&format!("{DATA} & valid = {{ fraction = 0.2, group = 'g' }}"), &["1 group(s)"]);
}

#[test]
fn rare_classes_stay_in_train_while_there_are_others() {
    let data = case(20, |row| row.min(3)).open(&format!("{DATA} & valid.fraction = 0.5"));
    assert_eq!(targets(&data, "valid"), [3.0; 10]);
    assert_eq!(
        case(20, |row| row).open(&format!("{DATA} & valid.fraction = 0.25")).splits["valid"].len(),
        5
    );
}

#[test]
fn a_limit_moves_no_sample_and_loses_no_class() {
    let (case, settings) = (case(40, |row| row / 10), format!("{DATA} & valid.fraction = 0.25"));
    let (whole, limited) = (case.open(&settings), case.open(&format!("{settings} & limit = 3")));
    for split in ["train", "valid"] {
        assert_eq!(rows(&limited, split), rows(&whole, split)[..3]);
    }
    assert_eq!(limited.description.classes.len(), 4);
}

#[test]
fn impossible_fractions_are_refused() {
    for (count, settings, part) in [
        (10, "valid.fraction = 0.5 & test.fraction = 0.5", "add up to 1"),
        (1, "valid.fraction = 0.5", "too few"),
        (10, "train.fraction = 0.5", "of itself"),
        (10, "valid = { fraction = 0.5, path = 'table.csv' }", "not both"),
    ] {
        let error = case(count, |_| 0).refuses(&format!("{DATA} & {settings}"), &[part]);
        assert_eq!(error.key.as_deref(), Some("fraction"));
    }
}

#[test]
fn folds_partition_what_fractions_leave_by_class() {
    let case = case(200, |row| [0, 0, 0, 0, 0, 0, 0, 1, 1, 2][row % 10]);
    let (mut validated, mut tests) = (Vec::new(), BTreeSet::new());
    for fold in 0..5 {
        let data = case.open(&format!(
            "{DATA} & valid = {{ folds = 5, fold = {fold} }} & test.fraction = 0.25"
        ));
        let classes = targets(&data, "valid");
        let counts = [0.0, 1.0, 2.0].map(|class| classes.iter().filter(|&&c| c == class).count());
        assert_eq!(counts, [21, 6, 3]);
        let all =
            BTreeSet::from_iter(["train", "valid", "test"].iter().flat_map(|it| rows(&data, it)));
        assert_eq!((all.len(), rows(&data, "train").len()), (200, 120));
        validated.extend(rows(&data, "valid"));
        tests.insert(rows(&data, "test"));
    }
    assert_eq!(tests.len(), 1);
    validated.extend(tests.into_iter().flatten());
    validated.sort();
    assert_eq!(validated, Vec::from_iter(0..200));
    let valid = |seed| {
        rows(&case.open(&format!("{DATA} & valid = {{ folds = 5, split_seed = {seed} }}")), "valid")
    };
    assert_ne!(valid(0), valid(1));
}

#[test]
fn folds_keep_groups_whole() {
    // Ten groups of seven rows, in folds of three, three, two and two groups.
    let (case, mut sizes) = (case(70, |row| row % 2), Vec::new());
    for fold in 0..4 {
        let data =
            case.open(&format!("{DATA} & valid = {{ folds = 4, fold = {fold}, group = 'g' }}"));
        let groups = |split| BTreeSet::from_iter(rows(&data, split).iter().map(|row| row / 7));
        assert!(groups("valid").is_disjoint(&groups("train")));
        sizes.push(rows(&data, "valid").len());
    }
    assert_eq!(sizes, [21, 21, 14, 14]);
}

#[test]
fn impossible_folds_are_refused() {
    for (settings, part) in [
        ("valid.folds = 1", "at least 2"),
        ("valid = { folds = 5, fold = 5 }", "from 0 to 4"),
        ("valid = { folds = 5, fraction = 0.1 }", "not both"),
        ("valid.fold = 1", "needs `folds`"),
        ("valid.folds = 4000000000", "too few for 4000000000 folds"),
        ("valid = { folds = 3, group = 'g' }", "2 group(s)"),
        ("valid.folds = 5 & test.folds = 5", "another `fold`"),
        ("valid.folds = 2 & test = { folds = 2, fold = 1 }", "nothing to train on"),
    ] {
        case(10, |_| 0).refuses(&format!("{DATA} & {settings}"), &[part]);
    }
}

#[test]
fn plugins_get_sorted_shares_of_the_stated_size() {
    let fractions = [("valid", 0.1), ("test", 0.3)];
    let fractions =
        BTreeMap::from(fractions.map(|(name, it)| (name.to_owned(), Portion::Fraction(it))));
    for (len, sizes) in [(3, [1, 1, 1]), (10, [3, 6, 1]), (1005, [302, 602, 101])] {
        let shares = hold_out(len, &fractions, 0).unwrap();
        assert_eq!(["test", "train", "valid"].map(|name| shares[name].len()), sizes);
        assert!(shares.values().all(|indices| indices.is_sorted()));
        assert_eq!(shares.values().flatten().copied().collect::<BTreeSet<_>>(), (0..len).collect());
    }
    assert!(hold_out(2, &fractions, 0).is_err());
}
