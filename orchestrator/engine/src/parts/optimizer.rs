//! An update rule. Its rate comes from outside, and so do clipping and the finiteness check.

use orchestrator_config::schedule::Setting;
use orchestrator_loader::Moment;
use tch::Tensor;

use super::stop::Result;
use super::weights::Named;

pub trait Optimizer {
    /// The tensors that `update` changes in place beside the parameters, as `PARAMETER.KEY`.
    fn state(&self) -> Named;

    /// Whether `update` runs the user's code, which may fail halfway or draw random numbers.
    fn is_plugin(&self) -> bool;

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
