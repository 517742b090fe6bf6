use tch::Tensor;
use tch::nn::{Init, Module, Path};

use super::{drawn, weight_and_bias};

#[derive(Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

impl Linear {
    pub fn new(path: Path, inputs: i64, outputs: i64) -> Self {
        let (weight, bias) = weight_and_bias(&path, &[outputs, inputs], Some(outputs));
        Self { weight, bias }
    }

    pub fn without_bias(path: Path, inputs: i64, outputs: i64) -> Self {
        let (weight, bias) = weight_and_bias(&path, &[outputs, inputs], None);
        Self { weight, bias }
    }
}

impl Module for Linear {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.linear(&self.weight, self.bias.as_ref())
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Embedding {
    /// `[entries, features]`
    pub weight: Tensor,
    padding_idx: Option<i64>,
}

impl Embedding {
    pub fn new(path: Path, entries: i64, features: i64) -> Self {
        let normal = Init::Randn { mean: 0.0, stdev: 1.0 };
        Self { weight: drawn(&path, "weight", &[entries, features], normal), padding_idx: None }
    }

    /// That entry starts as zeros and gets no gradient. A negative index counts from the end.
    #[must_use]
    pub fn with_padding_idx(self, index: i64) -> Self {
        let _ = self.weight.detach().get(index).zero_();
        Self { padding_idx: Some(index.rem_euclid(self.weight.size()[0])), ..self }
    }
}

impl Module for Embedding {
    fn forward(&self, indices: &Tensor) -> Tensor {
        Tensor::embedding(&self.weight, indices, self.padding_idx.unwrap_or(-1), false, false)
    }
}
