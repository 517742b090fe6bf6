//! Text, whole numbers, given statistics, and files beside a dataset.

use orchestrator_vocabulary::{DType, DataDescription, Task};

use crate::support::*;

fn whole(data: &orchestrator_data::Data, split: &str) -> Vec<i64> {
    let array = field(&data.splits[split], "input", None);
    assert_eq!(array.dtype, DType::I64);
    array.bytes.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes)).collect()
}

#[test]
fn text_stays_as_it_is_written() {
    let case = Case::new()
        .with("a.csv", "Body,y\n\" two\nlines, \"\"quoted\"\"\",0\nNA,1\n,0\n007.50,1\n")
        .with("b.jsonl", r#"{"y": 1, "body": "=1+1", "extra": 5}"#);
    let data = case.open(
        "target = 'y' & train = { path = 'a.csv', text = 'body' } & test = { path = 'b.jsonl' }",
    );
    assert_eq!(texts(&data, "train", "body"), [" two\nlines, \"quoted\"", "NA", "", "007.50"]);
    assert_eq!(texts(&data, "test", "body"), ["=1+1"]);
    let fields =
        Vec::from_iter(data.description.fields.iter().map(|(name, it)| (&**name, it.dtype)));
    assert_eq!(fields, [("body", DType::Text), ("target", DType::I64)]);

    let hash = |text: &str| {
        let case = Case::new().with("t.csv", format!("t,y\n{text},0\n"));
        case.open("train = { path = 't.csv', text = 't', target = 'y' }").splits["train"]
            .fingerprint()
    };
    assert_ne!(hash("good"), hash("gold"));
    let clash = Case::new().with("t.csv", "input,x,y\na,1,0\n");
    clash.refuses("train = { path = 't.csv', text = 'input', target = 'y' }", &["a field already"]);
    let renamed = clash.open("train = { path = 't.csv', text = 'Input', target = 'y' }");
    assert_eq!(
        (texts(&renamed, "train", "Input"), inputs(&renamed, "train")),
        (vec!["a".into()], vec![1.0])
    );
}

#[test]
fn cells_that_span_lines_survive_a_file_being_shared_among_threads() {
    let cell = |row: usize| format!("{row}\n{}", "line, \n".repeat(row % 900));
    let rows = String::from_iter((0..1200).map(|row| format!("{row}, \"{}\"\n", cell(row))));
    assert!(rows.len() > 3_000_000);
    let case = Case::without_task().with("t.csv", format!("x,t\n{rows}"));
    let data = case.open("train = { path = 't.csv', text = 't' }");
    assert!(texts(&data, "train", "t") == Vec::from_iter((0..1200).map(cell)));
}

#[test]
fn whole_numbers_stay_whole() {
    let (past_f32, past_f64) = ((1 << 24) + 1, (1_i64 << 53) + 1);
    let case = Case::without_task()
        .with("a.csv", format!("a,b\n{past_f32},{past_f64}\n-3,4.0\n5,\n"))
        .with("b.jsonl", format!(r#"{{"a": {past_f64}, "b": 1e3}}"#))
        .with("c.csv", "a,b\n1,2.5\n");
    let data = case.open("missing = 'drop' & train = { path = 'a.csv', dtype = 'i64' } & test = { path = 'b.jsonl' }");
    assert_eq!(whole(&data, "train"), [past_f32, past_f64, -3, 4]);
    assert_eq!(whole(&data, "test"), [past_f64, 1000]);
    assert_eq!(data.description.fields["input"].dtype, DType::I64);
    assert_eq!(
        whole(&case.open("train = { path = 'y.npy', dtype = 'i64' }"), "train")[..3],
        [10, 2, 1]
    );
    case.refuses("train = { path = 'a.csv', dtype = 'i64' }", &["row 4, column `b`", "missing"]);
    case.refuses("train = { path = 'c.csv', dtype = 'i64' }", &["row 2, column `b`", "`2.5`"]);
    case.refuses("train = { path = 'x.npy', dtype = 'i64' }", &["no whole number"]);
    case.refuses(
        "train = { path = 'c.csv', dtype = 'i64', normalize = 'standard' }",
        &["normalize"],
    );
}

#[test]
fn given_statistics_scale_each_column() {
    let case = Case::without_task().with("t.csv", "a,b\n3,30\n");
    let open = |given: &str| format!("normalize = {given} & train = {{ path = 't.csv' }}");
    assert_eq!(inputs(&case.open(&open("{ mean = [1, 10], std = [2, 5] }")), "train"), [1.0, 4.0]);
    assert_eq!(inputs(&case.open(&open("{ mean = [2], std = [4] }")), "train"), [0.25, 7.0]);
    case.refuses(&open("'imagenet'"), &["3 means", "2 value(s)"]);
    case.refuses(&open("{ mean = [1], std = [0] }"), &["normalize.std", "above 0"]);
}

#[test]
fn files_beside_a_dataset_keep_its_class_numbers() {
    let mut case =
        Case::new().with("numbers.csv", "x,y\n1,2\n1,0\n").with("words.csv", "x,y\n1,cat\n1,dog\n");
    let data = |file: &str| format!("test = {{ path = '{file}.csv', target = 'y' }}");
    case.dataset = Some(DataDescription::default());
    assert_eq!(targets(&case.open(&data("numbers")), "test"), [2.0, 0.0]);
    case.refuses(&data("words"), &["names no classes", "`classes`"]);
    let classes = ["dog", "eel", "cat"].map(String::from).to_vec();
    case.dataset = Some(DataDescription::new([].into(), Some(Task::Classification), classes));
    for file in ["numbers", "words"] {
        assert_eq!(targets(&case.open(&data(file)), "test"), [2.0, 0.0]);
    }
}
