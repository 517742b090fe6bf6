use std::collections::BTreeMap;

use orchestrator_abi::topic;
use orchestrator_plugin_base::boundary::stand_in::{Offer, Owned};
use orchestrator_plugin_base::testing::Driver;
use orchestrator_vocabulary::unknown_name;
use tch::Tensor;

use super::{TestSetup, construct, owned, restart, seeded, tensors_in};
use crate::optimizer::OptimizerHooks;
use crate::{Context, Optimizer, Result, ensure};

/// A constructed optimizer.
pub struct TestOptimizer<O> {
    driver: Driver<OptimizerHooks<O>>,
    parameters: BTreeMap<String, Tensor>,
    updates: u64,
}

impl<O: Optimizer> TestOptimizer<O> {
    /// It will change these very tensors, so they may be a model's.
    pub fn new(setup: &TestSetup, parameters: &[(&str, &Tensor)]) -> Result<Self> {
        let (mut offer, mut kept) = (Offer::default(), BTreeMap::new());
        for (name, tensor) in parameters {
            offer.set(topic::PARAMETER, name, owned(tensor));
            kept.insert(name.to_string(), tensor.shallow_clone());
        }
        Ok(Self { driver: construct(setup, offer)?, parameters: kept, updates: 0 })
    }

    pub fn plugin(&mut self) -> &mut O {
        &mut self.driver.hooks.optimizer
    }

    pub fn parameters(&self) -> &BTreeMap<String, Tensor> {
        &self.parameters
    }

    /// Each as `PARAMETER.NAME`.
    pub fn state(&self) -> BTreeMap<String, Tensor> {
        tensors_in(&self.driver.made, topic::BUFFER)
    }

    /// One update of the parameters that are given a gradient.
    pub fn update(&mut self, gradients: &[(&str, &Tensor)], learning_rate: f64) -> Result<()> {
        let mut offer = Offer::default();
        offer.set(topic::LEARNING_RATE, "lr", Owned::number(learning_rate));
        for (name, gradient) in gradients {
            let unknown =
                || unknown_name("parameter", name, &Vec::from_iter(self.parameters.keys()));
            let shape = self.parameters.get(*name).with_context(unknown)?.size();
            ensure!(gradient.size() == shape, "the gradient of `{name}` must have shape {shape:?}");
            offer.set(topic::GRADIENT, name, owned(gradient));
        }
        self.updates += 1;
        let _generator = seeded(&self.driver.setup, self.updates);
        self.driver.work(&offer).map(drop)
    }

    /// Builds it anew from its parameters and its per-parameter state, as after a crash.
    pub fn restart(&mut self) -> Result<()> {
        restart(&mut self.driver)
    }
}
