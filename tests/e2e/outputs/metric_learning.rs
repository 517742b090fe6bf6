use super::support::*;

#[test]
fn the_triplet_loss_and_its_gradient_are_pytorchs_on_any_number_of_processes() {
    let (lab, expected): (_, Value) =
        (Lab::new(), serde_json::from_str(include_str!("triplet.json")).unwrap());
    let samples = (0..7)
        .map(|at| json!({ "input": expected["points"][at], "target": expected["labels"][at] }));
    let rest = "model.plugin = $GATHER\nlosses.triplet_margin = {}\noptimizers.sgd.lr = 1\n";
    experiment(&lab, "e", &format!("{rest}{}", split("train", samples)));
    for processes in [1, 3] {
        let finished = run(&lab, &format!("run e.toml --processes {processes}")).completed();
        assert_near(finished.metric("train", "loss"), expected["loss"].as_f64().unwrap());
        assert_near(
            1.0 - finished.weights()["weight"].values()[0],
            expected["gradient"].as_f64().unwrap(),
        );
    }
}

/// Sorts the whole database for every query.
fn brute_force(
    samples: &[Value],
    k: usize,
    is_pair: impl Fn(&Value, &Value) -> bool,
    distance: impl Fn(&[f64], &[f64]) -> f64,
    is_positive: impl Fn(&Value, &Value) -> bool,
) -> f64 {
    let mut hits = Vec::new();
    for query in samples {
        let others =
            samples.iter().filter(|other| !std::ptr::eq(*other, query) && is_pair(query, other));
        let measured =
            |other: &Value| distance(&numbers(&query["input"]), &numbers(&other["input"]));
        let mut database = Vec::from_iter(others.map(|other| (measured(other), other)));
        database.sort_by(|a, b| a.0.total_cmp(&b.0));
        if !database.is_empty() {
            hits.push(database.iter().take(k).any(|(_, found)| is_positive(query, found)));
        }
    }
    hits.iter().filter(|hit| **hit).count() as f64 / hits.len() as f64
}

fn euclidean(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

fn cosine(a: &[f64], b: &[f64]) -> f64 {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    -dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

#[test]
fn recall_is_the_brute_force_count_with_either_index() {
    let (lab, mut next) = (Lab::new(), scattered(1000));
    let mut samples = |coordinate: fn(u64) -> u64| {
        let sample = |number: u64| {
            let (input, place) = ([(); 3].map(|()| coordinate(next())), [next() % 12, next() % 12]);
            json!({ "input": input, "target": next() % 9, "word": format!("w{}", next() % 7), "place": place, "asks": u8::from(number.is_multiple_of(3)) })
        };
        Vec::from_iter((0..90).map(sample))
    };
    // Valid is a small grid far from the origin, full of ties and repeats.
    let (valid, test) = (samples(|number| 1_000_000 + number % 4), samples(|number| number + 1));
    let mut text = split("train", [test[0].clone()])
        + &split("valid", valid.clone())
        + &split("test", test.clone());
    let kinds = [
        ("class", "phases = ['valid', 'test']"),
        ("word", "label = 'word'"),
        ("angle", "distance = 'cosine', phases = ['test']"),
        ("place", "query = 'asks', position = 'place', radius = 2"),
    ];
    for index in ["kd_tree", "matrix"] {
        for (kind, keys) in kinds {
            text += &format!(
                "handlers.{index}_{kind} = {{ type = 'retrieval', prefix = '{index}_{kind}_', \
                 index = '{index}', k = [1, 4, 500], {keys} }}\n"
            );
        }
    }
    experiment(
        &lab,
        "e",
        &format!("model = {{ plugin = $GATHER, has_loss = true }}\n{FROZEN}{text}"),
    );

    let any = |_: &Value, _: &Value| true;
    let same = |field: &'static str| move |a: &Value, b: &Value| a[field] == b[field];
    let asks = |query: &Value, other: &Value| query["asks"] == 1 && other["asks"] == 0;
    let near =
        |a: &Value, b: &Value| euclidean(&numbers(&a["place"]), &numbers(&b["place"])) <= 2.0;
    let runs = [1, 3]
        .map(|processes| run(&lab, &format!("run e.toml --processes {processes}")).completed());
    for k in [1, 4, 500] {
        let mut expected =
            vec![("test", "angle", brute_force(&test, k, any, cosine, same("target")))];
        for (phase, samples) in [("valid", &valid), ("test", &test)] {
            expected.push((
                phase,
                "class",
                brute_force(samples, k, any, euclidean, same("target")),
            ));
            expected.push((phase, "word", brute_force(samples, k, any, euclidean, same("word"))));
            expected.push((phase, "place", brute_force(samples, k, asks, euclidean, near)));
        }
        for (phase, kind, recall) in expected {
            assert!(k != 4 || (0.1..0.9).contains(&recall), "{kind} tells too little");
            for (finished, index) in
                runs.iter().flat_map(|each| [(each, "kd_tree"), (each, "matrix")])
            {
                let name = format!("{index}_{kind}_recall_at_{k}");
                assert_eq!(finished.metric(phase, &name), recall, "{phase}.{name}");
            }
        }
    }
    run(&lab, "check e.toml --set handlers.matrix_word.radius=3")
        .refused(&["radius", "`position`"]);
}

#[test]
fn an_objective_from_a_phase_that_retrieval_skips_is_refused() {
    let digits = orchestrator_tests::Lab::example("digits/experiment.toml");
    let handler = "--set=handlers.retrieval={ k = [1], phases = ['test'] }";
    let arguments = ["check", &digits, handler, "--set=objective.metric=valid.recall_at_1"];
    orchestrator_tests::Lab::new().run(&arguments).refused(&["nothing produces it"]);
}
