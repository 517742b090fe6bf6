use orchestrator_plugin::prelude::*;

/// Steps by the sign of the gradients' running average. Its fields are the keys of its table,
/// but for `lr`, `match`, `stage` and `scheduler`.
#[derive(serde::Deserialize)]
struct Signum {
    momentum: f64,
}

impl Optimizer for Signum {
    type Parameters = Self;

    fn new(signum: Self, _: &mut Setup) -> Result<Self> {
        let is_share = (0.0..1.0).contains(&signum.momentum);
        Invalid::unless(is_share, "momentum", "must be from 0 to below 1")?;
        Ok(signum)
    }

    /// All that it remembers of one parameter. Checkpoints keep it.
    fn initial_state(&self, parameter: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("average", parameter.zeros_like())]
    }

    fn update(&mut self, slots: &mut [Slot], learning_rate: f64) -> Result<()> {
        for slot in slots {
            let average = slot.state[0].lerp_(&slot.gradient, 1.0 - self.momentum);
            slot.parameter -= average.sign() * learning_rate;
        }
        Ok(())
    }
}

export!(optimizer "PLUGIN_NAME" => Signum);

#[cfg(test)]
mod tests {
    use orchestrator_plugin::testing::*;

    use super::*;

    #[test]
    fn a_small_gradient_does_not_turn_it_round() -> Result<()> {
        let setup = TestSetup::new().parameters(json!({ "momentum": 0.9 }));
        let start = Tensor::from_slice(&[1.0_f32]);
        let mut optimizer = TestOptimizer::<Signum>::new(&setup, &[("w", &start)])?;
        for gradient in [5.0_f32, -1.0] {
            optimizer.update(&[("w", &Tensor::from_slice(&[gradient]))], 0.25)?;
        }
        assert_eq!(optimizer.parameters()["w"].double_value(&[0]), 0.5);
        Ok(())
    }
}
