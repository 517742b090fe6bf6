//! `type = "mlp"`: linear layers with ReLU between them, sized from the data.

use std::num::NonZeroU32;

use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
struct Parameters {
    #[serde(default = "one_layer")]
    hidden: Vec<NonZeroU32>,
    #[serde(default)]
    dropout: f64,
}

fn one_layer() -> Vec<NonZeroU32> {
    Vec::from_iter(NonZeroU32::new(128))
}

struct Mlp(Perceptron);

impl Model for Mlp {
    type Parameters = Parameters;

    fn new(
        Parameters { hidden, dropout }: Parameters,
        vars: &nn::Path,
        setup: &mut Setup,
    ) -> Result<Self> {
        Invalid::unless((0.0..1.0).contains(&dropout), "dropout", "must be from 0 to below 1")?;
        let hidden: Vec<i64> = hidden.iter().map(|size| size.get().into()).collect();
        Ok(Self(Perceptron::new(
            vars / "layers",
            setup.inputs()?,
            &hidden,
            setup.outputs()?,
            dropout,
        )))
    }

    fn forward(&mut self, input: &Tensor, train: bool) -> Tensor {
        self.0.forward_t(input, train)
    }
}

export!(model "mlp" => Mlp);
