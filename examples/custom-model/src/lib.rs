use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
struct Parameters {
    width: i64,
}

struct Classifier {
    hidden: Linear,
    head: Linear,
}

impl Model for Classifier {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let hidden = Linear::new(vars / "hidden", setup.inputs()?, parameters.width);
        let head = Linear::new(vars / "head", parameters.width, setup.outputs()?);
        Ok(Self { hidden, head })
    }

    fn forward(&mut self, input: &Tensor, _train: bool) -> Tensor {
        input.apply(&self.hidden).gelu("none").apply(&self.head)
    }
}

export!(model "classifier" => Classifier);
