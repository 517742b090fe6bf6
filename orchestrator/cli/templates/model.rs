use orchestrator_plugin::prelude::*;

/// The keys of `[model]` in the experiment.
#[derive(serde::Deserialize)]
struct Parameters {
    hidden: i64,
}

struct Classifier {
    hidden: Linear,
    head: Linear,
}

impl Model for Classifier {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        Invalid::unless(parameters.hidden > 0, "hidden", "must be at least 1")?;
        let hidden = Linear::new(vars / "hidden", setup.inputs()?, parameters.hidden);
        let head = Linear::new(vars / "head", parameters.hidden, setup.outputs()?);
        Ok(Self { hidden, head })
    }

    /// For more inputs or outputs, or losses of its own, implement `step` instead.
    fn forward(&mut self, input: &Tensor, _train: bool) -> Tensor {
        input.flatten(1, -1).apply(&self.hidden).relu().apply(&self.head)
    }
}

export!(model "PLUGIN_NAME" => Classifier);

#[cfg(test)]
mod tests {
    use orchestrator_plugin::testing::*;

    use super::*;

    #[test]
    fn it_scores_each_class_for_each_sample() -> Result<()> {
        let setup = TestSetup::new().parameters(json!({ "hidden": 8 }));
        let mut model = TestModel::<Classifier>::new(&setup.input(&[2]).classes(3))?;
        let input = Tensor::ones([5, 2], (Kind::Float, Device::Cpu));
        let step = model.train(&TestBatch::new().tensor(INPUT, input))?;
        assert_eq!(step.outputs[OUTPUT].size(), [5, 3]);
        Ok(())
    }
}
