use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tch::{Kind, Tensor};

pub struct Fixture {
    pub tensors: BTreeMap<String, Tensor>,
    cases: Vec<Value>,
}

pub struct Case<K> {
    pub name: String,
    pub kind: K,
    pub output: Tensor,
    pub target: Tensor,
    pub class_dim: i64,
    pub expected: Value,
    pub gradient: Value,
}

impl Fixture {
    pub fn read(name: &str) -> Self {
        let path = format!("{}/tests/toolbox/expected/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let (tensors, cases): (Vec<_>, _) = lines.partition(|line| line["tensor"].is_string());
        let tensors = tensors.iter().map(|line| {
            let shape: Vec<i64> = serde_json::from_value(line["shape"].clone()).unwrap();
            let kind = if line["integer"] == true { Kind::Int64 } else { Kind::Float };
            let tensor = Tensor::from_slice(&numbers(&line["values"])).reshape(shape).to_kind(kind);
            (line["tensor"].as_str().unwrap().into(), tensor)
        });
        Self { tensors: tensors.collect(), cases }
    }

    pub fn tensor(&self, name: &str) -> Tensor {
        self.tensors[name].copy()
    }

    pub fn cases<K: DeserializeOwned>(&self) -> Vec<Case<K>> {
        assert!(!self.cases.is_empty());
        let case = |line: &Value| Case {
            name: format!("{} of {} and {}", line["kind"], line["output"], line["target"]),
            kind: serde_json::from_value(line["kind"].clone()).unwrap(),
            output: self.tensor(line["output"].as_str().unwrap()),
            target: self.tensor(line["target"].as_str().unwrap()),
            class_dim: line["class_dim"].as_i64().unwrap(),
            expected: line["expected"].clone(),
            gradient: line["gradient"].clone(),
        };
        self.cases.iter().map(case).collect()
    }
}

impl<K> Case<K> {
    /// Outputs and targets in batches of one sample, of none, and of the rest.
    pub fn uneven_batches(&self) -> Vec<(Tensor, Tensor)> {
        let sizes = [1, 0, self.output.size()[0] - 1];
        let split = |tensor: &Tensor| tensor.split_with_sizes(sizes, 0);
        split(&self.output).into_iter().zip(split(&self.target)).collect()
    }
}

pub fn numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        Value::String(not_finite) => vec![not_finite.parse().unwrap()],
        number => vec![number.as_f64().unwrap()],
    }
}

pub fn flat(tensor: &Tensor) -> Vec<f64> {
    tensor.detach().to_kind(Kind::Double).flatten(0, -1).try_into().unwrap()
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], what: impl Debug) {
    let close =
        |(a, b): (&f64, &f64)| a == b || (b.is_finite() && (a - b).abs() <= 1e-6 + 1e-5 * b.abs());
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{what:?}\n   found {found:?}\nexpected {expected:?}"
    );
}

/// A loss or a metric from a line such as `huber = { delta = 2.0 }`.
pub fn parse<K: DeserializeOwned>(line: &str) -> K {
    toml::from_str(line).unwrap()
}

pub fn floats(shape: &[i64], values: &[f32]) -> Tensor {
    Tensor::from_slice(values).reshape(shape)
}

pub fn integers(values: &[i64]) -> Tensor {
    Tensor::from_slice(values)
}

/// Tests run on threads, and share libtorch's one generator.
pub fn generator() -> MutexGuard<'static, ()> {
    static GENERATOR: Mutex<()> = Mutex::new(());
    GENERATOR.lock().unwrap_or_else(PoisonError::into_inner)
}
