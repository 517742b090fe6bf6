//! A refusal points at the line or the override, and names the cause.

use super::{TINY, assert_refused};

#[test]
fn a_refusal_hides_the_password_of_a_url() {
    let in_file =
        super::read(&TINY.replace("epochs = 2", "epochs = 'http://ada:hunter2@host'"), &[]);
    for read in [in_file, super::read(TINY, &["training.epochs=http://ada:hunter2@host"])] {
        let (refusal, mut shown) = (read.unwrap_err(), String::new());
        miette::GraphicalReportHandler::new().render_report(&mut shown, &refusal).unwrap();
        assert!(shown.contains("ada:***@host") && !shown.contains("hunter2"), "{shown}");
    }
}

/// Text of the tiny experiment, what replaces it, the line to blame, and words of the message.
const IN_THE_FILE: &[(&str, &str, u32, &str)] = &[
    ("[training]", "[trainig]", 11, "did you mean `training`"),
    ("[training]", "[training", 11, "`]`"),
    ("epochs = 2", "epochs\u{a0}= 2", 12, "a special space (U+00A0)"),
    ("\"mlp\"", "“mlp”", 2, "a curly quote"),
    ("epochs = 2", "epoch = 2", 12, "did you mean `epochs`"),
    ("epochs = 2", "epochs = \"two\"", 12, "\"two\""),
    ("epochs = 2", "epochs = 2.5", 12, "2.5"),
    ("epochs = 2", "epochs = -1", 12, "-1"),
    ("batch_size = 2", "batch_size = 0", 13, "batch_size"),
    ("batch_size = 2", "epochs = 3", 13, "duplicate"),
    ("shuffle = false", "shuffle = \"no\"", 14, "true or false"),
    ("shuffle = false", "precision = \"bf61\"", 14, "`bf16`"),
    ("shuffle = false", "validate_every = \"often\"", 14, "\"500 steps\""),
    ("\"mlp\"", "\"mpl\"", 2, "`mlp`"),
    ("target =", "targt =", 6, "did you mean `target`"),
    ("{ path = \"train.csv\" }", "\"train.csv\"", 7, "path ="),
    ("path = \"valid.csv\"", "fraction = 1.5", 8, "below 1"),
    ("path = \"valid.csv\"", "folds = 5, fold = 5", 8, "from 0 to 4"),
    ("path = \"valid.csv\"", "path = \"valid.csv\", folds = 5", 8, "not both"),
    ("target =", "folds = 5\ntarget =", 6, "belongs in the split"),
    ("\"train.csv\"", "\"train.csv\", dtype = \"i64\"", 7, "computes on floats"),
    ("[metrics.", "weight = \"balance\"\n[metrics.", 17, "\"balanced\""),
    ("[metrics.", "weight = { cat = -1 }\n[metrics.", 17, "0 or more"),
    ("lr = 0.1", "start = \"2 epochs\"", 20, "nothing would train"),
    ("lr = 0.1", "start = \"10m\"", 20, "epochs or steps"),
    ("path = \"test.csv\"", "pth = \"test.csv\"", 9, "did you mean `path`"),
    ("cross_entropy", "crossentropy", 16, "did you mean `cross_entropy`"),
    ("accuracy", "acuracy", 17, "did you mean `accuracy`"),
    ("optimizers.sgd", "optimizers.adamm", 19, "did you mean `adam`"),
    ("optimizers.sgd", "optimizer.sgd", 19, "did you mean `optimizers`"),
    ("lr = 0.1", "lr = -0.1", 20, "lr"),
    ("lr = 0.1", "lr = nan", 20, "lr"),
    ("lr = 0.1", "momentun = 0.9", 20, "did you mean `momentum`"),
    ("lr = 0.1", "[handlers.early_stoping]", 20, "did you mean `early_stopping`"),
    ("lr = 0.1", "[launch]\nprocesses = 0", 21, "processes"),
    ("lr = 0.1", "[objective]\nmetric = \"test.loss\"", 21, "train or valid"),
];

#[test]
fn a_mistake_in_the_file_is_shown_at_its_line() {
    for (good, bad, line, words) in IN_THE_FILE {
        assert_refused(&TINY.replacen(good, bad, 1), &[], &[&format!("tiny.toml:{line}:"), words]);
    }
}

#[test]
fn a_mistake_in_an_override_is_quoted() {
    for (setting, words) in [
        ("seed", "KEY=VALUE"),
        ("seed.x=1", ""),
        ("training.epoch=3", "did you mean `epochs`"),
        ("model.hidden=[1,", ""),
    ] {
        assert_refused(TINY, &[setting], &[&format!("--set {setting}: "), words]);
    }
}

#[test]
fn a_bad_argument_is_named() {
    for (setting, words) in [
        ("optimizers.sgd.nesterov=true", &[": optimizers.sgd.nesterov"][..]),
        ("optimizers.sgd.betas=[0.9, 0.99]", &[": optimizers.sgd.betas"]),
        ("optimizers.sgd.scheduler=step", &[": optimizers.sgd.scheduler", "step_size"]),
        ("optimizers.sgd.scheduler=cosine_anealing", &["did you mean `cosine_annealing`"]),
        ("losses.cross_entropy.label_smoothing=2", &[": losses.cross_entropy.label_smoothing"]),
        ("losses.cross_entropy.stage=first", &[": losses.cross_entropy.stage", "training.stages"]),
        ("metrics.f1.average=mean", &[": metrics.f1.average"]),
        ("training.clip={ norm = 1, value = 1 }", &[": training.clip"]),
        ("training.ema=1", &[": training.ema"]),
    ] {
        assert_refused(TINY, &[setting], words);
    }
}

#[test]
fn a_balanced_batch_must_hold_whole_classes() {
    let settings = ["training={ batch_size = 6, samples_per_class = 4 }"];
    assert_refused(TINY, &settings, &[": training.samples_per_class", "batch_size"]);
}

#[test]
fn wrong_plot_options_are_refused_by_their_key() {
    for (table, word) in [
        ("[plots.x]\nevery = 0", "every"),
        ("[plots.x]\nkind = 'heat_map'", "heatmap"),
        ("[plots.x]\ntitle = 'Loss'", "title"),
        ("[plots.x]\noptions.title = 3", "options.title"),
        ("[plots.x]\noptions.bins = 1001", "options.bins"),
        ("[plots.x]\noptions.range = [0, inf]", "options.range"),
        ("[plots.'x[']", "x["),
    ] {
        assert_refused(&format!("{TINY}{table}"), &[], &[word]);
    }
}
