//! IDX and NPY.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::*;

pub fn idx(shape: &[u32], values: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(values.iter().copied()).collect()
}

fn npy(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &[0; 16]]
        .concat()
}

#[test]
fn idx_images_get_a_channel_and_are_scaled() {
    let images = idx(&[2, 1, 3], &[0, 51, 255, 1, 2, 3]);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&images).unwrap();
    let case = Case::new()
        .with("plain", images)
        .with("packed.gz", gzip.finish().unwrap())
        .with("y", idx(&[2], &[7, 3]));
    let data = case.open("labels = 'y' & train.path = 'plain' & test.path = 'packed.gz'");
    assert_eq!(data.description.input_shape(), Some(&[1, 1, 3][..]));
    for split in ["train", "test"] {
        assert_eq!(inputs(&data, split), [0.0, 0.2, 1.0, 1.0 / 255.0, 2.0 / 255.0, 3.0 / 255.0]);
        assert_eq!(targets(&data, split), [1.0, 0.0]);
    }
}

#[test]
fn rows_of_bytes_are_not_images() {
    let data = Case::without_task().with("x", idx(&[1, 2], &[3, 255])).open("train.path = 'x'");
    assert_eq!(inputs(&data, "train"), [3.0, 255.0]);
    assert_eq!((data.description.task, data.description.fields.len()), (None, 1));
}

#[test]
fn sizes_that_the_file_does_not_have_are_refused() {
    let x = fixture_bytes("x.npy");
    for (content, part) in [
        (idx(&[2, 2, 2], &[0; 7]), "truncated"),
        (idx(&[2, 2, 2], &[0; 9]), "bytes to spare"),
        (idx(&[2, 2, 2], &[])[..9].to_vec(), "truncated"),
        (idx(&[u32::MAX; 4], &[0; 8]), "limits"),
        (idx(&[3_000_000_000, 10_000, 10_000], &[0; 8]), "truncated"),
        (idx(&[0, 2], &[]), "empty"),
        (x[..x.len() - 1].to_vec(), "truncated"),
        (x[..40].to_vec(), "truncated"),
        (npy("(1000000000000, 4)"), "limits"),
        (npy("(9999999999999, 9999999999999)"), "impossible"),
        (npy("(-1, 4)"), "impossible"),
        (npy("()"), "single value"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "claims 4294967295 bytes"),
        (fixture_bytes("objects.npy"), "pickled"),
        (fixture_bytes("structured.npy"), "structured"),
    ] {
        Case::without_task()
            .with("array", content)
            .refuses("train.path = 'array'", &["array: ", part]);
    }
}

#[test]
fn labels_and_shapes_must_match() {
    let case = Case::new().with("y", idx(&[2], &[1, 2])).with("x", idx(&[2, 2], &[0; 4]));
    let error =
        case.refuses("train = { path = 'x.npy', labels = 'y' }", &["2 labels", "12 samples"]);
    assert_eq!((error.split.as_deref(), error.key.as_deref()), (Some("train"), Some("labels")));
    case.refuses("train.path = 'x.npy'", &["no targets", "`labels`"]);
    case.refuses(
        "train = { path = 'x.npy', labels = 'y.npy', id = 'name' }",
        &["`id` has no meaning"],
    );
    let both = "train = { path = 'x.npy', labels = 'y.npy' } & test = { path = 'x', labels = 'y' }";
    assert_eq!(case.refuses(both, &["[2]", "[3]"]).split.as_deref(), Some("test"));
}

#[test]
fn nan_in_an_array_is_a_missing_value() {
    let case = Case::without_task();
    case.refuses(
        "train.path = 'nan.npy'",
        &["row 1 (counting from 0), column `data[1]`", "missing"],
    );
    assert_eq!(
        inputs(&case.open("train = { path = 'nan.npy', missing = 'mean' }"), "train"),
        [1.0, 2.0, 3.0, 5.0, 5.0, 8.0]
    );
    assert_eq!(
        ids(&case.open("train = { path = 'nan.npy', missing = 'drop' }"), "train"),
        ["0", "2"]
    );
}

#[test]
fn array_targets_keep_their_shape() {
    let case = Case::without_task();
    let data = case.open("train = { path = 'x.npy', labels = 'x_fortran.npy' }");
    assert_eq!((targets(&data, "train"), data.description.outputs()), (expected("x"), Some(3)));
    let data = case.open("train = { path = 'x.npy', labels = 'y.npy', task = 'regression' }");
    assert_eq!(field(&data.splits["train"], "target", None).shape, [12, 1]);
    assert_eq!(targets(&data, "train")[..3], [10.0, 2.0, 1.0]);
}

#[test]
fn the_digits_example_is_stratified() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");
    let data = Case::new().open(&format!(
        "target = 'label' & id = 'name' & shape = [1, 8, 8] & train.path = '{folder}/train.csv' & \
         test.path = '{folder}/test.csv'"
    ));
    assert_eq!(field(&data.splits["train"], "input", None).shape, [1437, 1, 8, 8]);
    let test = targets(&data, "test");
    assert_eq!(test.len(), 360);
    assert!((0..10).all(|digit| {
        (35..=37).contains(&test.iter().filter(|&&class| class == digit as f32).count())
    }));
}

#[test]
fn nan_in_an_array_too_large_to_scan_is_refused_when_fetched() {
    let mut start = npy("(300000, 1000)");
    let header = start.len() - 16;
    start[header + 4..header + 8].copy_from_slice(&f32::NAN.to_le_bytes());
    let case = Case::without_task().with("x", start);
    // The file is sparse, and takes no room.
    let file = std::fs::File::options().write(true).open(case.path("x")).unwrap();
    file.set_len(header as u64 + 1_200_000_000).unwrap();
    let data = case.open("train.path = 'x'");
    assert!(data.splits["train"].fetch(&[299_999], None).is_ok());
    let error = data.splits["train"].fetch(&[0], None).unwrap_err();
    assert!(error.message.contains("row 0 (counting from 0), column `data[1]`"), "{error}");
}
