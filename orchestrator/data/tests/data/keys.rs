//! What each key of `[data]` does to a table.

use orchestrator_config::options::data::SplitOptions;
use orchestrator_data::Fitted;
use orchestrator_vocabulary::Task;

use crate::support::*;

const HOLES: &str = "target = 'y' & task = 'regression' & categorical = ['colour'] & missing = \
                     'mean' & normalize = 'standard' & normalize_target = true & train.path = \
                     'holes_train.csv' & test.path = 'holes_test.csv'";

#[test]
fn filling_scaling_and_one_hot_match_scikit_learn() {
    let data = Case::new().open(HOLES);
    assert_close(
        &[inputs(&data, "train"), inputs(&data, "test")].concat(),
        &expected("holes"),
        1e-6,
    );
    assert_close(
        &[targets(&data, "train"), targets(&data, "test")].concat(),
        &expected("holes_target"),
        1e-6,
    );
    let (mean, std) = data.fitted.target_scale().unwrap();
    assert_close(&[mean[0] as f32, std[0] as f32], &expected("holes_target_scale"), 1e-6);
    assert_noted(&data, "filled 1 missing value(s)");
}

#[test]
fn a_checkpoint_reads_other_splits_without_the_training_file() {
    let trained = Case::new().open(HOLES);
    let saved: Fitted =
        serde_json::from_str(&serde_json::to_string(&trained.fitted).unwrap()).unwrap();
    assert_eq!(saved, trained.fitted);
    let mut case = Case::new();
    (case.fitted, case.wanted) = (Some(saved), Some("test"));
    let data = case.open(&HOLES.replace("holes_train", "absent"));
    assert_eq!(inputs(&data, "test"), inputs(&trained, "test"));
    assert_eq!(data.description, trained.description);
    let error =
        case.refuses(&HOLES.replace("'standard'", "'none'"), &["fixed by the training split"]);
    assert_eq!(error.key.as_deref(), Some("normalize"));
}

#[test]
fn a_file_to_predict_needs_neither_targets_nor_ids() {
    for new in ["b,a\n2,1\n", "b,a,y\n2,1,\n"] {
        let mut case = Case::new().with("t.csv", "n,a,b,y\nu,0,0,k\n").with("new.csv", new);
        let settings = "target = 'y' & id = 'n' & train.path = 't.csv' & new.path = 'new.csv'";
        case.refuses(settings, &["new.csv", "has no column"]);
        case.targets_optional = true;
        let data = case.open(settings);
        assert_eq!((inputs(&data, "new"), ids(&data, "new")), (vec![1.0, 2.0], vec!["0".into()]));
        assert_eq!(data.splits["new"].fetch(&[0], None).unwrap().fields.len(), 1);
    }
}

#[test]
fn classes_sort_as_numbers_only_if_all_are() {
    let classes = |labels: &str| {
        let rows: String = labels.split(' ').map(|label| format!("0;{label}\n")).collect();
        Case::new()
            .with("t.csv", format!("x;y\n{rows}"))
            .open("target = 'y' & train.path = 't.csv'")
            .description
            .classes
    };
    assert_eq!(classes("10 2 1.0 1 -3 1e0 -0 0 2,0"), ["-3", "0", "1", "2", "10"]);
    assert_eq!(classes("10 02 1.10 01 01.0 1,5 1.5"), ["01", "1.10", "1.5", "02", "10"]);
    assert_eq!(classes("10 2 b 01"), ["01", "10", "2", "b"]);
    assert_eq!(classes("TRUE false True"), ["false", "true"]);
    assert_eq!(
        classes("9007199254740993 9007199254740992"),
        ["9007199254740992", "9007199254740993"]
    );
}

#[test]
fn two_spellings_of_a_number_never_merge_in_silence() {
    for (one, other) in [("1.1", "1.10"), ("01", "1"), ("7.0", "007")] {
        let case = Case::new()
            .with("both.csv", format!("x,c,y\n0,{one},a\n0,5,a\n0,{other},b\n"))
            .with("one.csv", format!("x,y\n0,{one}\n"))
            .with("other.csv", format!("x,y\n0,{other}\n"));
        let both = format!("both.csv, row 4, column `c`: `{other}` and `{one}` in row 2");
        for keys in ["target = 'c' & features = 'x'", "target = 'y' & categorical = 'c'"] {
            case.refuses(&format!("{keys} & train.path = 'both.csv'"), &[&both]);
        }
        let (train, name) = ("target = 'y' & train.path = 'one.csv'", one.trim_end_matches(".0"));
        assert_noted(&case.open(train), &format!("has only one class, `{name}`"));
        case.refuses(
            &format!("{train} & test.path = 'other.csv'"),
            &[&format!("other.csv, row 2, column `y`: `{other}`"), &format!("`{name}`; spell")],
        );
    }
}

#[test]
fn a_missing_target_costs_a_file_to_predict_no_row() {
    for (task, missing) in [("classification", "drop"), ("regression", "error")] {
        let mut case = Case::without_task()
            .with("t.csv", "x,y\n0,1\n0,2\n")
            .with("part.csv", "x,y\n5,1\n6,\n7,2\n")
            .with("null.jsonl", "{\"x\":5,\"y\":null}\n{\"x\":6,\"y\":1}\n{\"x\":7,\"y\":1}")
            .with("later.jsonl", "{\"x\":5,\"y\":1}\n{\"x\":6}\n{\"x\":7,\"y\":1}")
            .with("first.jsonl", "{\"x\":5}\n{\"x\":6,\"y\":1}\n{\"x\":7,\"y\":1}");
        case.targets_optional = true;
        for file in ["part.csv", "null.jsonl", "later.jsonl", "first.jsonl"] {
            let data = case.open(&format!(
                "target = 'y' & task = '{task}' & missing = '{missing}' & train.path = 't.csv' & \
                 new.path = '{file}'"
            ));
            assert_eq!(inputs(&data, "new"), [5.0, 6.0, 7.0], "{file}");
            assert!(!data.splits["new"].has_targets(), "{file}");
            assert!(data.warnings.concat().contains("no target"), "{file}");
        }
    }
}

#[test]
fn an_empty_cell_of_a_lone_column_is_a_missing_value() {
    let case = Case::without_task()
        .with("t.csv", "x\r\n1\r\n\"\"\r\n\r\n3\r\n")
        .with("bare.csv", "\"\"\n1\n3\n");
    case.refuses("train.path = 't.csv'", &["row 3, column `x`", "missing"]);
    assert_eq!(ids(&case.open("missing = 'drop' & train.path = 't.csv'"), "train"), ["0", "2"]);
    let data = case.open("missing = 'mean' & header = false & train.path = 'bare.csv'");
    assert_eq!(inputs(&data, "train"), [2.0, 1.0, 3.0]);
}

#[test]
fn keys_for_another_format_are_refused_unless_a_split_has_that_format() {
    let case = Case::new()
        .with("t.csv", "x,y\n1,a\n2,b\n")
        .with("t.jsonl", r#"{"x":1,"y":"a"}"#)
        .with("i.csv", "file,y\ndog/c.png,dog\n");
    let table = "target = 'y' & train.path = 't.csv' & test.path = 't.csv'";
    let folder = "train.path = 'images' & valid.fraction = 0.5";
    for (setting, splits) in [
        ("layout = 'channels_last'", table),
        ("image_root = 'images'", table),
        ("verify_images = true", table),
        ("target = 'nosuch'", folder),
        ("layout = 'channels_last'", folder),
        ("image_root = 'images'", folder),
        ("delimiter = ';'", folder),
        ("skip_rows = 1", "target = 'y' & train.path = 't.jsonl'"),
        ("verify_images = true", "train = { path = 'x.npy', labels = 'y.npy' }"),
    ] {
        let error = case.refuses(&format!("{setting} & {splits}"), &["has no meaning"]);
        assert_eq!(error.key.as_deref(), setting.split(' ').next());
    }
    let data = case.open(
        "target = 'y' & image = 'file' & image_root = 'images' & train.path = 'images' & \
         test.path = 'i.csv'",
    );
    assert_eq!(targets(&data, "test"), [1.0]);
    assert_noted(&data, "`target` has no meaning");
}

#[test]
fn dropped_rows_leave_their_numbers_and_classes_behind() {
    let case = Case::new().with("t.csv", "x,c,y\n1,u,a\n,u,b\n3,,a\n4,v,\n5,v,c\n");
    let settings = "target = 'y' & categorical = 'c' & train.path = 't.csv'";
    let data = case.open(&format!("{settings} & missing = 'drop'"));
    assert_eq!(ids(&data, "train"), ["0", "4"]);
    assert_eq!(data.description.classes, ["a", "c"]);
    assert_noted(&data, "dropped 3 of 5 rows for missing values, the first being row 3");
    case.refuses(&format!("{settings} & missing = 'mean'"), &["row 5, column `y`", "\"drop\""]);
}

#[test]
fn categories_are_fixed_by_training() {
    let case =
        Case::new().with("t.csv", "c,y\nu,a\nu,a\nu,a\nv,a\n,a\n").with("other.csv", "c,y\nw,a\n");
    let settings = "target = 'y' & categorical = 'c' & missing = 'mean' & train.path = 't.csv'";
    assert_eq!(inputs(&case.open(settings), "train")[6..], [0.0, 1.0, 0.75, 0.25]);
    case.refuses(
        &format!("{settings} & test.path = 'other.csv'"),
        &["row 2, column `c`", "`w` never occurs"],
    );
}

#[test]
fn missing_values_replaces_the_usual_marks() {
    let case = Case::new().with("t.csv", "x,y\n1,NA\n-999,EU\n3,EU\n");
    let data = case
        .open("target = 'y' & missing = 'mean' & missing_values = ['-999'] & train.path = 't.csv'");
    assert_eq!(inputs(&data, "train"), [1.0, 2.0, 3.0]);
    assert_eq!(data.description.classes, ["EU", "NA"]);
}

#[test]
fn the_task_comes_from_the_key_the_loss_or_the_targets() {
    let case = Case::without_task().with("t.csv", "x,p,q,r\n1,0,1,0.5\n2,1,1,7\n");
    let open =
        |settings: &str| case.open(&format!("{settings} & train.path = 't.csv' & features = 'x'"));
    assert_eq!(open("target = 'p'").description.task, Some(Task::Classification));
    assert_eq!(targets(&open("target = 'r'"), "train"), [0.5, 7.0]);
    let data = open("target = ['q', 'p'] & task = 'multilabel'");
    assert_eq!(
        (targets(&data, "train"), data.description.outputs()),
        (vec![1.0, 0.0, 1.0, 1.0], Some(2))
    );
    for (settings, part) in [
        (
            "target = ['p', 'r'] & task = 'multilabel'",
            "row 3, column `r`: a multilabel target is from 0 to 1",
        ),
        ("target = ['p', 'q'] & task = 'classification'", "one target column"),
        ("target = 'p' & normalize_target = true", "for regression"),
        ("target = 'p' & features = ['P']", "is a target"),
        ("target = 'p' & shape = [2, 2]", "3 values"),
        ("target = 'p' & flip = true", "needs images"),
        (
            "target = 'p' & test = { path = 't.csv', normalize = 'standard' }",
            "fixed by the training split",
        ),
        ("task = 'regression'", "no targets"),
    ] {
        case.refuses(&format!("{settings} & train.path = 't.csv'"), &[part]);
    }
}

#[test]
fn options_survive_toml() {
    let text = r#"path = "a" & labels = "b" & target = ["y", "z"] & task = "regression" & id = "n" & features = "x"
        categorical = ["c"] & missing = "drop" & missing_values = ["-"] & normalize = "standard" & normalize_target = true
        shape = [1, 2] & group = "g" & split_seed = 4 & limit = 5 & delimiter = "\t" & decimal = "," & encoding = "latin1"
        header = false & skip_rows = 1 & image = "f" & image_root = "r" & channels = 1 & layout = "channels_last"
        resize = [4, 5] & crop = [2, 3] & crop_padding = 1 & flip = true & verify_images = true & fraction = 0.5"#;
    for options in [toml::from_str(&text.replace(" & ", "\n")).unwrap(), SplitOptions::default()] {
        assert_eq!(
            toml::from_str::<SplitOptions>(&toml::to_string(&options).unwrap()).unwrap(),
            options
        );
    }
}

#[test]
fn invalid_options_name_their_key() {
    for setting in [
        "fraction = 1.0",
        "fraction = nan",
        "limit = 0",
        "shape = [0]",
        "features = []",
        "features = ['x', 'x']",
        "categorical = 'y'",
        "delimiter = 'é'",
        "decimal = ';'",
        "channels = 2",
        "resize = [0, 4]",
        "crop = [4, 99999]",
    ] {
        let options: SplitOptions =
            toml::from_str(&format!("path = 'a'\ntarget = 'y'\n{setting}")).unwrap();
        assert_eq!(Some(&options.validate().unwrap_err().key[..]), setting.split(' ').next());
    }
    assert!(SplitOptions::default().validate().is_err());
}
