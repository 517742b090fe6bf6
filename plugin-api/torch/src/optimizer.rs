use orchestrator_abi::{kind, topic};
use orchestrator_plugin_base::boundary::{Call, Hooks, construct};
use tch::Tensor;

use crate::boundary::{lend, tensor, tensors};
use crate::serde::de::DeserializeOwned;
use crate::{Context, Result, Setup};

/// An update rule. All that it remembers between steps must be in its per-parameter state, which is
/// checkpointed like any optimizer's.
pub trait Optimizer: Sized + Send + 'static {
    /// The keys of its table that aren't the orchestrator's; `lr` is the orchestrator's.
    type Parameters: DeserializeOwned;

    fn new(parameters: Self::Parameters, setup: &mut Setup) -> Result<Self>;

    /// The named tensors that it keeps for one parameter, as they start.
    fn initial_state(&self, parameter: &Tensor) -> Vec<(&'static str, Tensor)>;

    /// Changes, in place, the parameters that have a gradient in this step, and their state.
    /// Autograd is off.
    fn update(&mut self, slots: &mut [Slot], learning_rate: f64) -> Result<()>;
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Slot {
    pub name: String,
    pub parameter: Tensor,
    pub gradient: Tensor,
    /// In the order of [`Optimizer::initial_state`].
    pub state: Vec<Tensor>,
}

#[doc(hidden)]
pub struct OptimizerHooks<O> {
    optimizer: O,
    parameters: Vec<(String, Tensor, Vec<Tensor>)>,
}

impl<O: Optimizer> Hooks for OptimizerHooks<O> {
    const KIND: u32 = kind::OPTIMIZER;

    fn create(call: &Call) -> Result<Self> {
        let optimizer = construct(call, O::new)?;
        let _no_grad = tch::no_grad_guard();
        let with_state = |(name, parameter): (String, Tensor)| {
            let state = optimizer.initial_state(&parameter);
            for (key, tensor) in &state {
                call.put(topic::BUFFER, &format!("{name}.{key}"), &lend(tensor));
            }
            (name, parameter, state.into_iter().map(|(_, tensor)| tensor).collect())
        };
        let parameters = tensors(call, topic::PARAMETER).into_iter().map(with_state).collect();
        Ok(Self { optimizer, parameters })
    }

    fn work(&mut self, call: &Call) -> Result<()> {
        let rate = call.number(topic::LEARNING_RATE, "lr").context("the host sent no rate")?;
        let (mut slots, mut originals) = (Vec::new(), Vec::new());
        for (name, parameter, state) in &self.parameters {
            if let Some(gradient) = tensor(call, topic::GRADIENT, name) {
                let (name, shared) = (name.clone(), parameter.shallow_clone());
                let kept = state.iter().map(Tensor::shallow_clone).collect();
                slots.push(Slot { name, parameter: shared, gradient, state: kept });
                originals.push((parameter, state));
            }
        }
        let _no_grad = tch::no_grad_guard();
        self.optimizer.update(&mut slots, rate)?;
        // An author who assigns a new tensor, instead of changing one in place, means the same.
        for (slot, (parameter, state)) in slots.iter().zip(originals) {
            for (new, old) in slot.state.iter().zip(state).chain([(&slot.parameter, parameter)]) {
                if new.data_ptr() != old.data_ptr() {
                    old.shallow_clone().f_copy_(new)?;
                }
            }
        }
        Ok(())
    }
}
