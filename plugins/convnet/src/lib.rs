//! `type = "convnet"`: blocks of a padded 3×3 convolution, ReLU and 2×2 max-pool, then as `mlp`.

use std::num::NonZeroU32;

use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
#[serde(default)]
struct Parameters {
    channels: Vec<NonZeroU32>,
    hidden: Vec<NonZeroU32>,
    dropout: f64,
    batch_norm: bool,
}

impl Default for Parameters {
    fn default() -> Self {
        let sizes = |sizes: &[u32]| sizes.iter().copied().filter_map(NonZeroU32::new).collect();
        Self { channels: sizes(&[32, 64]), hidden: sizes(&[128]), dropout: 0.0, batch_norm: false }
    }
}

struct ConvNet {
    /// One sample's [channels, height, width].
    image: [i64; 3],
    blocks: Vec<(Conv, Option<BatchNorm>)>,
    head: Perceptron,
}

impl Model for ConvNet {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let Parameters { channels, hidden, dropout, batch_norm } = parameters;
        Invalid::unless((0.0..1.0).contains(&dropout), "dropout", "must be from 0 to below 1")?;
        let image = match *setup.input_shape()? {
            [height, width] => [1, height, width],
            [channels, height, width] => [channels, height, width],
            ref shape => bail!(
                "it needs images, and a sample has shape {shape:?}; `data.shape = [1, 8, 8]` \
                 reshapes a table's rows"
            ),
        };
        let [mut depth, mut height, mut width] = image;
        let mut blocks = Vec::new();
        for (n, outputs) in channels.iter().map(|count| i64::from(count.get())).enumerate() {
            let padded = ConvOptions::default().padding(1);
            let conv = Conv::new(vars / "convs" / n, depth, outputs, &[3, 3], padded);
            blocks.push((conv, batch_norm.then(|| BatchNorm::new(vars / "norms" / n, outputs))));
            [depth, height, width] = [outputs, height / 2, width / 2];
        }
        let message =
            format!("{} poolings leave nothing of a {}×{} image", blocks.len(), image[1], image[2]);
        Invalid::unless(height > 0 && width > 0, "channels", message)?;
        let hidden: Vec<i64> = hidden.iter().map(|size| size.get().into()).collect();
        let head = Perceptron::new(
            vars / "layers",
            depth * height * width,
            &hidden,
            setup.outputs()?,
            dropout,
        );
        Ok(Self { image, blocks, head })
    }

    fn forward(&mut self, input: &Tensor, train: bool) -> Tensor {
        let mut values = channels_last(input, self.image);
        for (conv, norm) in &self.blocks {
            values = conv.forward(&values);
            if let Some(norm) = norm {
                values = norm.forward_t(&values, train);
            }
            // Pooling first gives the same numbers, and leaves ReLU a quarter of the work.
            values = values.max_pool2d_default(2).relu_();
        }
        self.head.forward_t(&values, train)
    }
}

/// `[samples, channels, height, width]`, with a pixel's channels side by side in memory. The layers
/// hand that layout on and are faster in it; their weights stay as PyTorch stores them.
fn channels_last(input: &Tensor, [channels, height, width]: [i64; 3]) -> Tensor {
    let pixels = match channels {
        // One channel needs no copy, but its strides must say which layout is meant.
        1 => input.contiguous().view([-1, height, width, 1]),
        _ => input.reshape([-1, channels, height, width]).permute([0, 2, 3, 1]).contiguous(),
    };
    pixels.permute([0, 3, 1, 2])
}

export!(model "convnet" => ConvNet);
