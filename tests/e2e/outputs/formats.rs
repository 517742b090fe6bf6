use std::collections::BTreeSet;

use super::support::*;

const MLP: &str =
    "model = { type = 'mlp', hidden = [4] }\ntraining = { epochs = 2, batch_size = 4 }\n";

/// The keys of a split that reads these fixtures.
fn files(path: &str, rest: &str) -> String {
    format!("path = {:?}, {rest}", fixture(path))
}

fn assert_same_runs(lab: &Lab, splits: &[String]) {
    let train = |keys: &String| {
        experiment(
            lab,
            "e",
            &format!("{MLP}data.train = {{ {keys} }}\ndata.valid.fraction = 0.25"),
        );
        let finished = run(lab, "run e.toml").completed();
        (finished.weights(), finished.records())
    };
    let expected = train(&splits[0]);
    splits[1..].iter().for_each(|keys| assert_eq!(train(keys), expected, "{keys}"));
}

/// A table that is decoded, and an array that is read in place. The crate `data` compares the rest.
#[test]
fn other_formats_give_the_same_run_as_csv() {
    let tables = ["table.csv", "zstd.parquet"];
    let mut splits = Vec::from(tables.map(|file| files(file, "target = 'y', id = 'name'")));
    splits.push(files("x.npy", &format!("labels = {:?}", fixture("y.npy"))));
    assert_same_runs(&Lab::new(), &splits);
}

#[test]
fn each_form_of_images_gives_the_same_run_as_csv() {
    let (lab, mut next) = (Lab::new(), scattered(256));
    let pixels = Vec::from_iter((0..8 * 6).map(|_| next() as u8));
    let (mut csv, mut named) = ("a,b,c,d,e,f,y\n".to_owned(), "file,y\n".to_owned());
    for (number, image) in pixels.chunks(6).enumerate() {
        let (class, file) = (number / 4, format!("folder/{}/{number}.png", number / 4));
        image::save_buffer(lab.write(&file, ""), image, 3, 2, image::ColorType::L8).unwrap();
        csv.extend(image.iter().map(|pixel| format!("{},", f32::from(*pixel) / 255.0)));
        csv += &format!("{class}\n");
        named += &format!("{file},{class}\n");
    }
    lab.write("pixels.csv", csv);
    lab.write("named.csv", named);
    lab.write("folder/.DS_Store", "\0");
    lab.write("folder/0/.DS_Store", "\0");
    lab.write(
        "images.idx",
        [&[0, 0, 8, 3, 0, 0, 0, 8, 0, 0, 0, 2, 0, 0, 0, 3], &pixels[..]].concat(),
    );
    lab.write("labels.idx", [0, 0, 8, 1, 0, 0, 0, 8, 0, 0, 0, 0, 1, 1, 1, 1]);
    let splits = [
        "path = 'pixels.csv', target = 'y'",
        "path = 'images.idx', labels = 'labels.idx'",
        "path = 'folder'",
        "path = 'named.csv', image = 'file', target = 'y'",
    ];
    assert_same_runs(&lab, &splits.map(String::from));
}

const CLEAN: &str =
    "name,weight,size,kind\nZoë,1.5,12,thé\nb,-2.25,4,café\nc,3,5,thé\nd,0.5,7,café\n";

#[test]
fn messy_files_give_the_same_run_as_a_clean_one() {
    let lab = Lab::new();
    let german = format!("Teas of 2024\n\n{CLEAN}\n\n")
        .replace(',', ";")
        .replace('.', ",")
        .replace('\n', "\r\n");
    let each_line = |edit: &dyn Fn(usize, &str) -> String| -> String {
        CLEAN.lines().enumerate().map(|(number, line)| edit(number, line) + "\n").collect()
    };
    let quoted = each_line(&|_, line| format!("\"{}\"\n", line.replace(',', "\",\"")));
    let indexed = each_line(&|number, line| match number {
        0 => format!(",{}", line.to_uppercase()),
        _ => format!("{}, {} ", number - 1, line.replace(',', " , ")),
    });
    let forms: [Vec<u8>; 5] = [
        CLEAN.into(),
        german.chars().map(|letter| letter as u8).collect(),
        format!("\u{feff}{quoted}").into(),
        format!("\u{feff}{}", CLEAN.replace(',', "\t"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        indexed.into(),
    ];
    let split = |(number, bytes)| {
        format!(
            "path = {:?}, target = 'kind', id = 'name'",
            lab.write(&format!("{number}.csv"), bytes)
        )
    };
    assert_same_runs(&lab, &Vec::from_iter(forms.iter().enumerate().map(split)));
}

#[test]
fn a_damaged_image_is_refused_by_name() {
    let lab = Lab::new();
    lab.write("images/cat/good.png", std::fs::read(fixture("images/cat/a.png")).unwrap());
    lab.write("images/dog/cut.png", &std::fs::read(fixture("images/dog/c.png")).unwrap()[..90]);
    experiment(&lab, "e", &format!("{MLP}data.train.path = 'images'"));
    run(&lab, "run e.toml").refused(&["cut.png"]);
}

#[test]
fn augmentation_is_alike_on_any_number_of_processes_and_after_a_resume() {
    let lab = Lab::new();
    let keys = files("images", "resize = [4, 5], crop = [3, 3], crop_padding = 1, flip = true");
    let rest = "model.type = 'mlp'
        training = { epochs = 3, batch_size = 2 }
        handlers.dump = { plugin = $GATHER, type = 'dump', phases = ['train', 'valid'], fields = \
                ['input'] }";
    experiment(
        &lab,
        "e",
        &format!("data.train = {{ {keys} }}\ndata.valid.fraction = 0.25\n{rest}"),
    );
    let whole = run(&lab, "run e.toml").completed();
    let (train, valid) = (gathered(&whole, "train"), gathered(&whole, "valid"));
    let views = |epochs: &[Vec<Value>]| {
        BTreeSet::from_iter(epochs.concat().iter().map(Value::to_string)).len()
    };
    assert!(views(&train) > 6, "three samples in three epochs");
    assert_eq!(views(&valid), 1);

    assert_eq!(gathered(&run(&lab, "run e.toml --processes 3").completed(), "train"), train);
    run(&lab, "run e.toml --run-dir broken --set training.max_steps=3").completed();
    let resumed = run(&lab, "resume broken --set training.max_steps=6").completed();
    assert_eq!(gathered(&resumed, "train")[2..], train[1..]);
    assert_eq!(resumed.weights(), whole.weights());
}
