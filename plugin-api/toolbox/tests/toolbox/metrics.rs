use orchestrator_toolbox::metric::{self, MetricKind, Score, Tally};
use serde_json::Value;
use tch::Tensor;

use crate::fixture::{Fixture, assert_close, floats, integers, numbers, parse};

#[track_caller]
fn assert_score(score: Score, expected: &Value, name: &str) {
    let found = match score {
        Score::Number(number) => vec![number],
        Score::Matrix(rows) => {
            assert_eq!(Some(rows.len()), expected.as_array().map(Vec::len), "{name}");
            rows.concat()
        }
        other => panic!("{name}: {other:?}"),
    };
    assert_close(&found, &numbers(expected), name);
}

fn merge(a: Tally, b: Tally) -> Tally {
    match (a, b) {
        (Tally::Sums(a), Tally::Sums(b)) => {
            assert_eq!(a.len(), b.len());
            Tally::Sums(a.iter().zip(b).map(|(a, b)| a + b).collect())
        }
        (Tally::Rows(a), Tally::Rows(b)) => Tally::Rows(Tensor::cat(&[a, b], 0)),
        mixed => panic!("{mixed:?}"),
    }
}

fn number(line: &str, output: &Tensor, target: &Tensor) -> f64 {
    match metric::compute(&parse(line), output, target, 1).unwrap() {
        Score::Number(number) => number,
        matrix => panic!("{matrix:?}"),
    }
}

#[test]
fn scores_are_scikit_learns_and_monais() {
    for case in Fixture::read("metrics").cases::<MetricKind>() {
        let output = case.output.set_requires_grad(true);
        let score = metric::compute(&case.kind, &output, &case.target, case.class_dim).unwrap();
        assert_eq!(case.kind.goal().is_some(), matches!(score, Score::Number(_)), "{}", case.name);
        assert_score(score, &case.expected, &case.name);
    }
}

#[test]
fn uneven_batches_give_the_score_of_the_whole() {
    for case in Fixture::read("metrics").cases::<MetricKind>() {
        let tallies = case.uneven_batches().into_iter().map(|(output, target)| {
            let tally = metric::tally(&case.kind, &output, &target, case.class_dim).unwrap();
            match &tally {
                Tally::Rows(rows) => assert_eq!(rows.size()[0], output.size()[0]),
                Tally::Sums(sums) => assert!(sums.iter().all(|sum| sum.is_finite())),
                other => panic!("{other:?}"),
            }
            assert_eq!(case.kind.needs_rows(), matches!(tally, Tally::Rows(_)));
            tally
        });
        let total = tallies.reduce(merge).unwrap();
        assert_score(metric::score(&case.kind, &total), &case.expected, &case.name);
    }
}

#[test]
fn nothing_tallied_has_no_score() {
    for case in Fixture::read("metrics").cases::<MetricKind>() {
        let (output, target) = case.uneven_batches().swap_remove(1);
        let empty = metric::tally(&case.kind, &output, &target, case.class_dim).unwrap();
        for tally in [empty, Tally::Sums(Vec::new())] {
            match metric::score(&case.kind, &tally) {
                Score::Number(number) => assert!(number.is_nan(), "{}", case.name),
                Score::Matrix(rows) => assert!(rows.concat().iter().all(|cell| cell.is_nan())),
                other => panic!("{other:?}"),
            }
        }
    }
}

#[test]
fn what_is_undefined_is_nan() {
    let (logits, ignored) = (floats(&[2, 2], &[1.0, 0.0, 0.0, 1.0]), integers(&[-100, -100]));
    for name in ["accuracy", "f1", "auroc", "average_precision", "perplexity"] {
        let line = format!("{name} = {{ ignore_index = -100 }}");
        assert!(number(&line, &logits, &ignored).is_nan(), "{name}");
    }
    let scores = floats(&[3], &[0.2, 0.4, 0.3]);
    assert!(number("auroc = {}", &scores, &integers(&[1, 1, 1])).is_nan());
    assert!(number("average_precision = {}", &scores, &integers(&[0, 0, 0])).is_nan());
    assert!(number("r2 = {}", &scores, &floats(&[3], &[0.1; 3])).is_nan());
    let broken = floats(&[3], &[0.2, f32::NAN, 0.3]);
    assert!(number("auroc = {}", &broken, &integers(&[0, 1, 1])).is_nan());
    assert!(number("r2 = {}", &broken, &scores).is_nan());
}

#[test]
fn logits_that_look_like_probabilities_are_still_logits() {
    let (output, target) = (floats(&[2], &[0.2, 0.9]), integers(&[1, 1]));
    assert_eq!(number("accuracy = {}", &output, &target), 1.0);
    assert_eq!(number("accuracy = { from_logits = false }", &output, &target), 0.5);
}

#[test]
fn confident_scores_are_not_tied() {
    let logits = floats(&[2, 2], &[0.0, 30.0, 0.0, 25.0]);
    assert_eq!(number("auroc = {}", &logits, &integers(&[1, 0])), 1.0);
}

#[test]
fn rows_of_shorter_samples_can_be_padded() {
    let kind: MetricKind = parse("auroc = { task = 'binary' }");
    let rows = |scores: &[f32], labels: &[i64]| {
        let (scores, labels) = (floats(&[1, -1], scores), integers(labels).unsqueeze(0));
        match metric::tally(&kind, &scores, &labels, 1).unwrap() {
            Tally::Rows(rows) => rows,
            sums => panic!("{sums:?}"),
        }
    };
    let (short, long) = (rows(&[2.0], &[0]), rows(&[1.0, 3.0, 4.0], &[1, 1, 1]));
    let short = short.pad([0, long.size()[1] - short.size()[1]], "constant", f64::NAN);
    let total = Tally::Rows(Tensor::cat(&[short, long], 0));
    assert_eq!(metric::score(&kind, &total), Score::Number(2.0 / 3.0));
}
