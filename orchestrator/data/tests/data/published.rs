//! Files as they are published: misnamed images, bare names in tables, nulls, bytes and medians.

use orchestrator_data::Fitted;

use crate::support::*;

fn pixels_of_the_first_image() -> Vec<f32> {
    expected("pixels")[..3 * 6 * 8].iter().map(|value| value / 255.0).collect()
}

#[test]
fn an_image_is_read_by_its_content_in_a_folder_and_alone() {
    for format in ["bmp", "gif", "ppm", "tiff", "webp"] {
        for name in [&format!("a.{format}")[..], "a.jpg", "a"] {
            let case = Case::without_task()
                .with(&format!("f/{name}"), fixture_bytes(&format!("other.{format}")));
            let case = case.with("f/README", "BMI, and other notes");
            for path in ["f".to_owned(), format!("f/{name}")] {
                let data = case.open(&format!("train.path = '{path}'"));
                assert_eq!(
                    (ids(&data, "train"), inputs(&data, "train")),
                    (vec![name.to_owned()], pixels_of_the_first_image())
                );
            }
        }
    }
    let table = Case::new().with("t.csv", "BMI,y\n20,0\n30,1\n");
    assert_eq!(inputs(&table.open("target = 'y' & train.path = 't.csv'"), "train"), [20.0, 30.0]);
}

#[test]
fn a_table_may_name_an_image_without_its_extension_and_its_folder() {
    let png = fixture_bytes("images/cat/a.png");
    let case = Case::new()
        .with("train.csv", "file,y\np0.3,cat\n")
        .with("train/p0.3.PNG", &png)
        .with("train/p0.3.txt", "");
    let data = "image = 'file' & target = 'y' & train.path = 'train.csv'";
    for data in [data, &format!("{data} & image_root = 'train'")] {
        assert_eq!(inputs(&case.open(data), "train"), pixels_of_the_first_image());
    }
    case.with("train/p0.3.jpg", png)
        .refuses(&format!("{data} & image_root = 'train'"), &["`p0.3.PNG`, `p0.3.jpg`"]);
}

#[test]
fn sixteen_bit_colour_turns_grey_with_pillows_weights_but_in_a_stored_run() {
    let red = [&b"P6 1 1 65535\n"[..], &[255, 255, 0, 0, 0, 0]].concat();
    let mut case = Case::without_task().with("f/red.ppm", red);
    assert_close(&inputs(&case.open("channels = 1 & train.path = 'f'"), "train"), &[0.299], 1e-4);
    case.resumed = Some(Fitted::default());
    assert_close(&inputs(&case.open("channels = 1 & train.path = 'f'"), "train"), &[0.2126], 1e-3);
}

#[test]
fn a_null_in_the_first_row_takes_its_columns_from_a_later_one() {
    let lines = r#"{"x": null, "s": null, "none": [], "y": 0}
        {"x": [], "s": {"a": null}, "none": [], "y": 1}
        {"x": [1, 2], "s": {"a": [3]}, "none": [], "y": 1}"#;
    let case = Case::new().with("nulls.jsonl", lines);
    for file in ["nulls.jsonl", "nulls.parquet"] {
        let data = case.open(&format!("target = 'y' & missing = 'mean' & train.path = '{file}'"));
        assert_eq!(inputs(&data, "train"), [1.0, 2.0, 3.0].repeat(3), "{file}");
    }
}

#[test]
fn parquets_bytes_are_hexadecimal_and_its_nested_times_no_features() {
    let mut case = Case::new();
    let with = |keys: &str| format!("target = 'y' & train.path = 'nested.parquet' & {keys}");
    let ids_of = |column| {
        ids(&case.open(&with(&format!("features = 'event.size' & id = '{column}'"))), "train")
    };
    assert_eq!(ids_of("uuid"), ["ff".repeat(16), "fe".repeat(16)]);
    assert_eq!([ids_of("bytes"), ids_of("text")], [["0009", "000a"], ["p", "q"]]);
    for column in ["event.when", "times", "events[0].when"] {
        case.refuses(&with(&format!("features = '{column}'")), &["`1 ns` is not a number"]);
    }
    assert_eq!(inputs(&case.open(&with("features = 'events[0].size'")), "train"), [5.0, 5.0]);
    case.resumed = Some(Fitted::default());
    assert_eq!(inputs(&case.open(&with("features = 'event.when'")), "train"), [1.0, 1.0]);
}

#[test]
fn medians_fill_and_scale_as_in_scikit_learn() {
    let data = Case::without_task().open(
        "target = 'y' & features = ['a', 'b', 'same'] & missing = 'median' & normalize = 'standard' \
         & train.path = 'holes_train.csv' & test.path = 'holes_test.csv'",
    );
    assert_close(
        &[inputs(&data, "train"), inputs(&data, "test")].concat(),
        &expected("holes_median"),
        1e-5,
    );
    let even = Case::new().with("t.csv", "a,y\n1,0\n,1\n2,0\n4,0\n100,1\n");
    assert_eq!(
        inputs(&even.open("target = 'y' & missing = 'median' & train.path = 't.csv'"), "train")[1],
        3.0
    );
}

#[test]
fn a_parquet_file_past_the_limit_is_refused_before_its_rows_are_read() {
    Case::new().refuses("target = 'y' & train.path = 'vast.parquet'", &["may take 8 GiB"]);
}
