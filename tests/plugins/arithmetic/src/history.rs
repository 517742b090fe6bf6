use orchestrator_plugin::prelude::*;

/// Steps along the mean of the last three gradients. It assigns tensors instead of changing them,
/// and reorders its slots, as an author may.
#[derive(serde::Deserialize)]
pub struct History {
    #[serde(default)]
    noise: f64,
}

impl Optimizer for History {
    type Parameters = Self;

    fn new(history: Self, _setup: &mut Setup) -> Result<Self> {
        Ok(history)
    }

    fn initial_state(&self, parameter: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("last", parameter.zeros_like()), ("before", parameter.zeros_like())]
    }

    fn update(&mut self, slots: &mut [Slot], learning_rate: f64) -> Result<()> {
        slots.reverse();
        for Slot { parameter, gradient, state, .. } in slots {
            let direction = (&*gradient + &state[0] + &state[1]) / 3.0;
            let noise = parameter.randn_like() * self.noise;
            *parameter = &*parameter - (direction + noise) * learning_rate;
            *state = vec![gradient.shallow_clone(), state[0].shallow_clone()];
        }
        Ok(())
    }
}
