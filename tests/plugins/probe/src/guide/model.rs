use orchestrator_plugin::prelude::*;

pub struct Autoencoder {
    encoder: Linear,
    decoder: Linear,
}

impl Model for Autoencoder {
    type Parameters = NoParameters;

    fn new(_: NoParameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let (inputs, code) = (setup.inputs()?, setup.variable("code")?.unwrap_or(2));
        let encoder = Linear::new(vars / "encoder", inputs, code);
        Ok(Self { encoder, decoder: Linear::new(vars / "decoder", code, inputs) })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let input = step.tensor(INPUT)?;
        let code = input.apply(&self.encoder);
        let known = input.ne(0.0).to_kind(Kind::Float); // zeros are missing values
        let errors = (code.apply(&self.decoder) - &input).square() * &known;
        let per_sample = |values: &Tensor| values.sum_dim_intlist(1, false, None);
        step.loss(
            "error",
            Terms { values: per_sample(&errors), weights: Some(per_sample(&known)) },
        );
        step.output("code", &code);
        step.record("code_size", &code.abs());
        Ok(())
    }
}
