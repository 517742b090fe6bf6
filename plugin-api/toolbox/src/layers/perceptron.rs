use tch::Tensor;
use tch::nn::{self, Module, ModuleT};

use super::Linear;

/// Flattens each sample, and applies linear layers `0`, `1`, … with ReLU and dropout between them.
#[derive(Debug)]
pub struct Perceptron {
    layers: Vec<Linear>,
    dropout: f64,
}

impl Perceptron {
    pub fn new(path: nn::Path, inputs: i64, hidden: &[i64], outputs: i64, dropout: f64) -> Self {
        let sizes = [&[inputs], hidden, &[outputs]].concat();
        let layers =
            sizes.windows(2).enumerate().map(|(n, pair)| Linear::new(&path / n, pair[0], pair[1]));
        Self { layers: layers.collect(), dropout }
    }
}

impl ModuleT for Perceptron {
    fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        let mut values = if input.dim() == 1 { input.unsqueeze(1) } else { input.flatten(1, -1) };
        for (n, layer) in self.layers.iter().enumerate() {
            if n > 0 {
                values = values.relu_();
                if train && self.dropout > 0.0 {
                    values = values.dropout(self.dropout, true);
                }
            }
            values = layer.forward(&values);
        }
        values
    }
}
