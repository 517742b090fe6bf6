//! An update rule. Its rate comes from outside, and so do clipping and the finiteness check.

use std::sync::Arc;

use orchestrator_config::schedule::Setting;
use orchestrator_loader::Moment;
use tch::Tensor;

use super::stop::Result;
use super::weights::Named;

/// State that is made and replaced as updates go, as that of PyTorch's optimizers is.
pub trait LazyState {
    fn save(&self) -> Result<OptimizerState>;

    fn load(&self, text: &str, tensors: Named) -> Result<()>;
}

pub struct OptimizerState {
    pub text: Arc<str>,
    pub tensors: Named,
    /// Of an optimizer that has a schedule of its own.
    pub rate: Option<f64>,
}

pub trait Optimizer {
    /// The tensors that `update` changes in place beside the parameters, as `PARAMETER.KEY`.
    fn state(&self) -> Named;

    /// For one whose state can't be listed beforehand.
    fn lazy_state(&self) -> Option<Box<dyn LazyState>> {
        None
    }

    /// Whether `update` runs the user's code, which may fail halfway or draw random numbers.
    fn is_plugin(&self) -> bool;

    /// Takes the memory that `update` will need, before any optimizer has changed anything.
    fn reserve(&mut self, _gradients: &[Option<Tensor>]) -> Result<()> {
        Ok(())
    }

    /// `gradients` are in the order of its parameters.
    fn update(
        &mut self,
        moment: &Moment,
        gradients: &[Option<Tensor>],
        setting: Setting,
    ) -> Result<()>;

    /// At the end of a run that succeeded.
    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
