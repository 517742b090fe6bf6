//! A GAN that learns to draw points on a ring. Each step trains the critic, and then the generator.

mod ring;

use orchestrator_plugin::prelude::*;
use ring::{NOISE, NOISE_SIZE, Ring};

const FAKE: &str = "fake";

#[derive(serde::Deserialize)]
struct Parameters {
    hidden: Vec<i64>,
}

struct Gan {
    generator: Perceptron,
    critic: Perceptron,
}

impl Model for Gan {
    type Parameters = Parameters;

    fn new(Parameters { hidden }: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        // A GAN's losses say little of its progress, so it is judged by its samples.
        setup.declare_metric("chamfer", Goal::Min);
        setup.gather(Phase::Valid, &[INPUT, FAKE]);
        Ok(Self {
            generator: Perceptron::new(vars / "generator", NOISE_SIZE, &hidden, 2, 0.0),
            critic: Perceptron::new(vars / "critic", 2, &hidden, 1, 0.0),
        })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let train = step.is_training();
        let realism = |points: &Tensor| self.critic.forward_t(points, train).squeeze_dim(1);
        let fake = self.generator.forward_t(&step.tensor(NOISE)?, train);
        // Only the stage's own optimizer gets gradients, so nothing needs detaching or freezing.
        match step.stage() {
            Some("critic") => {
                let real = step.tensor(INPUT)?;
                step.loss("critic", (-realism(&real)).softplus() + realism(&fake).softplus());
            }
            Some(_) => step.loss("generator", (-realism(&fake)).softplus()),
            None => step.output(FAKE, &fake),
        }
        Ok(())
    }

    /// From each point to the nearest of the other kind: small only if the fakes both lie on the
    /// ring and cover it.
    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let (real, fake) = (event.gathered_tensor(INPUT)?, event.gathered_tensor(FAKE)?);
        let distances = Tensor::cdist(&real, &fake, 2.0, None);
        let nearest = |axis| distances.amin([axis], false).mean(None).double_value(&[]);
        event.record("chamfer", nearest(0) + nearest(1));
        Ok(())
    }
}

export!(model "gan" => Gan, dataset "ring" => Ring);
