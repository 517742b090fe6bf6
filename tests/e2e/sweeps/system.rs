//! With the real Optuna, HyperOpt, jq and jsonschema.

use std::{env, fs};

use orchestrator_tests::{Running, block, repository};
use serde_json::json;

use super::*;

fn python() -> String {
    env::var("ORCHESTRATOR_TEST_PYTHON").expect("a Python with tests/requirements.txt")
}

/// What the page's line for a script of `examples/sweeps` prints, with so many trials for its 20.
fn script(lab: &Lab, name: &str, trials: u32) -> Finished {
    let example = |file| lab.read(Lab::example(&format!("sweeps/{file}")));
    lab.write(name, example(name));
    lab.write("experiment.toml", example("experiment.toml").replace("../", &Lab::example("")));
    let lines = block("docs/sweeps.md", "with_jq.sh");
    let line = lines.lines().find(|line| line.contains(name)).unwrap();
    Running::start(lab.shell(&line.replace(" 20", &format!(" {trials}")))).finish().completed()
}

/// The result and the experiment of each run in `folder`, best first.
fn runs(lab: &Lab, folder: &str) -> Vec<(Value, toml::Table)> {
    let read = |entry: fs::DirEntry| {
        let experiment = lab.read(entry.path().join("experiment.toml")).parse().unwrap();
        (read_json(lab, entry.path().join("result.json")), experiment)
    };
    let mut runs: Vec<_> = fs::read_dir(lab.path(folder)).unwrap().flatten().map(read).collect();
    let value = |result: &Value| result["objective"]["value"].as_f64().unwrap_or(f64::INFINITY);
    runs.sort_by(|a, b| value(&a.0).total_cmp(&value(&b.0)));
    runs
}

fn rate(experiment: &toml::Table) -> f64 {
    experiment["optimizers"]["adam"]["lr"].as_float().unwrap()
}

#[test]
#[ignore = "make test-system"]
fn hyperopt_finds_the_best_of_its_runs() {
    let lab = Lab::new();
    let best = script(&lab, "with_hyperopt.py", 3).json;
    let runs = runs(&lab, "runs/digits-sweep");
    assert_eq!(runs.iter().filter(|(result, _)| result["status"] == "completed").count(), 3);
    assert_eq!(best["optimizers.adam.lr"], rate(&runs[0].1));
    let batch_size = runs[0].1["training"]["batch_size"].as_integer().unwrap();
    assert_eq!(best["training.batch_size"], batch_size as f64);
}

#[test]
#[ignore = "make test-system"]
fn optuna_prunes_runs_by_their_metrics() {
    let lab = Lab::new();
    let study = script(&lab, "with_optuna.py", 6);
    let runs = runs(&lab, "runs");
    assert_eq!(runs.len(), 6);
    assert_eq!(study.json["value"], runs[0].0["objective"]["value"]);
    assert_eq!(study.json["params"]["optimizers.adam.lr"], rate(&runs[0].1));
    assert_said(&study, "pruned");
    let was_cut_short =
        |result: &Value| result["failure"]["signal"] == 15 && result["epochs"].as_u64() < Some(20);
    assert!(runs.iter().any(|(result, _)| was_cut_short(result)), "{}", study.stderr);
}

#[test]
#[ignore = "make test-system"]
fn a_shell_loop_picks_the_best_run_with_jq() {
    let lab = Lab::new();
    let best = script(&lab, "with_jq.sh", 4).json;
    let runs = runs(&lab, "runs/digits-sweep");
    assert_eq!(runs.len(), 4);
    assert_eq!(best["run_dir"], runs[0].0["run_dir"]);
    assert_eq!(best["lr"], rate(&runs[0].1));
}

/// For each document, why the schema rejects it, or null.
fn verdicts(lab: &Lab, subject: &str, documents: &[Value]) -> Vec<Value> {
    const VALIDATE: &str = "import json, jsonschema
schema, documents = json.load(open('cases.json'))
Validator = jsonschema.validators.validator_for(schema)
Validator.check_schema(schema)
errors = [jsonschema.exceptions.best_match(Validator(schema).iter_errors(d)) for d in documents]
print(json.dumps({'verdicts': [e and f'{e.json_path}: {e.message}' for e in errors]}))";
    let schema = lab.run(&["schema", subject]).completed().json;
    lab.write("cases.json", json!([schema, documents]).to_string());
    let mut command = lab.program(python());
    command.args(["-c", VALIDATE]);
    Running::start(command).finish().completed().json["verdicts"].as_array().unwrap().clone()
}

fn document(toml: &str) -> Value {
    json!(toml.parse::<toml::Table>().unwrap())
}

#[test]
#[ignore = "make test-system"]
fn the_experiment_schema_accepts_the_examples_and_rejects_misspellings() {
    let lab = Lab::new();
    let examples = fs::read_dir(repository().join("examples")).unwrap().flatten();
    let mut good: Vec<_> = examples
        .filter_map(|each| fs::read_to_string(each.path().join("experiment.toml")).ok())
        .collect();
    assert!(good.len() >= 4);
    let quick = ["run", &Lab::example("sweeps/experiment.toml"), "--quick"];
    let run = lab.run(&with(&quick, &["optimizers.adam.scheduler=cosine_annealing"])).completed();
    good.push(lab.read(run.run_dir().join("experiment.toml")));
    let small = |line: &str| format!("model.type = 'mlp'\ndata.train.path = 'a.csv'\n{line}");
    good.extend(
        [
            "losses.main = { type = 'mse', scale = 2, output = 'y' }\nlosses.own.scale = 0.1",
            "optimizers.sgd = { type = 'adamw', betas = [0.8, 0.9], match = 'a*', \
             scheduler.warmup = 5 }",
            "optimizers.adam = { plugin = 'p', lr = 1, own = 1 }\nhandlers.mine = { plugin = 'p', \
             own = 1 }",
            "optimizers.adam.scheduler = { type = 'cosine_annealing', t_max = 3 }",
            "data.train.plugin = 'p'\ndata.own = 1\ntraining.stages = ['a', { name = 'b', every = \
             2 }]",
            "sweep.space.model.dropout = { min = 0, max = 1 }\nmodel.weights = 'w.safetensors'",
            "sweep.repeat = { seed = [0, 1], data.valid.fold = [0, 1] }",
        ]
        .map(small),
    );
    let documents: Vec<_> = good.iter().map(|text| document(text)).collect();
    for (text, verdict) in good.iter().zip(verdicts(&lab, "experiment", &documents)) {
        assert_eq!(verdict, Value::Null, "{text}");
    }

    let bad = [
        "trainig.epochs = 1",
        "training.epoch = 1",
        "training.epochs = 'many'",
        "training.precision = 'fp61'",
        "data.traget = 'y'",
        "data.valid.fractoin = 0.1",
        "losses.cross_entropy.label_smothing = 0.1",
        "losses.main = { type = 'mse', delta = 1 }",
        "metrics.acuracy = {}",
        "optimizers.adam.momentum = 0.9",
        "optimizers.adam.scheduler = { type = 'step', step_size = 1, gama = 0.5 }",
        "optimizers.adam.scheduler = 'cosine'",
        "handlers.early_stoping = {}",
        "launch.proceses = 2",
        "sweep.trails = 3",
        "sweep.repeat.seed = 3",
        "sweep.space.seed = { min = 0, mx = 3 }",
    ];
    let documents = bad.map(|line| document(&small(line)));
    for (line, verdict) in bad.iter().zip(verdicts(&lab, "experiment", &documents)) {
        assert!(verdict.is_string(), "{line}");
    }
}

#[test]
#[ignore = "make test-system"]
fn the_result_schema_accepts_real_results_of_every_ending() {
    let lab =
        landscape("sampler = 'grid'\nspace.model.fault.choices = ['panic', 'nan_height', 'none']");
    let mut results = vec![
        lab.run(SWEEP).completed().json,
        lab.run(SWEEP).with_code(2).json,
        lab.run(&["run", "missing.toml"]).with_code(2).json,
    ];
    let stored = [".", "trials/0001", "trials/0002", "trials/0003"];
    results.extend(stored.map(|folder| read_json(&lab, format!("sweep/{folder}/result.json"))));
    let repeated = with(&["sweep", "experiment.toml"], &["sweep={ repeat.seed = [0, 1] }"]);
    results.push(lab.run(&repeated).completed().json);
    assert_eq!(verdicts(&lab, "result", &results), [const { Value::Null }; 8]);

    results[0]["trials"][0]["status"] = "lost".into();
    results[1].as_object_mut().unwrap().remove("best");
    results[2]["steps"] = "none".into();
    assert!(verdicts(&lab, "result", &results[..3]).iter().all(Value::is_string));
}
