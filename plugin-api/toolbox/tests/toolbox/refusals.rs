use orchestrator_toolbox::loss::{self, LossKind};
use orchestrator_toolbox::metric::{self, MetricKind};
use tch::{Device, Kind, Tensor};

use crate::fixture::{Fixture, parse};

fn filled(shape: &[i64], value: f64) -> Tensor {
    Tensor::full(shape, value, (Kind::Float, Device::Cpu))
}

fn classes(shape: &[i64], class: i64) -> Tensor {
    Tensor::full(shape, class, (Kind::Int64, Device::Cpu))
}

#[test]
fn a_refusal_names_both_shapes_and_what_was_expected() {
    let error =
        loss::cross_entropy(&filled(&[4, 5, 3], 0.0), &classes(&[4, 5], 0), &Default::default());
    assert_eq!(
        error.unwrap_err().to_string(),
        "output [4, 5, 3] (float) against target [4, 5] (int64): expected a target of class \
         numbers with shape [4, 3], for 5 classes along dimension 1 (`class_dim`)"
    );
}

#[test]
fn losses_refuse_with_the_cause() {
    let (logits, column) = (&filled(&[4, 3], 2.0), &filled(&[4, 1], 0.5));
    for (line, output, target, cause) in [
        ("cross_entropy = {}", logits, classes(&[4], 3), "class 3; expected 0 to 2"),
        ("cross_entropy = {}", logits, classes(&[4], -1), "`ignore_index`?"),
        ("cross_entropy = {}", logits, filled(&[4], 0.5), "holds 0.5; expected class numbers"),
        ("cross_entropy = {}", logits, classes(&[5], 0), "one row per sample"),
        ("cross_entropy = {}", column, filled(&[4], 1.0), "2 or more classes"),
        ("nll = { weight = [1, 2] }", logits, classes(&[4], 0), "has 2 numbers; expected 3"),
        ("mse = {}", logits, filled(&[4, 1], 0.0), "the output's shape"),
        ("mse = {}", &classes(&[4], 0), filled(&[4], 0.0), "floating-point"),
        ("mse = {}", &Tensor::new(), filled(&[4], 0.0), "undefined"),
        ("mse = { reduction = 'sum' }", column, filled(&[4], 0.0), "`sum` can't be used"),
        ("bce = {}", logits, filled(&[4, 3], 1.0), "use `bce_with_logits`"),
        ("bce_with_logits = {}", column, classes(&[4], 2), "from 0 to 1, found 2"),
        ("dice = {}", logits, classes(&[4], 0), "set `sigmoid` or `softmax`"),
        ("dice = { softmax = true }", column, classes(&[4], 0), "2 or more classes"),
        ("focal = { to_onehot_y = false }", logits, classes(&[4], 0), "the output's shape"),
        ("triplet_margin = {}", logits, classes(&[4, 3], 0), "one class label per sample"),
        ("triplet_margin = {}", &filled(&[700, 1], 0.0), two_classes(700), "candidate triplets"),
    ] {
        let error = loss::compute(&parse(line), output, &target, 1).unwrap_err().to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

fn two_classes(samples: i64) -> Tensor {
    Tensor::arange(samples, (Kind::Int64, Device::Cpu)).remainder(2)
}

#[test]
fn metrics_refuse_with_the_cause() {
    let (logits, image) = (&filled(&[4, 3], 2.0), &filled(&[1, 2, 3, 3], 0.0));
    for (line, output, target, cause) in [
        ("accuracy = {}", logits, classes(&[4], 7), "class 7; expected 0 to 2"),
        ("accuracy = {}", logits, classes(&[4], -100), "`ignore_index`?"),
        ("accuracy = {}", &filled(&[4], 0.0), classes(&[4], 2), "holds 2; expected 0 or 1"),
        ("accuracy = { top_k = 4 }", logits, classes(&[4], 0), "only 3 classes"),
        ("accuracy = { top_k = 2 }", logits, classes(&[4, 3], 0), "`top_k` needs"),
        ("f1 = { num_classes = 4 }", logits, classes(&[4], 0), "is 4; the output has 3"),
        ("f1 = { task = 'binary' }", logits, classes(&[4], 0), "one or two outputs"),
        ("f1 = { task = 'multilabel' }", logits, classes(&[4], 0), "the output's shape"),
        ("f1 = { threshold = 0.2 }", logits, classes(&[4], 0), "`threshold` needs"),
        ("auroc = { from_logits = false }", logits, classes(&[4], 0), "from 0 to 1, found 2"),
        ("confusion_matrix = {}", &filled(&[1, 3000], 0.0), classes(&[1], 0), "at most 2048"),
        ("mae = {}", logits, filled(&[4], 0.0), "the output's shape"),
        ("dice = {}", image, classes(&[1, 2, 3, 3], 0), "or else a `task`"),
        ("hausdorff = {}", logits, classes(&[4], 0), "2 or 3 for space"),
        ("hausdorff = { spacing = [1, 1, 1] }", image, classes(&[1, 3, 3], 0), "expected 2, one"),
    ] {
        let error = metric::tally(&parse(line), output, &target, 1).unwrap_err().to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

/// Whatever the shapes and types, the answer is one term per sample or an error: never a panic.
#[test]
fn no_shape_or_type_panics() {
    fn distinct<K: serde::de::DeserializeOwned + PartialEq>(fixture: &str) -> Vec<K> {
        let mut kinds: Vec<K> = Vec::new();
        for case in Fixture::read(fixture).cases() {
            if !kinds.contains(&case.kind) {
                kinds.push(case.kind);
            }
        }
        kinds
    }
    let (losses, metrics) = (distinct::<LossKind>("losses"), distinct::<MetricKind>("metrics"));
    let shapes: [&[i64]; 12] = [
        &[],
        &[0],
        &[2],
        &[0, 3],
        &[2, 0],
        &[2, 1],
        &[2, 2],
        &[2, 3],
        &[2, 1, 3],
        &[2, 3, 1],
        &[2, 3, 2, 2],
        &[2, 2, 2],
    ];
    let types = [(Kind::Float, Kind::Bool), (Kind::Double, Kind::Half), (Kind::Half, Kind::Uint8)];
    let pairs = shapes.iter().flat_map(|output| shapes.iter().map(move |target| (output, target)));
    for (at, (output, target)) in pairs.enumerate() {
        let (output_type, target_type) = types[at % 5 % 3];
        let output = filled(output, 0.5).to_kind(output_type);
        let target = filled(target, 1.0).to_kind(target_type);
        for class_dim in [1, -1, 0, 4] {
            let possible = class_dim == 1 || class_dim == -1;
            for kind in &losses {
                if let Ok(terms) = loss::compute(kind, &output, &target, class_dim) {
                    assert!(possible && terms.values.size() == output.size()[..1], "{kind:?}");
                }
            }
            for kind in &metrics {
                assert!(metric::compute(kind, &output, &target, class_dim).is_err() || possible);
            }
        }
    }
}
