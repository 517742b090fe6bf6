//! Checkpoints' tensors, read with the safetensors crate and not with the product's own code.

use std::collections::BTreeMap;
use std::path::Path;

use orchestrator_vocabulary::DType;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

/// Equal only if equal bit for bit.
#[derive(Clone, PartialEq, Eq)]
pub struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub type Tensors = BTreeMap<String, Stored>;

impl Stored {
    pub fn f32(shape: &[usize], values: &[f32]) -> Self {
        Self {
            dtype: Dtype::F32,
            shape: shape.to_vec(),
            bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        }
    }

    pub fn values(&self) -> Vec<f64> {
        let dtype: DType =
            serde_json::from_value(format!("{:?}", self.dtype).to_lowercase().into()).unwrap();
        dtype.decode(&self.bytes).unwrap()
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:?}{:?} {:?}…",
            self.dtype,
            self.shape,
            Vec::from_iter(self.values().into_iter().take(4))
        )
    }
}

#[track_caller]
pub fn read_tensors(path: impl AsRef<Path>) -> Tensors {
    let bytes =
        std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()));
    let stored = |view: TensorView| Stored {
        dtype: view.dtype(),
        shape: view.shape().to_vec(),
        bytes: view.data().to_vec(),
    };
    SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors()
        .into_iter()
        .map(|(name, view)| (name, stored(view)))
        .collect()
}

pub fn write_tensors(path: impl AsRef<Path>, tensors: &Tensors) {
    let views = tensors.iter().map(|(name, each)| {
        (name, TensorView::new(each.dtype, each.shape.clone(), &each.bytes).unwrap())
    });
    safetensors::serialize_to_file(views, None, path.as_ref()).unwrap();
}

/// Infinite if any value is NaN. Names and shapes must agree.
#[track_caller]
pub fn largest_difference(a: &Tensors, b: &Tensors) -> f64 {
    let layout = |tensors: &Tensors| {
        Vec::from_iter(tensors.iter().map(|(name, each)| (name.clone(), each.shape.clone())))
    };
    assert_eq!(layout(a), layout(b));
    let pairs =
        a.values().zip(b.values()).flat_map(|(a, b)| a.values().into_iter().zip(b.values()));
    pairs
        .map(|(a, b)| if (a - b).is_nan() { f64::INFINITY } else { (a - b).abs() })
        .fold(0.0, f64::max)
}
