//! Images inside Parquet and tar files, and those that can't be read.

use std::fs;

use orchestrator_data::Fitted;

use crate::support::*;

const HUB: &str = "image = 'image', target = 'label'";

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

fn images() -> [Vec<u8>; 4] {
    ["cat/a", "cat/b", "dog/c", "dog/d"].map(|name| fixture_bytes(&format!("images/{name}.png")))
}

fn pixels(images: &[usize]) -> Vec<f32> {
    let all = expected("pixels");
    images.iter().flat_map(|image| &all[image * 144..][..144]).map(|value| value / 255.0).collect()
}

#[test]
fn the_hubs_parquet_gives_its_images_and_its_classes_in_their_order() {
    let data =
        Case::new().open(&format!("train = {{ path = 'hub.parquet', {HUB}, id = 'image.path' }}"));
    assert_eq!(inputs(&data, "train"), pixels(&[0, 1, 2, 3]));
    assert_eq!(data.description.classes, ["dog", "cat", "eel"]);
    assert_eq!(targets(&data, "train"), [1.0, 1.0, 0.0, 0.0]);
    assert_eq!(ids(&data, "train"), ["a.png", "b.png", "c.png", "d.png"]);
    let listed = Case::new()
        .open(&format!("train = {{ path = 'hub.parquet', {HUB}, classes = ['cat', 'dog'] }}"));
    assert_eq!(targets(&listed, "train"), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn a_tar_files_samples_are_its_stems() {
    let [a, b, c, d] = &images();
    let long = format!("{}/d", "deep".repeat(40));
    let [long_image, long_json] = ["png", "json"].map(|extension| format!("{long}.{extension}"));
    let json = |label| format!(r#"{{"meta": {{"label": "{label}"}}}}"#).into_bytes();
    let first = tar(&[
        ("./v1.0/a.PNG", a),
        ("v1.0/._a.png", b"macOS"),
        ("b.png", b),
        ("LICENSE", b"none"),
        ("v1.0/a.json", &json("cat")),
        ("b.json", &json("cat")),
        ("b.txt", b"a cat"),
        ("v1.0/a.txt", b"too"),
    ]);
    let second = tar(&[
        ("c.jpg", c),
        ("c.json", &json("dog")),
        ("c.txt", b""),
        (&long_image, d),
        (&long_json, &json("dog")),
    ]);
    let case = Case::new().with("0.tar", first).with("1.tar", second);
    let data = case.open("train = { path = '{0..1}.tar', image = 'png;jpg', target = 'json.meta.label', text = 'txt' }");
    assert_eq!(ids(&data, "train"), ["v1.0/a", "b", "c", &long]);
    assert_eq!(inputs(&data, "train"), pixels(&[0, 1, 2, 3]));
    assert_eq!(targets(&data, "train"), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(texts(&data, "train", "txt"), ["too", "a cat", "", ""]);
    case.refuses(
        "train = { path = '*.tar', image = 'png', target = 'txt' }",
        &["1.tar", "`c` has no `png`", "`jpg`"],
    );
    case.refuses("train = { path = '0.tar', target = 'txt' }", &["which of", "is the input"]);
}

#[test]
fn tar_files_of_one_name_keep_their_ids_apart_and_a_first_sample_may_lack_its_label() {
    let [a, b, ..] = &images();
    let file = tar(&[("0.png", a), ("1.png", b), ("1.json", br#"{"y": 1}"#)]);
    let case = Case::new().with("a/0.tar", &file).with("b/0.tar", &file);
    let data = case
        .open("train = { path = '*/0.tar', image = 'png', target = 'json.y', missing = 'drop' }");
    assert_eq!(ids(&data, "train"), ["a/0.tar/1", "b/0.tar/1"]);
}

const TAR: &str = "train = { path = '*.tar', image = 'png', target = 'cls' }";

#[test]
fn a_truncated_tar_file_is_refused_wherever_it_ends() {
    let [a, b, ..] = &images();
    let whole = tar(&[("a.cls", b"0"), ("a.png", a), ("b.cls", b"1\n"), ("b.png", b)]);
    for length in [0, 100, 512, 1600, 2048, 3700, 4096] {
        let case = Case::new().with("0.tar", &whole).with("cut.tar", &whole[..length]);
        case.refuses(TAR, &["cut.tar", "truncated"]);
    }
    let data = Case::new().with("0.tar", &whole).with("1.tar", &whole).open(TAR);
    assert_eq!(ids(&data, "train"), ["0.tar/a", "0.tar/b", "1.tar/a", "1.tar/b"]);
    assert!(data.warnings[0].contains("`a` is both in"));
}

#[test]
fn a_file_that_changes_in_a_run_is_never_taken_for_a_bad_sample() {
    let whole = tar(&[("a.cls", b"0"), ("a.png", &images()[0])]);
    let case = Case::new().with("0.tar", &whole);
    let data = case.open(&format!("on_bad_sample = 'skip' & {TAR}"));
    fs::write(case.path("0.tar"), [&whole[..], &[0; 512]].concat()).unwrap();
    assert!(data.splits["train"].fetch(&[0], None).unwrap_err().message.contains("has changed"));
}

#[test]
fn a_bad_sample_fails_unless_it_may_be_skipped() {
    let [a, b, _, d] = &images();
    let members: [(_, &[u8]); 7] = [
        ("a.png", a),
        ("a.cls", b"0"),
        ("b.png", &b[..60]),
        ("b.cls", b"0"),
        ("c.cls", b"1"),
        ("d.png", d),
        ("d.cls", b"1"),
    ];
    let case = Case::new()
        .with("0.tar", tar(&members))
        .with("a.png", a)
        .with("b.png", &b[..60])
        .with("d.png", d)
        .with("list.csv", "file,y\na.png,0\nb.png,0\nc.png,1\nd.png,1\n");
    for data in [TAR, "train = { path = 'list.csv', image = 'file', target = 'y' }"] {
        case.refuses(data, &["`c"]);
        let data = case.open(&format!("on_bad_sample = 'skip' & normalize = 'standard' & {data}"));
        let fetched = data.splits["train"].fetch(&[3, 2, 1, 0], None).unwrap();
        assert_eq!(fetched.fields, data.splits["train"].fetch(&[3, 0], None).unwrap().fields);
        let [(1, absent), (2, cut)] = &fetched.skipped[..] else { panic!("{:?}", fetched.skipped) };
        assert!(absent.contains("`c`") || absent.contains("c.png"), "{absent}");
        assert!(cut.contains("can't be read as an image"), "{cut}");
    }
    let all_bad = Case::new().with("0.tar", tar(&members[2..4]));
    all_bad.refuses(&format!("on_bad_sample = 'skip' & {TAR}"), &["0.tar", "`b`"]);
}

#[test]
fn a_new_run_hashes_bytes_and_an_old_one_its_pixels() {
    let hash = |name: &str, resumed: Option<Fitted>| {
        let mut case = Case::new().with("set/cat/a.png", fixture_bytes(name));
        case.resumed = resumed;
        case.open("train = { path = 'set', resize = [3, 4] }").splits["train"].fingerprint()
    };
    // The same pixels in two formats.
    assert_ne!(hash("images/cat/a.png", None), hash("other.bmp", None));
    let old = || Some(Fitted::default());
    assert_eq!(hash("images/cat/a.png", old()), hash("other.bmp", old()));
}
