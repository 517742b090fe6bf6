//! The same samples in every format.

use orchestrator_vocabulary::SampleId;

use crate::support::*;

/// `settings` for one file each, beside `table.csv`, must give its samples and its held-out share.
fn assert_same_as_csv(common: &str, csv: &str, others: &[String]) {
    let open = |train: &str| {
        Case::new()
            .open(&format!("{common} & train = {{ {train} }} & valid = {{ fraction = 0.25 }}"))
    };
    let reference = open(csv);
    for other in others {
        let data = open(other);
        assert_eq!(data.description, reference.description, "{other}");
        assert_eq!(data.held_out, reference.held_out, "{other}");
        for (name, split) in &reference.splits {
            assert_eq!(inputs(&data, name), inputs(&reference, name), "{other}");
            assert_eq!(targets(&data, name), targets(&reference, name), "{other}");
            assert_eq!(data.splits[name].fingerprint(), split.fingerprint(), "{other}");
        }
    }
}

#[test]
fn csv_gives_what_pandas_wrote() {
    let data = Case::new().open("target = 'y' & id = 'name' & train = { path = 'table.csv' }");
    assert_eq!(inputs(&data, "train"), expected("x"));
    assert_eq!(data.description.classes, ["1", "2", "10"]);
    assert_eq!(data.description.input_shape(), Some(&[3][..]));
    assert_eq!(targets(&data, "train"), [2.0, 1.0, 0.0].repeat(4));
    assert_eq!(field(&data.splits["train"], "target", None).shape, [12]);
    assert_eq!(data.splits["train"].id(11), SampleId::Name("é11".into()));
    assert_eq!(data.splits["train"].class_of(0), Some(2));
    assert_eq!(data.notes, [""; 0]);
}

#[test]
fn formats_with_ids_agree() {
    let files = "indexed.csv.gz table.tsv german.csv table.jsonl snappy.parquet gzip.parquet \
                 brotli.parquet lz4.parquet zstd.parquet indexed.parquet lists.parquet table.npz \
                 compressed.npz columns.npz";
    let others: Vec<_> = files.split(' ').map(|file| format!("path = '{file}'")).collect();
    assert_same_as_csv(
        "target = 'y' & id = 'name' & normalize = 'standard'",
        "path = 'table.csv'",
        &others,
    );
}

#[test]
fn formats_without_ids_agree() {
    let others = [
        "path = 'x.npy', labels = 'y.npy'",
        "path = 'x_fortran.npy', labels = 'y_text.npy'",
        "path = 'x_big_half.npy', labels = 'y.npy'",
        "path = 'table.safetensors', target = 'y'",
        "path = 'table.npz', target = 'y', features = 'x'",
    ];
    let csv = "path = 'table.csv', target = 'y', features = ['c', 'a', 'b']";
    assert_same_as_csv("split_seed = 3", csv, &others.map(String::from));
}

#[test]
fn a_model_of_one_format_reads_the_others() {
    for (train, test) in [
        ("table.csv", "columns.npz"),
        ("lists.parquet", "table.npz"),
        ("table.npz", "table.csv"),
        ("columns.npz", "table.jsonl"),
    ] {
        let data = Case::new().open(&format!(
            "target = 'y' & id = 'name' & train.path = '{train}' & test.path = '{test}'"
        ));
        assert_eq!(inputs(&data, "test"), expected("x"), "{train}, {test}");
    }
}

#[test]
fn the_fingerprint_follows_ids_features_and_targets() {
    let of = |rows: &str| {
        let case = Case::new().with("t.csv", format!("n,x,y\n{rows}"));
        case.open("target = 'y' & id = 'n' & train.path = 't.csv'").splits["train"].fingerprint()
    };
    let original = of("a,1,0\nb,2,1");
    assert_eq!(of("a,1.0,0\nb,2,1.0"), original);
    for changed in ["c,1,0\nb,2,1", "a,3,0\nb,2,1", "a,1,1\nb,2,0", "b,2,1\na,1,0", "a,1,0\nb,2,7"]
    {
        assert_ne!(of(changed), original, "{changed}");
    }
}

#[test]
fn json_lines_nest_and_reorder() {
    let rows = r#"{"v": [[1, 2], [3, 4]], "size": {"w": 5}, "tags": ["a"], "note": "NaN", "y": true}

        {"y": false, "tags": [], "extra": 1, "Size": {"w": "10"}, "v": [[6, 7], [8, NaN]]}"#;
    let data = Case::new().with("t.jsonl", rows).open(
        "target = 'y' & features = ['v', 'size.w'] & missing = 'mean' & train.path = 't.jsonl'",
    );
    assert_eq!(inputs(&data, "train"), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 4.0, 10.0]);
    assert_eq!(data.description.classes, ["false", "true"]);
}

#[test]
fn wrong_json_lines_are_refused() {
    for (second, parts) in [
        (r#"{"x": [1, 2], "y": 1"#, &["row 2 is not valid JSON"][..]),
        (r#"[1, 2]"#, &["row 2 is not a JSON object"]),
        (r#"{"x": [1], "y": 1}"#, &["row 2, column `x[1]`", "missing"]),
        (r#"{"x": [1, 2, 3], "y": 1}"#, &["row 2 has `x[2]`", "equally long"]),
        (r#"{"x": [1, 2], "y": 1, "z": 0}"#, &["row 2 has `z`"]),
        (r#"{"x": [1, 2], "y": 1, "y": 0}"#, &["row 2 has `y` twice"]),
        (r#"{"x": [1, 2], "y": null}"#, &["row 2, column `y`", "missing"]),
        (r#"{"x": [1, -Infinity], "y": 1}"#, &["row 2, column `x[1]`", "infinite"]),
    ] {
        let case = Case::new().with("t.jsonl", format!("{{\"x\": [1, 2], \"y\": 0}}\n{second}\n"));
        case.refuses("target = 'y' & train.path = 't.jsonl'", parts);
    }
}

#[test]
fn parquet_nulls_and_times_are_not_numbers() {
    let data = "target = 'y' & train.path = 'times.parquet'";
    Case::new().refuses(&format!("{data} & missing = 'drop'"), &["column `when`", "not a number"]);
    Case::new().refuses(
        &format!("{data} & features = 'x'"),
        &["row 1 (counting from 0), column `x`", "missing"],
    );
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    for name in
        ["snappy.parquet", "table.npz", "compressed.npz", "table.safetensors", "indexed.csv.gz"]
    {
        let bytes = fixture_bytes(name);
        for len in (0..bytes.len()).step_by(37) {
            Case::new().with(name, &bytes[..len]).refuses(
                "target = 'y' & train = { path = '@' }".replace('@', name).as_str(),
                &[name],
            );
        }
    }
}

#[test]
fn a_damaged_byte_is_refused_or_harmless_to_the_process() {
    for name in ["snappy.parquet", "compressed.npz", "table.safetensors", "table.npz"] {
        let (bytes, mut refused) = (fixture_bytes(name), 0);
        for at in (0..bytes.len()).step_by(3) {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0xff;
            let id = if name == "table.safetensors" { "" } else { "id = 'name'" };
            match Case::new()
                .with(name, damaged)
                .try_open(&format!("{id} & target = 'y' & train.path = '{name}'"))
            {
                Ok(data) => {
                    assert_eq!(targets(&data, "train").len() as u64, data.splits["train"].len())
                }
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 20, "{name}: {refused}");
    }
}
