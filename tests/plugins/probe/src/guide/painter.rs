use orchestrator_plugin::prelude::*;

pub struct Painter {
    encoder: Perceptron,
    head: Linear,
    generator: nn::SequentialT,
    fixed_noise: Tensor,
}

impl Model for Painter {
    type Parameters = NoParameters;

    fn new(_: NoParameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            encoder: Perceptron::new(vars / "encoder", setup.inputs()?, &[], 4, 0.0),
            head: Linear::new(vars / "head", 4, setup.outputs()?),
            generator: nn::seq_t().add_fn(Tensor::sigmoid),
            fixed_noise: Tensor::randn([4, 4], (Kind::Float, setup.device())),
        })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let code = step.tensor(INPUT)?.apply_t(&self.encoder, step.is_training());
        step.output(OUTPUT, &code.apply(&self.head));
        step.record_histogram("code", &code);
        step.record_text("note", "hello");
        if step.is_plotted("samples") {
            step.record_image("samples", &self.generator.forward_t(&self.fixed_noise, false));
        }
        Ok(())
    }
}
