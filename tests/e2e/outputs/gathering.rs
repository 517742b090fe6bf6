use orchestrator_tests::read_tensors;

use super::support::*;

const ECHO: &str = "model = { plugin = $GATHER, has_loss = true }\n";

fn sample(number: usize) -> Value {
    let input = Vec::from_iter((0..=number % 4).map(|at| (number + at) as f64 + 0.5));
    json!({ "id": format!("é{number}"), "input": input, "output_length": input.len(), "word": format!("w{number}") })
}

#[test]
fn each_sample_comes_once_and_in_order_on_any_number_of_processes() {
    let lab = Lab::new();
    for sizes in [[1, 7, 10], [7, 10, 1], [10, 1, 7]] {
        let phases = ["train", "valid", "test"].into_iter().zip(sizes);
        let splits: String =
            phases.clone().map(|(name, size)| split(name, (0..size).map(sample))).collect();
        let rest = "training = { batch_size = 4, shuffle = false }
            [handlers.dump]
            plugin = $GATHER
            type = 'dump'
            phases = ['train', 'valid', 'test']
            fields = ['output', 'output_length', 'shout', 'word', 'loss']";
        experiment(&lab, "e", &format!("{ECHO}{FROZEN}{splits}{rest}"));
        for processes in 1..=3 {
            let finished = run(&lab, &format!("run e.toml --processes {processes}")).completed();
            for (phase, size) in phases.clone() {
                let [rows] = &gathered(&finished, phase)[..] else {
                    panic!("{phase} is gathered once")
                };
                assert_eq!(rows.len(), size);
                for (number, row) in rows.iter().enumerate() {
                    let (given, output) = (sample(number), numbers(&row["output"]));
                    let (own, padding) =
                        output.split_at(numbers(&row["output_length"])[0] as usize);
                    assert_eq!((&row["id"], &row["word"]), (&given["id"], &given["word"]));
                    assert_eq!(row["shout"], format!("W{number}"));
                    assert_eq!(own, numbers(&given["input"]));
                    assert!(padding.iter().all(|value| *value == 0.0));
                    assert_eq!(numbers(&row["loss"]), [own.iter().sum::<f64>()]);
                }
            }
        }
    }
}

#[test]
fn ragged_predictions_are_the_same_on_any_number_of_processes() {
    let lab = Lab::new();
    experiment(
        &lab,
        "e",
        &format!("{ECHO}{FROZEN}training.batch_size = 4\n{}", split("train", (0..7).map(sample))),
    );
    run(&lab, "run e.toml --run-dir run").completed();
    for (processes, format) in [(1, "jsonl"), (3, "jsonl"), (2, "csv"), (2, "safetensors")] {
        let line = format!(
            "predict run --split train --output {processes}.{format} --processes {processes}"
        );
        run(&lab, &line).completed();
    }
    assert_eq!(lab.read("1.jsonl"), lab.read("3.jsonl"));
    let rows = json_lines(lab.path("3.jsonl"));
    assert_eq!(column(&rows, "output"), column(&Vec::from_iter((0..7).map(sample)), "input"));
    assert_eq!(
        rows[1],
        json!({ "id": "é1", "output": [1.5, 2.5], "loss": 4.0, "output_length": 2, "shout": "W1" })
    );

    let csv = lab.read("2.csv");
    let header =
        r#""id","output[0]","output[1]","output[2]","output[3]","loss","output_length","shout""#;
    assert_eq!(csv.lines().next(), Some(header));
    assert_eq!(csv.lines().nth(2), Some(r#""é1",1.5,2.5,"","",4.0,2,"W1""#));

    let tensors = read_tensors(lab.path("2.safetensors"));
    assert_eq!(tensors["output"].shape, [7, 4]);
    assert_eq!(tensors["output"].values()[4..12], [1.5, 2.5, 0.0, 0.0, 2.5, 3.5, 4.5, 0.0]);
    assert_eq!(tensors["id"].bytes, "é0é1é2é3é4é5é6".as_bytes());
}

#[test]
fn rows_too_large_for_one_round_arrive_whole() {
    let (lab, shape) = (Lab::new(), [2500, 1000]);
    let values = (0..shape[0] * shape[1]).map(|value| value as f32);
    let bytes = Vec::from_iter(values.map(f32::to_le_bytes)).into_flattened();
    lab.write("x.npy", npy("<f4", &shape, &bytes));
    let data = "data = { limit = 2, train.path = 'x.npy' }\ntraining.batch_size = 300";
    experiment(&lab, "e", &format!("{ECHO}{FROZEN}{data}"));
    run(&lab, "run e.toml --run-dir run --quick").completed();
    run(&lab, "predict run --data x.npy --output out.safetensors --processes 2").completed();
    let tensors = read_tensors(lab.path("out.safetensors"));
    assert!(tensors["output"].bytes == bytes);
    assert_eq!(tensors["id"].values(), Vec::from_iter((0..2500).map(f64::from)));
}

#[test]
fn early_stopping_follows_a_derived_metric_in_either_order() {
    let lab = Lab::new();
    let data = split("train", (0..4).map(sample)) + &split("valid", (0..7).map(sample));
    let stopper = "{ type = 'early_stopping', patience = 2 }";
    let deriver = "{ plugin = $GATHER, type = 'dump', phases = ['valid'], fields = ['shout'], \
                   scores = [1, 3, 2, 2, 9] }";
    for [first, second] in [[stopper, deriver], [deriver, stopper]] {
        let rest = format!(
            "training.epochs = 5\nobjective.metric = 'valid.derived'\nhandlers.a = \
             {first}\nhandlers.b = {second}"
        );
        experiment(&lab, "e", &format!("{ECHO}{FROZEN}{data}{rest}"));
        let finished = run(&lab, "run e.toml --processes 2").completed();
        assert_eq!(
            (&finished.json["stop_reason"], &finished.json["epochs"]),
            (&json!("early_stopping"), &json!(4))
        );
        assert_eq!(finished.json["objective"]["value"], 3.0 + 7.0);
        assert!(finished.checkpoint("best").ends_with("step-00000002"));
    }
}

#[test]
fn a_field_that_nothing_gives_is_refused() {
    let lab = Lab::new();
    let handler = "handlers.dump = { plugin = $GATHER, type = 'dump', phases = ['train'], fields \
                   = ['shuot'] }";
    experiment(&lab, "e", &format!("{ECHO}{}{handler}", split("train", [sample(0)])));
    run(&lab, "check e.toml").refused(&["handlers.dump", "shuot", "`shout`"]);
}
