use std::fs;

use orchestrator_tests::{Lab, Running, largest_difference, read_tensors};
use serde_json::{Value, json};

use super::*;

#[test]
fn a_grid_tries_every_point_and_ranks_them() {
    // The plugin refuses a fraction of a floor, so that range is whole; `slope` is written
    // unquoted.
    let lab = landscape(
        r#"sampler = "grid"
        [sweep.space]
        "model.floors" = { min = 0, max = 1 }
        variables.slope = { min = 2, max = 8, points = 2 }"#,
    );
    let sweep = lab.run(&with(SWEEP, &["objective.metric=valid.depth"])).completed();
    let json = &sweep.json;
    assert_eq!(column(json, "/number"), [1, 2, 3, 4]);
    assert_eq!(column(json, "/params/model.floors"), [0, 0, 1, 1]);
    assert_eq!(column(json, "/params/variables.slope"), [2.0, 8.0, 2.0, 8.0]);
    for (index, above) in [0.5, 2.0, 1.5, 3.0].into_iter().enumerate() {
        let trial = &json["trials"][index];
        assert_near(&trial["objective"], -BRANIN_AT_ORIGIN - above);
        assert_near(&trial["metrics"]["test"]["height"], BRANIN_AT_ORIGIN + above);
        let run = read_json(&lab, format!("{}/result.json", trial["run_dir"].as_str().unwrap()));
        assert_eq!(run["objective"]["value"], trial["objective"]);
    }
    assert_eq!(json["objective"], json!({ "metric": "valid.depth", "goal": "max" }));
    assert_eq!(json["best"], json["trials"][0]);
    assert_eq!(json["sweep_dir"], json!(lab.path("sweep")));

    let board = sweep.stderr.lines().skip_while(|line| !line.starts_with("rank")).take(5);
    let starts: Vec<_> =
        board.map(|row| row.split_whitespace().take(4).collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "rank trial valid.depth test.depth",
        "1 1 -56.1 -56.1",
        "2 3 -57.1 -57.1",
        "3 2 -57.6 -57.6",
        "4 4 -58.6 -58.6",
    ];
    assert_eq!(starts, expected, "{}", sweep.stderr);

    let stored = read_json(&lab, "sweep/result.json");
    assert_eq!(stored["status"], "completed");
    assert_eq!(stored["best"]["run_dir"], "trials/0001");
    assert_eq!(column(&stored, "/metrics"), column(json, "/metrics"));
    let table = lab.read("sweep/trials.csv");
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|row| row.split(',').map(|cell| cell.trim_matches('"')).collect())
        .collect();
    assert_eq!(rows.len(), 5);
    let cell = |name| rows[3][rows[0].iter().position(|each| *each == name).unwrap()];
    assert_eq!(
        ["number", "status", "model.floors", "run_dir"].map(cell),
        ["3", "completed", "1", "trials/0003"]
    );
    assert_near(&cell("objective").parse().unwrap(), -BRANIN_AT_ORIGIN - 1.5);
    assert_near(&cell("test.height").parse().unwrap(), BRANIN_AT_ORIGIN + 1.5);
}

#[test]
fn best_toml_repeats_the_best_trial_bit_for_bit() {
    let lab = Lab::new();
    let example = Lab::example("sweeps/experiment.toml");
    let small = ["sweep.trials=3", "sweep.parallel=2", "training.epochs=2", "data.limit=200"];
    let sweep = lab.run(&with(&["sweep", &example, "--quiet"], &small)).completed();
    let (best, folder) = (&sweep.json["best"], sweep.json["sweep_dir"].as_str().unwrap());
    assert!(folder.starts_with(lab.path("runs/digits-sweep").to_str().unwrap()), "{folder}");
    let values = column(&sweep.json, "/objective");
    assert!(values.iter().all(|value| value.as_f64() >= best["objective"].as_f64()), "{values:?}");

    let again = lab.run(&["run", &format!("{folder}/best.toml")]).completed();
    assert_eq!(again.json["metrics"], best["metrics"]);
    let trial = read_json(&lab, format!("{}/result.json", best["run_dir"].as_str().unwrap()));
    let weights = format!("{}/model.safetensors", trial["checkpoints"]["last"].as_str().unwrap());
    assert_eq!(largest_difference(&again.weights(), &read_tensors(weights)), 0.0);
}

#[test]
fn asha_stops_the_trials_that_fall_behind() {
    // Rungs come after 1 and 2 validations; the fourth is the last, and so no rung.
    let lab = landscape(
        r#"sampler = "grid"
        pruner = "asha"
        asha.reduction = 2
        [sweep.space]
        variables = { choices = [{ slope = 8 }, { slope = 9 }, { slope = 4 }, { slope = 0, y = -0.4 }] }"#,
    );
    // Only a signal ends the second: its gate never opens.
    close_gate(&lab, 2);
    let sweep = lab.run(SWEEP).completed();
    // Above Branin's value at the origin, the fourth stays at 6.4² - 6² = 4.96: second of four at
    // the first rung (8, 9, 4), and last at the next (4, 2).
    assert_eq!(column(&sweep.json, "/status"), ["completed", "pruned", "completed", "pruned"]);
    for (value, above) in column(&sweep.json, "/objective").iter().zip([2.0, 9.0, 1.0, 4.96]) {
        assert_near(value, BRANIN_AT_ORIGIN + above);
    }
    assert_eq!(sweep.json["best"]["number"], 3);
    assert_eq!(read_json(&lab, "sweep/trials/0002/result.json")["failure"]["signal"], 15);
}

#[test]
fn trials_that_run_at_once_share_no_core_and_no_gpu() {
    let lab = landscape("trials = 2\nparallel = 2\nspace.variables.x = { min = 0, max = 1 }");
    let at_once = std::thread::available_parallelism().unwrap().get().min(2) as u32;
    (1..=at_once).for_each(|trial| close_gate(&lab, trial));
    let mut command = lab.command(SWEEP);
    command.env("CUDA_VISIBLE_DEVICES", "5,GPU-4");
    let sweep = Running::start(command);
    (1..=at_once).for_each(|trial| wait_at_gate(&lab, trial));

    let (mut gpus, mut cores) = (Vec::new(), Vec::new());
    for worker in lab.processes().iter().filter(|each| each.name == "orchestrator-worker") {
        let find = |file, separator, start| {
            let text = fs::read_to_string(format!("/proc/{}/{file}", worker.pid)).unwrap();
            text.split(separator).find_map(|line| line.strip_prefix(start)).unwrap().to_owned()
        };
        gpus.extend(find("environ", '\0', "CUDA_VISIBLE_DEVICES=").split(',').map(str::to_owned));
        let ranges = find("status", '\n', "Cpus_allowed_list:\t");
        let own = ranges.split(',').flat_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse::<u32>().unwrap()..=last.parse().unwrap()
        });
        let own: Vec<_> = own.collect();
        assert!(find("environ", '\0', "OMP_NUM_THREADS=").parse::<usize>().unwrap() <= own.len());
        assert!(own.iter().all(|core| !cores.contains(core)), "{own:?} and {cores:?}");
        cores.extend(own);
    }
    gpus.sort();
    assert_eq!(gpus, ["5", "GPU-4"]);
    assert_eq!(
        column(&read_json(&lab, "sweep/result.json"), "/status"),
        vec![Value::from("running"); at_once as usize]
    );

    (1..=at_once).for_each(|trial| open_gate(&lab, trial));
    assert_eq!(column(&sweep.finish().completed().json, "/status"), ["completed"; 2]);
}

#[test]
fn a_path_among_the_choices_is_relative_to_the_file_and_text_stays_text() {
    let lab = landscape(
        r#"[sweep.space]
        "data.valid.path" = { choices = ["data.csv"] }
        "variables.a" = { choices = ["a;=1+1"] }
        "variables.b" = { choices = [" ＝1+1"] }
        "variables.c" = { choices = [["b;=1"]] }
        "variables.d" = { choices = [-1] }
        "variables.note" = { choices = ["=1+1\u001b[2J"] }"#,
    );
    let mut command = lab.command(&["sweep", "../experiment.toml", "--run-dir", "../sweep"]);
    command.current_dir(lab.path("tmp"));
    let sweep = Running::start(command).finish().completed();
    assert_eq!(column(&sweep.json, "/status"), ["completed"]);
    let table = lab.read("sweep/trials.csv");
    let cells = r#","data.csv","a;=1+1","' ＝1+1","[""b;=1""]",-1,"'=1+1"#;
    assert!(table.contains(cells), "{table}");
    assert!(!sweep.stderr.contains('\u{1b}'), "{}", sweep.stderr);
    assert_said(&sweep, "warning: [variables] has no `note`");
}
