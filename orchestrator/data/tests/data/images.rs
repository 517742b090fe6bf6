//! Image files and arrays, with resizing, cropping and flipping.

use std::collections::BTreeSet;

use orchestrator_data::Augment;
use orchestrator_store::array::Column;

use crate::arrays::idx;
use crate::support::*;

fn scaled(name: &str) -> Vec<f32> {
    expected(name).iter().map(|value| value / 255.0).collect()
}

fn png() -> Vec<u8> {
    fixture_bytes("images/cat/a.png")
}

#[test]
fn a_folder_a_table_and_an_array_give_pillows_pixels() {
    let table = "file,y\ncat/a.png,cat\ncat\\b.png,cat\ndog/c.png,dog\ndog/d.png,dog\n";
    let case = Case::new().with("t.csv", table).with("y", idx(&[4], &[0, 0, 1, 1]));
    for train in [
        "path = 'images'",
        "path = 't.csv', image = 'file', image_root = 'images', target = 'y'",
        "path = 'images_last.npy', labels = 'y'",
    ] {
        let data = case.open(&format!("train = {{ {train} }}"));
        assert_eq!(data.description.input_shape(), Some(&[3, 6, 8][..]));
        assert_eq!(
            (inputs(&data, "train"), targets(&data, "train")),
            (scaled("pixels"), vec![0.0, 0.0, 1.0, 1.0])
        );
        let resized = case.open(&format!("resize = [3, 4] & train = {{ {train} }}"));
        assert_close(&inputs(&resized, "train"), &scaled("resized"), 1.01 / 255.0);
    }
    let data = case.open("channels = 1 & train.path = 'images'");
    assert_close(&inputs(&data, "train"), &scaled("grey"), 0.0);
    assert_eq!(ids(&data, "train"), ["a.png", "b.png", "c.png", "d.png"]);
    assert!(data.splits["train"].is_costly());
}

#[test]
fn photos_are_turned_upright_and_deep_images_keep_their_precision() {
    let case = Case::without_task()
        .with("photo/a.JPG", fixture_bytes("turned.jpg"))
        .with("deep/a.png", fixture_bytes("deep.png"));
    let data = case.open("train.path = 'photo'");
    assert_eq!(data.description.input_shape(), Some(&[3, 24, 16][..]));
    assert_close(&inputs(&data, "train"), &scaled("turned"), 3.01 / 255.0);
    assert_close(
        &inputs(&case.open("train.path = 'deep'"), "train"),
        &[0.0, 1.0 / 255.0, 0.500_007_6, 1.0],
        1e-7,
    );
}

#[test]
fn clutter_is_passed_over_and_repeated_names_get_their_folder() {
    let mut case =
        Case::new().with("i/10/0.png", png()).with("i/9/0.png", png()).with("i/notes.txt", "");
    for clutter in [
        "i/.DS_Store",
        "i/9/._0.png",
        "i/9/Thumbs.db",
        "i/__MACOSX/9/0.png",
        "i/.ipynb_checkpoints/0.png",
    ] {
        case = case.with(clutter, "junk");
    }
    let data = case.open("train.path = 'i'");
    assert_eq!(data.description.classes, ["9", "10"]);
    assert_eq!(
        (ids(&data, "train"), targets(&data, "train")),
        (vec!["10/0.png".into(), "9/0.png".into()], vec![1.0, 0.0])
    );
    assert_noted(&data, "holds no image: `notes.txt`");
}

#[test]
fn an_image_is_found_under_any_name_but_in_an_earlier_run() {
    let mut case = Case::without_task()
        .with("i/a.png", png())
        .with("i/a.png.bak", png())
        .with("i/b.pbm", "P1 2 1 0 1")
        .with("i/c.PNM", b"P5 1 1 255\n\x7f")
        .with("i/d.001", png())
        .with("i/e.csv", "BMI,age\n20,30\n");
    let settings = "resize = [2, 2] & train.path = 'i'";
    let data = case.open(settings);
    assert_eq!(ids(&data, "train"), ["a.png", "b.pbm", "c.PNM", "d.001"]);
    assert_noted(&data, "holds no image: `a.png.bak`, `e.csv`");
    case.resumed = Some(serde_json::from_str(r#"{"revision": 1}"#).unwrap());
    assert_eq!(ids(&case.open(settings), "train"), ["a.png"]);
    case.resumed = None;
    case.with("i/f.pnm", "P5 cut").refuses(settings, &["f.pnm", "can't be read as an image"]);
}

#[test]
fn a_single_image_that_cannot_be_read_is_called_an_image() {
    for (name, content) in [("a", &b"II*\0\x08\0\0\0\xff"[..]), ("a.heic", b"\0\0\0\x18ftyp\xff")] {
        let mut case = Case::new().with(name, content);
        case.targets_optional = true;
        let settings = format!("train.path = 'images' & test.path = '{name}'");
        case.refuses(&settings, &["can't be read as an image"]);
    }
    let table = Case::new().with("t.csv", b"BMI,y\n1,\xff\n");
    table.refuses("encoding = 'utf-8' & train.path = 't.csv'", &["row 2 is not valid UTF-8"]);
}

#[test]
fn bad_images_are_refused_by_name_before_training() {
    let jpeg = fixture_bytes("turned.jpg");
    let mut huge = jpeg.clone();
    let frame = huge.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    huge[frame + 5..frame + 9].copy_from_slice(&[0xea, 0x60, 0xea, 0x60]);
    for (name, content, part) in [
        ("b/bad.png", &png()[..100], "can't be read as an image"),
        ("b/bad.jpg", &jpeg[..jpeg.len() - 40], "truncated"),
        ("b/bad.jpg", &huge, "claims 60000×60000"),
        ("b/bad.png", b"", "none of PNG, JPEG"),
        ("b/bad.jpg", &jpeg, "set `resize`"),
        ("b/bad.gif", b"GIF89a", "can't be read as an image"),
        ("b/bad.heic", b"\0\0\0\x18ftypheic", "none of PNG, JPEG"),
        ("loose.png", &png(), "outside the classes' folders"),
    ] {
        Case::new()
            .with("i/a/good.png", png())
            .with(&format!("i/{name}"), content)
            .refuses("train.path = 'i'", &[name, part]);
    }
    let case = Case::new().with("t.csv", "f,y\nabsent.png,a\n").with("other/bird/e.png", png());
    case.refuses(
        "image = 'f' & target = 'y' & train.path = 't.csv'",
        &["row 2, column `f`", "no file `absent.png`"],
    );
    case.refuses("train.path = 'images' & test.path = 'other'", &["`bird` never occurs"]);
    std::os::unix::fs::symlink(case.path("other"), case.path("other/loop")).unwrap();
    case.refuses("train.path = 'other'", &["link to a folder that holds it"]);
}

#[test]
fn colour_is_not_turned_grey_unasked() {
    let case = Case::without_task()
        .with("grey/a.png", fixture_bytes("deep.png"))
        .with("colour/a.png", png());
    case.refuses(
        "resize = [2, 2] & train.path = 'grey' & test.path = 'colour'",
        &["is in colour", "`channels`"],
    );
}

#[test]
fn an_array_with_channels_at_either_end_needs_layout() {
    let case = Case::without_task().with("x", idx(&[1, 1, 2, 3], &[0, 0, 255, 0, 255, 255]));
    case.refuses("train.path = 'x'", &["layout"]);
    let data = case.open("layout = 'channels_last' & train.path = 'x'");
    assert_eq!(data.description.input_shape(), Some(&[3, 1, 2][..]));
    assert_eq!(inputs(&data, "train"), [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
}

#[test]
fn channels_are_normalised_after_black_padding() {
    let data = Case::new().open(
        "normalize = 'standard' & test.path = 'images' & train = { path = 'images', crop = [8, \
         10], crop_padding = 1 }",
    );
    let (found, pixels, scale) =
        (inputs(&data, "test"), scaled("pixels"), expected("channel_scale"));
    for channel in 0..3 {
        let normalised = |value: f32| (value - scale[channel]) / scale[3 + channel];
        let corner_and_first = [found[channel * 80], found[channel * 80 + 11]];
        assert_close(&corner_and_first, &[normalised(0.0), normalised(pixels[channel * 48])], 1e-5);
    }
}

#[test]
fn training_sees_every_crop_and_flip_and_evaluation_the_centre() {
    let case = Case::without_task().with("t.csv", "a,b,c\n1,2,3\n");
    let data = case.open(
        "shape = [1, 1, 3] & crop = [1, 3] & crop_padding = 1 & flip = true & train.path = 't.csv'",
    );
    assert_eq!(inputs(&data, "train"), [1.0, 2.0, 3.0]);
    let view =
        |epoch| values(&field(&data.splits["train"], "input", Some(Augment { seed: 5, epoch })));
    let seen: BTreeSet<_> =
        (0..300).map(|epoch| view(epoch).iter().map(f32::to_string).collect::<String>()).collect();
    assert_eq!(Vec::from_iter(seen), ["000", "012", "032", "123", "210", "230", "321"]);
    case.refuses("shape = [1, 3] & crop = [2, 2] & train.path = 't.csv'", &["doesn't fit"]);
}

#[test]
fn a_samples_crop_does_not_depend_on_its_batch() {
    let data = Case::new().open("crop = [3, 4] & flip = true & train.path = 'images'");
    let (split, augment) = (&data.splits["train"], Some(Augment { seed: 1, epoch: 2 }));
    let alone =
        (0..4).flat_map(|index| match split.fetch(&[index], augment).unwrap().fields.remove(0).1 {
            Column::Array(array) => array.bytes,
            text => panic!("{text:?}"),
        });
    assert_eq!(alone.collect::<Vec<_>>(), field(split, "input", augment).bytes);
    assert_ne!(
        field(split, "input", Some(Augment { seed: 1, epoch: 3 })),
        field(split, "input", augment)
    );
}

#[test]
fn masks_are_cut_and_flipped_with_their_images() {
    let settings = "train = { path = 'images_last.npy', labels = 'masks.npy' }";
    let data = Case::new().open(&format!("{settings} & crop = [3, 4] & flip = true"));
    assert_eq!(data.description.classes, ["0", "1"]);
    for augment in (0..8).map(|epoch| Some(Augment { seed: 0, epoch })) {
        let (input, masks) = (
            field(&data.splits["train"], "input", augment),
            field(&data.splits["train"], "target", augment),
        );
        assert_eq!(masks.shape, [4, 3, 4]);
        let red: Vec<_> = values(&input)
            .chunks(36)
            .flat_map(|image| &image[..12])
            .map(|v| (v * 255.0).round())
            .collect();
        let from_red: Vec<_> = red
            .iter()
            .map(|&red| if red > 200.0 { -100.0 } else { (red / 101.0).floor() })
            .collect();
        assert_eq!(values(&masks), from_red);
    }
    // At twice the size, each label fills four pixels.
    let [whole, doubled] = ["", " & resize = [12, 16]"].map(|resize| {
        field(&Case::new().open(&format!("{settings}{resize}")).splits["train"], "target", None)
    });
    assert_eq!((&whole.shape[..], &doubled.shape[..]), (&[4, 6, 8][..], &[4, 12, 16][..]));
    let (whole, doubled) = (values(&whole), values(&doubled));
    assert_eq!(doubled, Vec::from_iter((0..768).map(|at| whole[at / 32 * 8 + at % 16 / 2])));
}

#[test]
fn a_large_folder_is_sampled_unless_verify_images_is_set() {
    let mut case = Case::new();
    for number in 0..300 {
        // The evenly spaced check steps over number 6. Zeros after the end make the folder large.
        let name = format!("i/a/{number:03}.png");
        case = case.with(&name, if number == 6 { b"junk".to_vec() } else { png() });
        std::fs::File::options()
            .write(true)
            .open(case.path(&name))
            .unwrap()
            .set_len(1 << 18)
            .unwrap();
    }
    let data = case.open("train.path = 'i'");
    assert_noted(&data, "checked 256 of 300 images");
    assert!(data.splits["train"].fetch(&[6], None).unwrap_err().message.contains("006.png"));
    case.refuses("verify_images = true & train.path = 'i'", &["006.png"]);
}
