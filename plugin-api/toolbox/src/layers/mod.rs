//! Layers that start as PyTorch's do, with the same parameter and buffer names and shapes.
//!
//! tch's own start from other distributions, and its batch norm lacks `num_batches_tracked`.
//! As in tch, a layer panics when it is given sizes or an input that it can't use.

mod conv;
mod linear;
mod norm;
mod perceptron;

use tch::Tensor;
use tch::nn::{Init, Path};

pub use conv::{Conv, ConvOptions, ConvTranspose};
pub use linear::{Embedding, Linear};
pub use norm::{BatchNorm, GroupNorm, LayerNorm};
pub use perceptron::Perceptron;

/// A weight and then a bias, both uniform within 1 / √fan-in. PyTorch takes the fan-in from all
/// dimensions but the first, even in a transposed convolution.
fn weight_and_bias(path: &Path, shape: &[i64], bias: Option<i64>) -> (Tensor, Option<Tensor>) {
    let fan_in: i64 = shape[1..].iter().product();
    let bound = if fan_in > 0 { (fan_in as f64).sqrt().recip() } else { 0.0 };
    let init = Init::Uniform { lo: -bound, up: bound };
    (drawn(path, "weight", shape, init), bias.map(|size| drawn(path, "bias", &[size], init)))
}

/// Drawn on the CPU, so that a seed gives the same start on any device.
fn drawn(path: &Path, name: &str, shape: &[i64], init: Init) -> Tensor {
    path.add(name, tch::nn::init(init, shape, tch::Device::Cpu).to_device(path.device()), true)
}
