//! Numbers in delimited text: whichever way the reader takes, it gives the standard parser's bits.

use crate::support::*;

/// Spellings of all lengths, with and without a sign, a fraction and an exponent.
fn spellings() -> impl Iterator<Item = String> {
    (1..30_000_u128).map(|n| {
        let bits = n.wrapping_mul(0x9E37_79B9_7F4A_7C15_F39C_C060_5CED_C835);
        let pick = |shift: u32, count: usize| (bits >> shift) as usize % count;
        let digits = format!("{:036}", bits % 10_u128.pow(36));
        let digits = "0".repeat(pick(100, 4)) + &digits[..1 + pick(90, 34)];
        let (whole, fraction) = digits.split_at(1 + pick(80, digits.len().min(19)));
        let point = if fraction.is_empty() { "" } else { "." };
        let exponent = ["", "", "", "e-05", "E+12", "e-38", "e-50", "e7"][pick(70, 8)];
        format!("{}{whole}{point}{fraction}{exponent}", ["", "-"][pick(60, 2)])
    })
}

/// Halfway between two `f32`, and the `f64` on either side, where an error in the last place shows.
fn ties() -> impl Iterator<Item = String> {
    (0..3_000_u32).flat_map(|n| {
        let below = f32::from_bits(n.wrapping_mul(0x9E37_79B9) % 0x7F00_0000);
        let tie = (f64::from(below) + f64::from(below.next_up())) / 2.0;
        [tie.next_down(), tie, tie.next_up()].map(|value| {
            let text = format!("{value:.17e}");
            if text.contains("e-") { text } else { text.replace('e', "e+") }
        })
    })
}

#[test]
fn every_spelling_is_rounded_as_the_standard_parser_rounds_it() {
    let special = ["0.5", "-0", "-0.0", "0e+00", "16777217", "1.", ".5", "+1.5", "3.4028235e+38"];
    let all: Vec<_> =
        special.map(String::from).into_iter().chain(ties()).chain(spellings()).collect();
    for (delimiter, mark, end) in [(",", ".", "\n"), (";", ",", "\r\n")] {
        let row = |text: &String| format!("\"a\"{delimiter}{}{end}", text.replace('.', mark));
        let text = format!("y{delimiter}x{end}{}", all.iter().map(row).collect::<String>());
        let data = Case::new().with("t.csv", text).open("target = 'y' & train.path = 't.csv'");
        let found = inputs(&data, "train");
        assert_eq!(found.len(), all.len());
        for (found, text) in found.iter().zip(&all) {
            assert_eq!(found.to_bits(), (text.parse::<f64>().unwrap() as f32).to_bits(), "{text}");
        }
    }
}

#[test]
fn what_only_starts_as_a_number_is_refused_amid_plain_rows() {
    let plain = "0.25,a\n".repeat(20);
    for (cell, part) in ["-", "1.2.3", "1e", "1e+", "1e+5x", "--1", "1:2", "1/2", "1é2", "1-2"]
        .map(|cell| (cell, format!("row 22, column `x`: `{cell}` is not a number")))
        .into_iter()
        .chain([("0.10,1", "row 22 has 3 cell(s), starting with `0.10`".into())])
    {
        Case::new()
            .with("t.csv", format!("x,y\n{plain}{cell},a\n{plain}"))
            .refuses("target = 'y' & train.path = 't.csv'", &[&part]);
    }
}

#[test]
fn a_missing_value_is_matched_with_all_its_digits() {
    let text = format!("x,y\n0.5,a\n-99.9,a\n-99.900001,a\n{}", "1,a\n".repeat(30));
    let settings = "target = 'y' & missing = 'drop' & missing_values = ['-99.9']";
    let data = Case::new().with("t.csv", text).open(&format!("{settings} & train.path = 't.csv'"));
    assert_eq!(ids(&data, "train")[..3], ["0", "2", "3"]);
}
