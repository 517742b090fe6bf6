//! Splits in several files.

use orchestrator_data::Data;

use crate::support::*;

const KEYS: &str = "target = 'y' & id = 'name'";

fn summary(data: &Data) -> (Vec<String>, Vec<f32>, Vec<f32>, u64) {
    let fingerprint = data.splits["train"].fingerprint();
    (ids(data, "train"), inputs(data, "train"), targets(data, "train"), fingerprint)
}

/// The second has its columns in another order, and the last is Spark's empty part.
fn three_parts(folder: &str) -> Case {
    Case::new()
        .with(&format!("{folder}/part-0.csv"), "name,a,b,y\np,1,2,dog\nq,3,4,dog\n")
        .with(&format!("{folder}/part-1.csv"), "y;B;a;name\ncat;6;5;r\n")
        .with(&format!("{folder}/part-2.csv"), "")
}

#[test]
fn a_glob_a_list_a_range_and_a_folder_give_what_the_joined_file_does() {
    let case = three_parts("set[1]")
        .with("set[1]/_SUCCESS", "")
        .with("set[1]/._SUCCESS.crc", "x")
        .with("set[1]/.part-0.csv.crc", "x")
        .with("all.csv", "name,a,b,y\np,1,2,dog\nq,3,4,dog\nr,5,6,cat\n");
    let open = |path| summary(&case.open(&format!("{KEYS} & train = {{ path = {path} }}")));
    let joined = open("'all.csv'");
    assert_eq!((&joined.1[..], &joined.2[..]), (&[1., 2., 3., 4., 5., 6.][..], &[1., 1., 0.][..]));
    let list = "['set[1]/part-0.csv', 'set[1]/part-1.csv']";
    for path in ["'set[1]'", "'set[1]/*'", "'**/part-?.csv'", "'set[1]/part-{0..2}.csv'", list] {
        assert_eq!(open(path), joined, "{path}");
    }
}

#[test]
fn a_file_that_has_the_globs_very_name_wins() {
    let case = Case::new().with("a[12].csv", "x,y\n1,0\n").with("a1.csv", "x,y\n2,0\n");
    assert_eq!(inputs(&case.open("train = { path = 'a[12].csv', target = 'y' }"), "train"), [1.0]);
}

#[test]
fn parts_of_every_format_follow_one_another() {
    let x = expected("x");
    for (name, keys) in [
        ("zstd.parquet", "features = ['c', 'a', 'b'], target = 'y'"),
        ("table.jsonl", "features = ['c', 'a', 'b'], target = 'y'"),
        ("indexed.csv.gz", "features = ['c', 'a', 'b'], target = 'y'"),
        ("table.npz", "features = 'x', target = 'y'"),
        ("columns.npz", "features = ['c', 'a', 'b'], target = 'y'"),
        ("table.safetensors", "target = 'y'"),
        ("x_fortran.npy", "labels = 'y-*'"),
        ("x.npy", "labels = 'y-*'"),
    ] {
        let case = (0..3).fold(Case::new(), |case, part| {
            case.with(&format!("x-{part}-{name}"), fixture_bytes(name))
                .with(&format!("y-{part}.npy"), fixture_bytes("y.npy"))
        });
        let data = case.open(&format!("train = {{ path = 'x-*', {keys} }}"));
        assert_eq!(inputs(&data, "train"), x.repeat(3), "{name}");
        assert_eq!(targets(&data, "train"), [2.0, 1.0, 0.0].repeat(12), "{name}");
        assert_eq!(ids(&data, "train")[35], "35");
    }
}

#[test]
fn parts_that_disagree_are_refused_with_both_names_and_the_column() {
    let refuses = |extension: &str, [one, other]: [&[u8]; 2], keys: &str, column: &str| {
        let [first, second] = ["one", "other"].map(|name| format!("{name}.{extension}"));
        let case = Case::new().with(&first, one).with(&second, other);
        let data = format!("train = {{ path = '*.{extension}', {keys} }}");
        case.refuses(&data, &[&first, &second, column]);
    };
    for other in ["a,y\n1,0\n", "a,b,y\n1,high,0\n"] {
        refuses("csv", [b"a,b,y\n1,2,0\n", other.as_bytes()], "target = 'y'", "`b`");
        refuses(
            "csv",
            [other.replace(",high", "").replace(",b", "").as_bytes(), b"a,b,y\n1,2,0\n"],
            "target = 'y'",
            "`b`",
        );
    }
    let (two, one) = (br#"{"a":1,"b":2,"y":0}"#, br#"{"a":1,"y":0}"#);
    for (parts, keys) in [
        ([&two[..], one], "missing = 'mean'"),
        ([two, one], "missing = 'error'"),
        ([one, two], "limit = 9"),
    ] {
        refuses("jsonl", [parts[0], parts[1]], &format!("target = 'y', {keys}"), "`b`");
    }
    let [numbers, words] = ["zstd.parquet", "worded.parquet"].map(fixture_bytes);
    refuses("parquet", [&numbers, &words], "target = 'y', features = ['a']", "`y`");
    let [single, double] = ["x.npy", "x_fortran.npy"].map(fixture_bytes);
    refuses("npy", [&single, &double], "limit = 9", "F64");
    let [table, columns] = ["table.npz", "columns.npz"].map(fixture_bytes);
    refuses("npz", [&table, &columns], "target = 'y', features = 'x'", "`x`");
    refuses("bin", [&single, b"a,y\n1,0\n"], "limit = 9", "another kind of file");
}

#[test]
fn a_fault_names_its_part_and_its_row_there() {
    let case = three_parts("set").with("set/part-3.csv", "name,a,b,y\n\nq,7,,cat\n");
    case.refuses(
        &format!("{KEYS} & train = {{ path = 'set' }}"),
        &["part-3.csv, row 3", "row 3 of", "part-0.csv"],
    );
    case.refuses(
        "train = { path = 'set', target = 'y', features = ['b'] }",
        &["part-3.csv, row 3, column `b`"],
    );
}

#[test]
fn what_is_missing_or_would_count_twice_is_refused_by_name() {
    let table = "x,y\n1,0\n";
    let case = Case::new()
        .with("hub/train-00000-of-00003.csv", table)
        .with("hub/train-00002-of-00003.csv", table)
        .with("hub/test-00000-of-00001.csv", table)
        .with("old/train-00000-of-00003-0abc.csv", table)
        .with("old/train-00002-of-00003-2def.csv", table)
        .with("whole/train-00000-of-00002-0abc.csv", table)
        .with("whole/train-00001-of-00002-1def.csv", table)
        .with("spark/part-0.csv", table)
        .with("spark/.part-1.csv.crc", "")
        .with("hive/y=0/part-0.csv", table);
    for (path, words) in [
        ("'none-*.csv'", &["none-*.csv", "matches no file"][..]),
        ("['spark/part-0.csv', 'gone.csv']", &["gone.csv", "can't be read"]),
        ("'spark/part-{0..1}.csv'", &["part-1.csv", "can't be read"]),
        ("'hub/train-*'", &["train-00001-of-00003.csv", "this part is missing"]),
        ("'old/train-*'", &["train-00001-of-00003-*.csv", "this part is missing"]),
        ("['spark/part-0.csv', 'hub/../spark/part-0.csv']", &["named twice"]),
        ("'spark'", &["part-1.csv", "this part is missing"]),
        ("'hub'", &["both `test` and `train`"]),
        ("'hive'", &["is partitioned", "`y=0`"]),
        ("['hub/test-*', 'hub/te*']", &["named twice"]),
    ] {
        case.refuses(&format!("train = {{ path = {path}, target = 'y' }}"), words);
    }
    for path in ["hub/train-0000[02]-*", "whole"] {
        let some = case.open(&format!("train = {{ path = '{path}', target = 'y' }}"));
        assert_eq!(some.splits["train"].len(), 2);
    }
}

#[test]
fn a_part_that_train_has_too_gets_a_warning() {
    let data =
        "target = 'y' & features = 'a' & train = { path = 'set' } & test = { path = 'set/*1.csv' }";
    assert!(three_parts("set").open(data).warnings[0].contains("same file as train"));
}
