//! Which label is which class, what training lacks, and splits that overlap.

use orchestrator_data::{Data, Fitted};
use orchestrator_vocabulary::Task;

use crate::support::*;

const TRAIN: &str = "target = 'y' & train.path = 't.csv'";

fn labelled(labels: &[&str]) -> String {
    "a,y\n".to_owned() + &String::from_iter(labels.iter().map(|label| format!("1,{label}\n")))
}

fn ignoring(labels: &[&str], by_losses: &[i64], by_metrics: &[i64]) -> Case {
    let mut case = Case::new().with("t.csv", labelled(labels));
    case.ignored.by_losses.extend(by_losses);
    case.ignored.by_metrics.extend(by_metrics);
    case
}

fn numbering(data: &Data) -> (String, Vec<f32>) {
    (data.description.classes.join(" "), targets(data, "train"))
}

#[test]
fn an_ignored_label_keeps_its_value_and_takes_no_other_classs_number() {
    for (labels, ignored, classes, numbers) in [
        (["0", "1", "255"], 255, "0 1", [0.0, 1.0, 255.0]),
        (["-1", "0", "1"], -1, "0 1", [-1.0, 0.0, 1.0]),
        (["-1", "cat", "dog"], -1, "cat dog", [-1.0, 0.0, 1.0]),
        (["0", "1", "2"], 2, "0 1 2", [0.0, 1.0, 2.0]),
        (["0", "1", "2"], 0, "0 1 2", [0.0, 1.0, 2.0]),
        (["1", "2", "3"], 3, "1 2", [0.0, 1.0, 3.0]),
    ] {
        let data = ignoring(&labels, &[ignored], &[]).open(TRAIN);
        assert_eq!(numbering(&data), (classes.into(), numbers.into()), "{labels:?}");
        assert_eq!(data.warnings, [""; 0]);
    }
    for (labels, by_losses, by_metrics, class) in [
        (["1", "2", "3"], &[1][..], &[][..], (1, 0)),
        (["1", "2", "3"], &[], &[3], (3, 2)),
        (["0", "1", "255"], &[], &[255], (255, 2)),
    ] {
        let data = ignoring(&labels, by_losses, by_metrics).open(TRAIN);
        assert_eq!(numbering(&data), (labels.join(" "), vec![0.0, 1.0, 2.0]));
        assert_eq!(data.ignored_classes, [class].into());
    }

    let only_in_test =
        ignoring(&["0", "1"], &[255], &[]).with("u.csv", labelled(&["255", "1", "0"]));
    assert_eq!(
        targets(&only_in_test.open(&format!("{TRAIN} & test.path = 'u.csv'")), "test"),
        [255.0, 1.0, 0.0]
    );
}

#[test]
fn an_ignore_index_that_is_not_what_it_seems_gets_a_warning() {
    let data = ignoring(&["1", "2"], &[0], &[]).open(TRAIN);
    assert!(data.warnings[0].contains("ignores the class `1`"));
    let data = ignoring(&["1", "2"], &[1], &[]).open(TRAIN);
    assert!(data.warnings[0].contains("not output 1, which is the class `2`"));
    let mut stored = ignoring(&["0", "1", "255"], &[255], &[]);
    stored.resumed = Some(Fitted::default());
    let data = stored.open(TRAIN);
    assert_eq!(numbering(&data), ("0 1 255".into(), vec![0.0, 1.0, 2.0]));
    assert!(data.warnings[0].contains("keeps its classes"));
}

#[test]
fn listed_classes_keep_their_order_and_may_be_absent() {
    let case = ignoring(&["cat", "dog"], &[], &[]);
    let with = |classes: &str| format!("{TRAIN} & classes = {classes}");
    assert_eq!(
        numbering(&case.open(&with("['dog', 'eel', 'cat']"))),
        ("dog eel cat".into(), vec![2.0, 0.0])
    );
    case.refuses(&with("['dog']"), &["`cat`", "`classes`"]);
    case.refuses(&with("['dog', 'cat', 'dog']"), &["`dog` twice"]);
    case.refuses(&with("[]"), &["names no class"]);
    case.refuses(&(with("['dog']") + " & task = 'regression'"), &["classification only"]);

    let case = ignoring(&["1.0", "10", "255"], &[255], &[]);
    assert_eq!(numbering(&case.open(&with("[10, '1']"))).1, [1.0, 0.0, 255.0]);
    assert_eq!(case.open(&with("[1, 10, 255]")).ignored_classes, [(255, 2)].into());
    ignoring(&["0", "1", "2"], &[0], &[]).refuses(&with("[1, 2]"), &["list it"]);
}

#[test]
fn an_unknown_category_is_filled_or_dropped_on_request() {
    let case =
        Case::new().with("t.csv", "c,y\na,0\nb,1\nb,1\nb,0\n").with("u.csv", "c,y\nz,0\na,1\n");
    let with = |keys: &str| format!("{TRAIN} & test.path = 'u.csv' & categorical = 'c' & {keys}");
    case.refuses(&with("missing = 'mean'"), &["`z`", "unknown_category"]);
    for (missing, expected) in [
        ("error", &[0.25, 0.75, 1.0, 0.0][..]),
        ("mean", &[0.25, 0.75, 1.0, 0.0]),
        ("drop", &[1.0, 0.0]),
    ] {
        let data =
            case.open(&with(&format!("unknown_category = 'missing' & missing = '{missing}'")));
        assert_eq!(inputs(&data, "test"), expected);
    }
}

#[test]
fn placeholders_in_a_file_to_predict_are_no_targets() {
    for (task, placeholder) in [
        (Task::Classification, "-1"),
        (Task::Classification, "tbd"),
        (Task::Regression, "tbd"),
        (Task::Multilabel, "-1"),
    ] {
        let mut case = Case::new()
            .with("t.csv", labelled(&["0", "1"]))
            .with("u.csv", labelled(&[placeholder; 3]));
        case.task = Some(task);
        let data = format!("{TRAIN} & test.path = 'u.csv'");
        case.refuses(&data, &[placeholder]);
        case.targets_optional = true;
        let split = &case.open(&data).splits["test"];
        assert_eq!((split.len(), split.has_targets()), (3, false), "{task:?}");
    }
}

#[test]
fn samples_that_train_has_too_get_a_warning() {
    let png = |name: &str| fixture_bytes(&format!("images/{name}.png"));
    let case = Case::new()
        .with("t.csv", "n,a,y\n1,1,0\n2,2,1\n3,3,1\n")
        .with("copy.csv", "n;a;y\n1;1;0\n2;2;1\n3;3;1\n")
        .with("some.csv", "n,a,y\n3,3,1\n4,4,0\n")
        .with("none.csv", "n,a,y\n5,3,1\n4,4,0\n")
        .with("alike/cat/a.png", png("dog/c"))
        .with("same/cat/a.png", png("cat/a"));
    let warnings = |data: &str| case.open(data).warnings.join("\n");
    let of_table = |test: &str| warnings(&format!("{TRAIN} & id = 'n' & test = {{ {test} }}"));
    assert!(of_table("path = 't.csv', limit = 1").contains("from the same file"));
    assert!(of_table("path = 'copy.csv'").contains("the same samples"));
    assert!(of_table("path = 'some.csv'").contains("1 of its 2 ids with train, such as `3`"));
    assert_eq!([of_table("path = 'none.csv'"), of_table("fraction = 0.3")], ["", ""]);
    assert!(warnings("train.path = 'images' & test.path = 'same'").contains("`a.png`"));
    assert_eq!(warnings("train.path = 'images' & test.path = 'alike'"), "");
}
