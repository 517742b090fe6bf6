use tch::Tensor;
use tch::nn::{Module, Path};

use super::weight_and_bias;

/// Each number holds for every axis. Start from the default: `ConvOptions::default().padding(1)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvOptions {
    // Private, so that they can come to differ by axis.
    padding: i64,
    stride: i64,
    dilation: i64,
    groups: i64,
    bias: bool,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self { padding: 0, stride: 1, dilation: 1, groups: 1, bias: true }
    }
}

impl ConvOptions {
    #[must_use]
    pub fn padding(self, padding: i64) -> Self {
        Self { padding, ..self }
    }

    #[must_use]
    pub fn stride(self, stride: i64) -> Self {
        Self { stride, ..self }
    }

    #[must_use]
    pub fn dilation(self, dilation: i64) -> Self {
        Self { dilation, ..self }
    }

    #[must_use]
    pub fn groups(self, groups: i64) -> Self {
        Self { groups, ..self }
    }

    #[must_use]
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }
}

/// `[first, second / groups, kernel…]`
fn weight_shape(first: i64, second: i64, kernel: &[i64], groups: i64) -> Vec<i64> {
    assert!((1..=3).contains(&kernel.len()), "a kernel has 1, 2 or 3 sizes, not {kernel:?}");
    assert!(
        groups > 0 && first % groups == 0 && second % groups == 0,
        "{first} and {second} channels can't be divided into {groups} groups"
    );
    [&[first, second / groups], kernel].concat()
}

/// A convolution over as many axes as its kernel has sizes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Conv {
    /// `[outputs, inputs / groups, kernel…]`
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    axes: usize,
    options: ConvOptions,
}

impl Conv {
    pub fn new(
        path: Path,
        inputs: i64,
        outputs: i64,
        kernel: &[i64],
        options: ConvOptions,
    ) -> Self {
        let shape = weight_shape(outputs, inputs, kernel, options.groups);
        let (weight, bias) = weight_and_bias(&path, &shape, options.bias.then_some(outputs));
        Self { weight, bias, axes: kernel.len(), options }
    }
}

impl Module for Conv {
    fn forward(&self, input: &Tensor) -> Tensor {
        let ConvOptions { padding, stride, dilation, groups, .. } = self.options;
        // Autocast on the CPU knows these by name, but not the general `convolution`.
        let convolve = match self.axes {
            1 => Tensor::conv1d,
            2 => Tensor::conv2d,
            _ => Tensor::conv3d,
        };
        convolve(input, &self.weight, self.bias.as_ref(), [stride], [padding], [dilation], groups)
    }
}

/// A transposed convolution over as many axes as its kernel has sizes.
#[derive(Debug)]
#[non_exhaustive]
pub struct ConvTranspose {
    /// `[inputs, outputs / groups, kernel…]`
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    axes: usize,
    options: ConvOptions,
    output_padding: i64,
}

impl ConvTranspose {
    pub fn new(
        path: Path,
        inputs: i64,
        outputs: i64,
        kernel: &[i64],
        options: ConvOptions,
    ) -> Self {
        let shape = weight_shape(inputs, outputs, kernel, options.groups);
        let (weight, bias) = weight_and_bias(&path, &shape, options.bias.then_some(outputs));
        Self { weight, bias, axes: kernel.len(), options, output_padding: 0 }
    }

    #[must_use]
    pub fn with_output_padding(self, output_padding: i64) -> Self {
        Self { output_padding, ..self }
    }
}

impl Module for ConvTranspose {
    fn forward(&self, input: &Tensor) -> Tensor {
        let ConvOptions { padding, stride, dilation, groups, .. } = self.options;
        let convolve = match self.axes {
            1 => Tensor::conv_transpose1d,
            2 => Tensor::conv_transpose2d,
            _ => Tensor::conv_transpose3d,
        };
        let (bias, extra) = (self.bias.as_ref(), self.output_padding);
        convolve(input, &self.weight, bias, [stride], [padding], [extra], groups, [dilation])
    }
}
