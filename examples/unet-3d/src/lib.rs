//! A small 3-D U-Net. It trains on patches, and is evaluated on whole volumes with a sliding
//! window.

mod volumes;

use orchestrator_plugin::prelude::*;
use toolbox::{WindowOptions, sliding_window};
use volumes::Volumes;

#[derive(serde::Deserialize)]
struct Parameters {
    channels: i64,
    /// The side of the window in evaluation.
    window: i64,
}

struct UNet {
    encoder: nn::Sequential,
    /// At half the resolution.
    bottom: nn::Sequential,
    decoder: nn::Sequential,
    window: i64,
}

/// Batch norm would depend on the number of processes; group norm doesn't.
fn block(path: nn::Path, inputs: i64, outputs: i64, stride: i64) -> nn::Sequential {
    let options = ConvOptions::default().padding(1).stride(stride);
    nn::seq()
        .add(Conv::new(&path / "conv", inputs, outputs, &[3; 3], options))
        .add(GroupNorm::new(&path / "norm", 1, outputs))
        .add_fn(Tensor::relu)
}

impl UNet {
    fn segment(&self, patches: &Tensor) -> Tensor {
        let fine = patches.apply(&self.encoder);
        let coarse = fine.apply(&self.bottom);
        Tensor::cat(&[fine, coarse], 1).apply(&self.decoder)
    }
}

impl Model for UNet {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let Parameters { channels, window } = parameters;
        Invalid::unless(window > 0 && window % 2 == 0, "window", "must be even, and above 0")?;
        let doubling = ConvOptions::default().stride(2);
        let up = ConvTranspose::new(vars / "up", 2 * channels, channels, &[2; 3], doubling);
        let classes = setup.outputs()?;
        let head = Conv::new(vars / "head", channels, classes, &[1; 3], ConvOptions::default());
        Ok(Self {
            encoder: block(vars / "encoder", setup.input_shape()?[0], channels, 1),
            bottom: block(vars / "down", channels, 2 * channels, 2)
                .add(block(vars / "bottom", 2 * channels, 2 * channels, 1))
                .add(up),
            decoder: block(vars / "decoder", 2 * channels, channels, 1).add(head),
            window,
        })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let input = step.tensor(INPUT)?;
        let logits = if step.is_training() {
            self.segment(&input)
        } else {
            let options = WindowOptions::default().overlap(0.5).batch_size(4);
            sliding_window(&input, &[self.window; 3], options, |patches| self.segment(patches))?
        };
        step.output(OUTPUT, &logits);
        Ok(())
    }
}

export!(model "unet" => UNet, dataset "volumes" => Volumes);
