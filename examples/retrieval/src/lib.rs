//! Maps an image to a point on the unit sphere.

use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
struct Parameters {
    hidden: Vec<i64>,
    dimensions: i64,
}

struct Embedder(Perceptron);

impl Model for Embedder {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let Parameters { hidden, dimensions } = parameters;
        Ok(Self(Perceptron::new(vars / "layers", setup.inputs()?, &hidden, dimensions, 0.0)))
    }

    fn forward(&mut self, input: &Tensor, train: bool) -> Tensor {
        let embedding = self.0.forward_t(input, train);
        &embedding / embedding.norm_scalaropt_dim(2, [1], true).clamp_min(1e-12)
    }
}

export!(model "embedder" => Embedder);
