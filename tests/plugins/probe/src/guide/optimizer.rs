use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
pub struct Signum {
    momentum: f64,
}

impl Optimizer for Signum {
    type Parameters = Self;

    fn new(parameters: Self, _: &mut Setup) -> Result<Self> {
        Ok(parameters)
    }

    fn initial_state(&self, parameter: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("average", parameter.zeros_like())]
    }

    fn update(&mut self, slots: &mut [Slot], learning_rate: f64) -> Result<()> {
        for slot in slots {
            slot.state[0] = slot.state[0].lerp(&slot.gradient, 1.0 - self.momentum);
            slot.parameter -= slot.state[0].sign() * learning_rate;
        }
        Ok(())
    }
}
