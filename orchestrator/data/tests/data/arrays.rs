//! IDX and NPY.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::*;

pub fn idx(shape: &[u32], values: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(values.iter().copied()).collect()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

fn npy(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &[0; 16]]
        .concat()
}

#[test]
fn idx_images_get_a_channel_and_are_scaled() {
    let images = idx(&[2, 1, 3], &[0, 51, 255, 1, 2, 3]);
    let case = Case::new()
        .with("plain", &images)
        .with("packed.gz", gzipped(&images))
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

#[test]
fn each_pixel_is_its_byte_divided_by_255() {
    let bytes = Vec::from_iter(0..=u8::MAX);
    let case = Case::without_task().with("x", idx(&[1, 16, 16], &bytes));
    let expected = Vec::from_iter(bytes.iter().map(|&byte| f32::from(byte) / 255.0));
    for settings in ["train.path = 'x'", "train.path = 'x' & flip = true"] {
        assert_eq!(inputs(&case.open(settings), "train"), expected);
    }
}

#[test]
fn a_limit_unpacks_the_first_samples_and_changes_nothing_else() {
    let images = idx(&[6, 1, 2], &Vec::from_iter(0..12));
    let packed = gzipped(&images);
    let case = Case::new()
        .with("plain", &images)
        .with("packed", &packed)
        .with("two_members", [gzipped(&images[..17]), gzipped(&images[17..])].concat())
        .with("cut", &packed[..packed.len() - 9])
        .with("short", gzipped(&images[..images.len() - 1]))
        .with("y", idx(&[6], &[0, 0, 1, 1, 2, 2]))
        .with("few", idx(&[2], &[0, 1]));
    for keys in ["normalize = 'standard'", "valid.fraction = 0.5", "test.limit = 9"] {
        let open = |path: &str| {
            let paths = format!("train.path = '{path}' & test.path = '{path}'");
            case.open(&format!("labels = 'y' & train.limit = 2 & {keys} & {paths}"))
        };
        let whole = open("plain");
        for data in [open("packed"), open("two_members")] {
            assert_eq!((&data.fitted, data.description.classes.len()), (&whole.fitted, 3));
            for name in whole.splits.keys() {
                assert_eq!(inputs(&data, name), inputs(&whole, name));
            }
        }
    }
    case.refuses("labels = 'y' & limit = 2 & train.path = 'cut'", &["can't be unpacked"]);
    case.refuses("labels = 'y' & limit = 2 & train.path = 'short'", &["truncated"]);
    case.refuses("labels = 'few' & limit = 2 & train.path = 'packed'", &["has 6 samples"]);
}
