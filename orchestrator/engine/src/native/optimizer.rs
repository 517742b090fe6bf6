//! The built-in optimizers, and those behind the C ABI.

use orchestrator_abi::{Value, topic};
use orchestrator_config::schedule::Setting;
use orchestrator_loader::{HostCallbacks, Instance, PluginSpec};
use orchestrator_plugin::boundary::{LIBTORCH, lend};
use tch::Tensor;

use super::collector::Collector;
use crate::parts::{Moment, Named, Optimizer, Result};

impl Optimizer for orchestrator_optimizers::Optimizer {
    fn state(&self) -> Named {
        self.state()
    }

    fn is_plugin(&self) -> bool {
        false
    }

    fn reserve(&mut self, gradients: &[Option<Tensor>]) -> Result<()> {
        Ok(self.reserve(gradients)?)
    }

    fn update(&mut self, _: &Moment, gradients: &[Option<Tensor>], setting: Setting) -> Result<()> {
        Ok(self.step(gradients, setting.lr, setting.momentum)?)
    }
}

pub struct OptimizerPlugin {
    instance: Instance,
    /// Of its parameters.
    names: Vec<String>,
    state: Named,
}

pub fn construct(spec: &PluginSpec, parameters: &Named) -> Result<OptimizerPlugin> {
    let mut collector = Collector::showing(parameters);
    let (instance, _) = spec.construct(spec.load(Some(LIBTORCH))?, &mut collector)?;
    let names = parameters.iter().map(|(name, _)| name.clone()).collect();
    Ok(OptimizerPlugin { instance, names, state: collector.into_weights().buffers })
}

impl Optimizer for OptimizerPlugin {
    fn state(&self) -> Named {
        self.state.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }

    fn is_plugin(&self) -> bool {
        true
    }

    fn update(
        &mut self,
        moment: &Moment,
        gradients: &[Option<Tensor>],
        setting: Setting,
    ) -> Result<()> {
        let mut view = UpdateView { names: &self.names, gradients, rate: setting.lr };
        Ok(self.instance.work(moment, &mut view)?)
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(self.instance.destroy()?)
    }
}

struct UpdateView<'a> {
    names: &'a [String],
    gradients: &'a [Option<Tensor>],
    rate: f64,
}

impl HostCallbacks for UpdateView<'_> {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        match topic {
            topic::LEARNING_RATE => Some(Value::number(self.rate)),
            topic::GRADIENT => {
                let index = self.names.binary_search_by(|each| each.as_str().cmp(name)).ok()?;
                self.gradients[index].as_ref().map(lend)
            }
            _ => None,
        }
    }
}
