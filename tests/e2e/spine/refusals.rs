//! Bad input ends with exit 2, and a message that points at the line or names the cause.

use super::support::{TINY, names_in, run, tiny};

/// Text of the tiny experiment, what replaces it, the line to blame, and words of the message.
type Mistake = (&'static str, &'static str, u32, &'static str);

/// One of syntax and one of meaning. The crate `config` tests the rest.
const IN_THE_FILE: &[Mistake] = &[
    ("[training]", "[training", 11, "`]`"),
    ("epochs = 2", "epoch = 2", 12, "did you mean `epochs`"),
];

const FOUND_BY_A_WORKER: &[Mistake] = &[
    ("hidden =", "hiden =", 3, "did you mean `hidden`"),
    ("hidden = [3]", "hidden = [3, \"wide\"]", 3, "\"wide\""),
    ("hidden = [3]", "dropout = 1.5", 3, "below 1"),
    ("hidden = [3]", "weights = \"valid.csv\"", 3, "not a safetensors file"),
    ("\"label\"", "\"lable\"", 6, "did you mean `label`"),
    ("test.csv", "tset.csv", 9, "tset.csv"),
    ("lr = 0.1", "[handlers.early_stopping]\npatiense = 1", 21, "did you mean `patience`"),
];

fn refuses_all(command: &str, mistakes: &[Mistake]) {
    let (lab, mut missed) = (tiny(), Vec::new());
    std::fs::create_dir_all(lab.path("runs/tiny")).unwrap();
    for (good, bad, line, words) in mistakes {
        lab.write("tiny.toml", TINY.replacen(good, bad, 1));
        let refusal = lab.run(&[command, "tiny.toml"]).refused(&[]);
        let place = format!("tiny.toml:{line}:");
        let is_told = |text: &str| text.contains(&place);
        if !(is_told(refusal.message())
            && is_told(&refusal.stderr)
            && refusal.message().contains(words))
        {
            missed.push(format!("{bad}: wanted {place} and {words} in: {}", refusal.message()));
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
    assert!(names_in(lab.path("runs/tiny")).is_empty(), "a refused run leaves no folder");
}

#[test]
fn a_mistake_in_the_file_is_shown_at_its_line() {
    refuses_all("run", IN_THE_FILE);
    refuses_all("check", IN_THE_FILE);
}

#[test]
fn so_is_one_that_only_a_plugin_or_the_data_can_reveal() {
    refuses_all("run", FOUND_BY_A_WORKER);
    refuses_all("check", &FOUND_BY_A_WORKER[4..6]);
}

#[test]
fn a_bad_cell_is_named_by_file_row_and_column_before_any_training() {
    let lab = tiny();
    lab.write("test.csv", "a,b,label\n2,0,0\n0,oops,1\n");
    run(&lab, 2, &[]).refused(&["test.csv", "row 3", "`b`", "oops"]);
}

#[test]
fn a_mistake_on_the_command_line_is_quoted() {
    let lab = tiny();
    for (command, words) in [
        ("", "Usage"),
        ("evalute tiny.toml", "'evaluate'"),
        ("run", "EXPERIMENT"),
        ("run absent.toml", "absent.toml"),
        ("run tiny.toml --procesess 2", "'--processes'"),
        ("run tiny.toml --processes 0", "--processes 0"),
        ("run tiny.toml --set training.epoch=3", "did you mean `epochs`"),
        ("run tiny.toml --run-dir train.csv", "train.csv"),
    ] {
        lab.run(&Vec::from_iter(command.split_whitespace())).refused(&[words]);
    }
}

#[test]
fn a_file_as_windows_saves_it_keeps_its_meaning_and_its_line_numbers() {
    let lab = tiny();
    let text = format!("\u{feff}# Größe\n{TINY}mometum = 0.9\n").replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        lab.write("tiny.toml", bytes);
        lab.run(&["check", "tiny.toml"]).refused(&["tiny.toml:22:", "did you mean `momentum`"]);
    }
}
