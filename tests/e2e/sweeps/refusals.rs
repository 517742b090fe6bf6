use super::*;

#[track_caller]
fn refused(sweep: &str, assignments: &[&str], words: &[&str]) {
    let lab = landscape(sweep);
    let finished = lab.run(&with(SWEEP, assignments)).refused(words);
    assert_said(&finished, words[0]);
    assert_eq!(finished.json["trials"], serde_json::json!([]));
    assert!(!lab.path("sweep").exists(), "{sweep}");
}

#[test]
fn a_bad_space_is_refused_before_the_first_trial() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("optimizers.sgd.momentun", "min = 0, max = 0.9", &["did you mean `momentum`"]),
        ("trainig.epochs", "choices = [1, 2]", &["did you mean `training`"]),
        ("optimizers.adam.lr", "min = 0.1, max = 0.5", &["optimizers"]),
        ("variables.slop", "min = 0, max = 1", &["did you mean `slope`", "experiment.toml:16"]),
        ("model.flors", "choices = [1, 2]", &["did you mean `floors`"]),
        (
            "optimizers.sgd.lr",
            "min = 0.1, max = 0.01",
            &["the range is empty", "experiment.toml:16"],
        ),
        ("optimizers.sgd.lr", "min = -0.001, max = 1", &["must be 0 or more"]),
        ("training.precision", "choices = ['fp32', 'bf61']", &["did you mean `bf16`"]),
        ("training.batch_size", "min = 0, max = 64", &["must be from 1"]),
    ];
    for (key, entry, words) in cases {
        refused(&format!("[sweep.space]\n\"{key}\" = {{ {entry} }}"), &[], words);
    }
    refused("", &[], &["nothing to search"]);
    let folds = "repeat.data.valid.fold = [0, 1, 2]";
    refused(folds, &["data.valid={ folds = 2 }"], &["sweep.repeat.", "from 0 to 1"]);
    refused("repeat.sed = [0, 1]", &[], &["did you mean `seed`"]);
}

#[test]
fn bad_settings_are_refused_before_the_first_trial() {
    let space = "space.variables.x = { min = 0, max = 1 }";
    refused(space, &["objective.metric=valid.hight"], &["valid.height"]);
    refused(space, &["sweep.sampler=grid"], &["points = N"]);
    refused(space, &["sweep.trails=3"], &["did you mean `trials`"]);
    let vast = "sampler = 'grid'\nspace.seed = { min = 0, max = 1e15, integer = true }";
    refused(vast, &[], &["more than 9999 points"]);
}

#[test]
fn a_folder_with_other_files_of_the_same_names_is_left_alone() {
    let lab = landscape("space.variables.x = { min = 0, max = 1 }");
    let before = lab.read("experiment.toml");
    lab.run(&["sweep", "experiment.toml", "--run-dir", ".", "--resume"])
        .refused(&["would overwrite"]);
    assert_eq!(lab.read("experiment.toml"), before);
}
