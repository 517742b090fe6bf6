use orchestrator_toolbox::loss::{self, LossKind, Terms};
use tch::{Kind, Tensor};

use crate::fixture::{Fixture, assert_close, flat, floats, generator, integers, numbers, parse};

fn terms(line: &str, output: &Tensor, target: &Tensor) -> Terms {
    loss::compute(&parse(line), output, target, 1).unwrap()
}

#[test]
fn values_and_gradients_are_pytorchs_and_monais() {
    for case in Fixture::read("losses").cases::<LossKind>() {
        let output = case.output.set_requires_grad(true);
        let terms = loss::compute(&case.kind, &output, &case.target, case.class_dim).unwrap();
        assert_eq!(terms.values.size(), output.size()[..1], "{}", case.name);
        if let Some(weights) = &terms.weights {
            assert!(weights.size() == terms.values.size() && !weights.requires_grad());
        }
        let mean = terms.mean();
        mean.backward();
        assert_close(&flat(&mean), &numbers(&case.expected), &case.name);
        assert_close(&flat(&output.grad()), &numbers(&case.gradient), ("gradient", &case.name));
    }
}

#[test]
fn uneven_batches_add_up_to_the_whole() {
    let cases = Fixture::read("losses").cases::<LossKind>();
    for case in cases.iter().filter(|case| !case.kind.is_batch_coupled()) {
        let (mut sum, mut weight, mut weighted) = (0.0, 0.0, Vec::new());
        for (output, target) in case.uneven_batches() {
            let terms = loss::compute(&case.kind, &output, &target, case.class_dim).unwrap();
            weighted.push(terms.weights.is_some());
            sum += flat(&terms.values).iter().sum::<f64>();
            weight += flat(&terms.weights.unwrap_or(terms.values.ones_like())).iter().sum::<f64>();
        }
        assert_close(&[sum / weight], &numbers(&case.expected), &case.name);
        assert!(weighted.iter().all(|&each| each == weighted[0]), "{}", case.name);
    }
}

#[test]
fn half_precision_outputs_give_f32_terms() {
    for case in Fixture::read("losses").cases::<LossKind>() {
        for half in [Kind::BFloat16, Kind::Half] {
            let output = case.output.to_kind(half);
            let compute = |x| loss::compute(&case.kind, x, &case.target, case.class_dim).unwrap();
            let widened = output.to_kind(Kind::Float);
            assert_eq!(compute(&output).values, compute(&widened).values, "{}", case.name);
            assert_eq!(compute(&output).values.kind(), Kind::Float);
        }
    }
}

#[test]
fn a_nan_output_gives_a_nan_loss_and_no_error() {
    let fixture = Fixture::read("losses");
    for case in fixture.cases::<LossKind>() {
        let output = case.output.full_like(f64::NAN);
        let terms = loss::compute(&case.kind, &output, &case.target, case.class_dim).unwrap();
        assert!(flat(&terms.mean())[0].is_nan(), "{}", case.name);
    }
    let _generator = generator();
    let embeddings = fixture.tensor("embeddings");
    let _ = embeddings.get(0).fill_(f64::NAN);
    for miner in ["all", "hard", "semi_hard", "distance_weighted"] {
        let line = format!("triplet_margin = {{ miner = '{miner}' }}");
        assert!(flat(&terms(&line, &embeddings, &fixture.tensor("identities")).mean())[0].is_nan());
    }
}

#[test]
fn a_batch_with_nothing_to_count_adds_nothing() {
    let _generator = generator();
    let mut lines = vec![
        ("cross_entropy = {}".to_owned(), [-100; 3]),
        ("cross_entropy = { weight = [1.0, 2.0], label_smoothing = 0.1 }".into(), [-100; 3]),
        ("nll = { ignore_index = 1 }".into(), [1; 3]),
    ];
    for miner in ["all", "hard", "semi_hard", "distance_weighted"] {
        for labels in [[4, 4, 4], [0, 1, 2]] {
            lines.push((format!("triplet_margin = {{ miner = '{miner}' }}"), labels));
            if miner != "all" {
                lines.push((format!("contrastive = {{ miner = '{miner}' }}"), labels));
            }
        }
    }
    for (line, target) in lines {
        for samples in [3, 1, 0] {
            let output = floats(&[3, 2], &[0.5, -1.0, 2.0, 0.0, 1.0, 3.0]).set_requires_grad(true);
            let batch = |tensor: &Tensor| tensor.narrow(0, 0, samples);
            let terms = terms(&line, &batch(&output), &batch(&integers(&target)));
            assert_eq!(flat(&terms.values), vec![0.0; samples as usize], "{line}");
            assert_eq!(
                flat(terms.weights.as_ref().unwrap()),
                vec![0.0; samples as usize],
                "{line}"
            );
            terms.mean().backward();
            assert_eq!(flat(&terms.mean()), [0.0], "{line}");
            assert_eq!(flat(&output.grad()), [0.0; 6], "{line}");
        }
    }
}

#[test]
fn gradients_stay_finite_at_the_extremes() {
    let classes = integers(&[0, 0, 1]);
    let certain = floats(&[3, 2], &[200.0, -200.0, 200.0, -200.0, 200.0, -200.0]);
    for (line, output) in [
        ("focal = { use_softmax = true, gamma = 0.5 }", &certain),
        ("focal = { gamma = 0.5 }", &certain),
        ("dice = { softmax = true }", &certain),
        ("triplet_margin = { eps = 0.0 }", &certain),
        ("contrastive = { normalize = true }", &certain.zeros_like()),
    ] {
        let output = output.copy().set_requires_grad(true);
        terms(line, &output, &classes).mean().backward();
        assert!(flat(&output.grad()).iter().all(|value| value.is_finite()), "{line}");
    }
}

#[test]
fn a_column_is_the_same_as_a_vector() {
    let (output, target) = (floats(&[2], &[1.0, 2.0]), floats(&[2], &[3.0, 2.0]));
    let options = loss::Mse::default();
    for (output, target) in [(&output.unsqueeze(1), &target), (&output, &target.unsqueeze(1))] {
        assert_eq!(flat(&loss::mse(output, target, &options).unwrap().values), [4.0, 0.0]);
    }
}

#[test]
fn an_anchor_weighs_its_triplets_or_pairs() {
    let fixture = Fixture::read("losses");
    let weights = |line| {
        let terms = terms(line, &fixture.tensor("embeddings"), &fixture.tensor("identities"));
        flat(&terms.weights.unwrap())
    };
    // Classes of 3, 4 and 1: 2 × 5, 3 × 4 and no triplets.
    assert_eq!(weights("triplet_margin = {}"), [10.0, 10.0, 10.0, 12.0, 12.0, 12.0, 12.0, 0.0]);
    assert_eq!(weights("triplet_margin = { miner = 'hard' }"), [1., 1., 1., 1., 1., 1., 1., 0.]);
    assert_eq!(weights("contrastive = {}"), [7.0; 8]);
}

#[test]
fn distance_weighted_mining_follows_its_distribution_and_the_seed() {
    const DRAWS: i64 = 400;
    let _generator = generator();
    let fixture = Fixture::read("losses");
    let (embeddings, classes) = (fixture.tensor("wide_embeddings"), fixture.tensor("two_classes"));
    let draw = |seed| {
        tch::manual_seed(seed);
        let line = "triplet_margin = { miner = 'distance_weighted' }";
        flat(&terms(line, &embeddings, &classes).mean())[0]
    };
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
    let expected = flat(&fixture.tensor("drawn_mean_and_deviation"));
    let mean = (0..DRAWS).map(draw).sum::<f64>() / DRAWS as f64;
    let allowed = 4.0 * expected[1] / (DRAWS as f64).sqrt();
    assert!((mean - expected[0]).abs() < allowed, "{mean} against {expected:?}");
}
