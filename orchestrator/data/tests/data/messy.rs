//! Delimited files as people save them.

use crate::support::*;

const DATA: &str =
    "target = 'kind' & id = 'name' & train.path = 'clean.csv' & test.path = 'messy.csv'";
const CLEAN: &str = "name,net weight,size,kind\nZoë,1.5,1200,thé\nb c,-2.25,4,café\nd,3,5,thé\n";

fn case(messy: impl AsRef<[u8]>) -> Case {
    Case::new().with("clean.csv", CLEAN).with("messy.csv", messy)
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn messy_forms_give_the_clean_result() {
    let lines = |edit: &dyn Fn(usize, &str) -> String| {
        CLEAN
            .lines()
            .enumerate()
            .map(|(number, line)| edit(number, line) + "\n")
            .collect::<String>()
    };
    let german = CLEAN.replace(',', ";").replace('.', ",");
    let quoted = lines(&|_, line| format!("\"{}\"", line.replace(',', "\",\"")));
    let texts = [
        ("byte-order mark", format!("\u{feff}{CLEAN}")),
        ("CRLF", CLEAN.replace('\n', "\r\n")),
        ("CR", CLEAN.replace('\n', "\r")),
        ("no last line end", CLEAN.trim_end().into()),
        ("tabs", CLEAN.replace(',', "\t")),
        ("bars", CLEAN.replace(',', "|")),
        ("semicolons", CLEAN.replace(',', ";")),
        ("decimal commas", german.clone()),
        ("quoted decimal commas", quoted.replace('.', ",")),
        ("sep line", format!("sep=;\n{german}")),
        ("quoted", quoted.clone()),
        ("spaces before quotes", quoted.replace(',', " , ")),
        ("spaces", CLEAN.replace(',', " ,\u{a0} ")),
        ("thousands", CLEAN.replace("1200", "1 200")),
        ("thousands and decimals", german.replace("1200", "1.200,0")),
        ("minus sign", CLEAN.replace('-', "−")),
        ("header case", CLEAN.replace("name,net weight,size,kind", "NAME,Net_Weight,Size,Kind")),
        ("blank rows", format!("\n\n{}", lines(&|_, line| format!("{line}\n\n,,,\n  ")))),
        ("title", format!("Harvest, 2024\nexported today\n\n{CLEAN}")),
        ("padded title", format!("Harvest 2024;;;\n;;;\n{german}")),
        ("title that names a column", format!("sorted by,kind\n{CLEAN}")),
        (
            "pandas index",
            lines(&|number, line| {
                format!("{},{line}", number.checked_sub(1).map_or(String::new(), |n| n.to_string()))
            }),
        ),
        ("trailing delimiters", lines(&|_, line| format!("{line},,"))),
        (
            "trailing delimiter on rows",
            lines(&|number, line| format!("{line}{}", if number > 0 { "," } else { "" })),
        ),
        ("savetxt", format!("# {CLEAN}")),
        ("accents apart", CLEAN.replacen("é", "e\u{301}", 1)),
    ];
    let marked = format!("\u{feff}{CLEAN}");
    let encoded = [
        ("UTF-16 LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&marked, u16::to_be_bytes)),
        ("UTF-16 unmarked", utf16(CLEAN, u16::to_le_bytes)),
        ("Windows-1252", CLEAN.chars().map(|c| c as u8).collect()),
    ];
    for (form, content) in
        texts.map(|(form, text)| (form, text.into_bytes())).into_iter().chain(encoded)
    {
        let case = case(content);
        for settings in [
            DATA,
            "target = 'kind' & id = 'name' & train.path = 'messy.csv' & test.path = 'clean.csv'",
        ] {
            let data = case.try_open(settings).unwrap_or_else(|error| panic!("{form}: {error}"));
            assert_eq!(data.description.classes, ["café", "thé"], "{form}");
            for split in ["train", "test"] {
                assert_eq!(inputs(&data, split), [1.5, 1200.0, -2.25, 4.0, 3.0, 5.0], "{form}");
                assert_eq!(targets(&data, split), [1.0, 0.0, 1.0], "{form}");
                assert_eq!(ids(&data, split), ["Zoë", "b c", "d"], "{form}");
            }
        }
    }
}

#[test]
fn what_is_passed_over_is_said() {
    assert_noted(
        &case(format!("Harvest\n{CLEAN}")).open(DATA),
        "skipped 1 line(s) above the header, starting with `Harvest`",
    );
    assert_noted(
        &case(CLEAN.chars().map(|c| c as u8).collect::<Vec<_>>()).open(DATA),
        "Windows-1252",
    );
    assert_noted(
        &case("name,net weight,size,kind,extra\na,1,2,thé,3").open(DATA),
        "doesn't see `extra`",
    );
    let open =
        |text: &str| Case::new().with("t.csv", text).open("target = 'y' & train.path = 't.csv'");
    assert_noted(&open(",x,y\n0,1,a"), "index column");
    assert_noted(&open("x,y\n0,Cat\n1,cat"), "`Cat` and `cat` count as different");
    assert_noted(&open("x,y\n0,red ant\n1,red\u{a0}ant"), "count as different");
    assert_eq!(open("x,y\n0,-1\n1,1").notes, [""; 0]);
    assert_noted(&open("x,y\n0,1\n1,2\n1,3\n1,4x"), "numbers except `4x`");
}

#[test]
fn wrong_rows_are_refused_with_file_row_and_column() {
    for (row, parts) in [
        ("e,,1,thé", &["row 6, column `net weight`", "missing"][..]),
        ("e,1,N/A,thé", &["row 6, column `size`", "missing"]),
        ("e,1,2,", &["row 6, column `kind`", "missing"]),
        (",1,2,thé", &["row 6, column `name`", "empty"]),
        ("e,1,12 kg,thé", &["row 6, column `size`", "`12 kg` is not a number"]),
        ("e,1,1.2.3,thé", &["`1.2.3` is not a number"]),
        ("e,1,--1,thé", &["`--1` is not a number"]),
        ("e,1,\u{1b}[2J,thé", &["`\\u{1b}[2J` is not a number"]),
        ("e,inf,2,thé", &["row 6, column `net weight`", "infinite"]),
        ("e,1e39,2,thé", &["too large"]),
        ("e,1,\"1,234\",thé", &["row 6, column `size`", "set decimal"]),
        ("e,1,thé", &["row 6 has 3 cell(s)", "header has 4"]),
        ("e,1,2,thé,5", &["row 6 has 5 cell(s)"]),
        ("e,1,2,eau", &["row 6, column `kind`", "`eau` never occurs", "`café`, `thé`"]),
        ("d,1,2,thé", &["row 6, column `name`", "`d` is also in row 4"]),
        ("Total,2.25,1209,thé", &["row 6", "looks like a total"]),
        ("e,1,2,\"thé\nf,1,2,thé", &["row 6 opens a quote"]),
        ("e,1,2,\"thé\nf,1,2,\"thé", &["row 6 opens a quote"]),
        ("e\0,1,2,thé", &["row 6 has a zero byte"]),
    ] {
        for line_end in ["\n", "\r\n"] {
            let error =
                case(format!("{CLEAN}\n{row}\n").replace('\n', line_end)).refuses(DATA, parts);
            assert!(
                error.message.contains("messy.csv") && error.split.as_deref() == Some("test"),
                "{error}"
            );
        }
    }
}

#[test]
fn wrong_files_are_refused() {
    for (content, part) in [
        (&b""[..], "is empty"),
        (b"\n \n", "is empty"),
        (b"name,x,kind\n", "no rows"),
        (b"name,x,kinds\na,1,b\n", "no column `kind`; did you mean `kinds`?"),
        (b"name,x,x,kind\na,1,2,b\n", "more than one column `x`"),
        (b"name,,x,kind\na,1,2,b\n", "row 2 has a value in column 2, which has no name"),
        (b"name,kind\na,b\n", "no features"),
        (b"1,2,3\n4,5,6\n", "header = false"),
        (b"name,x,kind\n\xc3\xa9,1,b\n\xe9,2,b\n", "row 3 is not valid UTF-8"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", "is not text"),
    ] {
        Case::new()
            .with("t.csv", content)
            .refuses("target = 'kind' & id = 'name' & train.path = 't.csv'", &[part]);
    }
    Case::new()
        .refuses("target = 'y' & train.path = 'absent.csv'", &["absent.csv", "No such file"]);
}

#[test]
fn ambiguous_numbers_need_the_decimal_key() {
    for (text, point, comma) in [
        ("x;y\n1.234;a\n", 1.234, 1234.0),
        ("x,y\n\"1,234\",a\n", 1234.0, 1.234),
        ("x\ty\n1,234\ta\n", 1234.0, 1.234),
    ] {
        let (case, data) = (Case::new().with("t.csv", text), "target = 'y' & train.path = 't.csv'");
        assert_eq!(
            case.refuses(data, &["row 2, column `x`", "thousands"]).key.as_deref(),
            Some("decimal")
        );
        assert_eq!(inputs(&case.open(&format!("{data} & decimal = '.'")), "train"), [point]);
        assert_eq!(inputs(&case.open(&format!("{data} & decimal = ','")), "train"), [comma]);
    }
    Case::new()
        .with("t.csv", "x;y\n1.5;a\n")
        .refuses("target = 'y' & decimal = ',' & train.path = 't.csv'", &["`1.5` is not a number"]);
}

#[test]
fn keys_settle_what_cannot_be_found() {
    let case = Case::new().with("t.txt", b"x:y\n9:9\n1:\x94\x4c\n2:\x8c\xa2\n");
    let data = case.open(
        "delimiter = ':' & skip_rows = 2 & header = false & encoding = 'shift_jis' & target = '1' \
         & train.path = 't.txt'",
    );
    assert_eq!(inputs(&data, "train"), [1.0, 2.0]);
    assert_eq!(data.description.classes, ["犬", "猫"]);
}

#[test]
fn a_header_is_found_without_any_named_column() {
    for text in [
        "Harvest\n\na;b;c\n1,5;2,5;3\n4,5;5;6,5\n",
        "Harvest,,\na,b,c\n1.5,2.5,3\n4.5,5,6.5\n",
        "0,1,2\n1.5,2.5,3\n4.5,5,6.5\n",
    ] {
        let data = Case::without_task().with("t.csv", text).open("train.path = 't.csv'");
        assert_eq!(inputs(&data, "train"), [1.5, 2.5, 3.0, 4.5, 5.0, 6.5], "{text}");
    }
}

#[test]
fn a_header_further_down_never_makes_a_title_of_samples() {
    let case = Case::new().with("t.csv", "a,b,label\n1,2,0\n3,4,1\na,b,y\n5,6,0\n");
    case.refuses("target = 'y' & train.path = 't.csv'", &["no column `y`"]);
}

#[test]
fn quoted_cells_keep_delimiters_quotes_and_line_ends() {
    let text = "n,x,y\n\"a,\"\"b\"\"\nc\",1,u\n5\" nail,2,v\n";
    let data = "target = 'y' & id = 'n' & train.path = 't.csv'";
    assert_eq!(
        ids(&Case::new().with("t.csv", text).open(data), "train"),
        ["a,\"b\"\nc", "5\" nail"]
    );
    Case::new().with("t.csv", format!("{text}d,no,v\n")).refuses(data, &["row 5, column `x`"]);
}

#[test]
fn a_file_read_on_several_threads_keeps_order_classes_and_row_numbers() {
    const ROWS: usize = 12_000;
    let row = |row: usize| format!("{row:0>200},{row}.5,c{}\r\n", (ROWS - 1 - row) / 1500);
    let text = format!("title\r\nn,x,y\r\n{}", (0..ROWS).map(row).collect::<String>());
    let settings = "target = 'y' & id = 'n' & train.path = 't.csv'";
    let data = Case::new().with("t.csv", &text).open(settings);
    assert_eq!(inputs(&data, "train"), (0..ROWS).map(|row| row as f32 + 0.5).collect::<Vec<_>>());
    assert_eq!(
        targets(&data, "train"),
        (0..ROWS).rev().map(|row| (row / 1500) as f32).collect::<Vec<_>>()
    );
    assert_eq!(
        ids(&data, "train"),
        (0..ROWS).map(|row| format!("{row:0>200}")).collect::<Vec<_>>()
    );
    Case::new()
        .with("t.csv", text.clone() + &row(0))
        .refuses(settings, &["row 12003", "also in row 3"]);
    Case::new()
        .with("t.csv", text + "z,\"1,5\",c0")
        .refuses(settings, &["row 12003", "other numbers have a point"]);
}
