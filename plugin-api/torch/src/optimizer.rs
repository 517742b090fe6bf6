use std::collections::BTreeMap;

use orchestrator_abi::{kind, topic};
use orchestrator_plugin_base::boundary::{Call, Hooks, construct};
use tch::Tensor;

use crate::serde::de::DeserializeOwned;
use crate::tensors::{lend, tensor, tensors};
use crate::{Context, Result, Setup, ensure};

/// An update rule. All that it remembers between steps must be in its per-parameter state, which is
/// checkpointed like any optimizer's.
///
/// ```
/// use orchestrator_plugin::prelude::*;
/// use orchestrator_plugin::testing::*;
///
/// #[derive(orchestrator_plugin::serde::Deserialize)]
/// #[serde(crate = "orchestrator_plugin::serde")]
/// struct Heavy {
///     momentum: f64,
/// }
///
/// impl Optimizer for Heavy {
///     type Parameters = Self;
///
///     fn new(heavy: Self, _: &mut Setup) -> Result<Self> {
///         Ok(heavy)
///     }
///
///     fn initial_state(&self, parameter: &Tensor) -> Vec<(&'static str, Tensor)> {
///         vec![("speed", parameter.zeros_like())]
///     }
///
///     fn update(&mut self, slots: &mut [Slot], learning_rate: f64) -> Result<()> {
///         for slot in slots {
///             slot.state[0] = &slot.state[0] * self.momentum + &slot.gradient;
///             slot.parameter -= &slot.state[0] * learning_rate;
///         }
///         Ok(())
///     }
/// }
///
/// let setup = TestSetup::new().parameters(json!({ "momentum": 0.5 }));
/// let mut heavy = TestOptimizer::<Heavy>::new(&setup, &[("w", &Tensor::from(10.0))])?;
/// heavy.update(&[("w", &Tensor::from(2.0))], 1.0)?;
/// heavy.restart()?;
/// heavy.update(&[("w", &Tensor::from(2.0))], 1.0)?;
/// assert_eq!(heavy.state()["w.speed"].double_value(&[]), 3.0);
/// assert_eq!(heavy.parameters()["w"].double_value(&[]), 5.0);
/// # Ok::<(), orchestrator_plugin::Error>(())
/// ```
pub trait Optimizer: Sized + Send + 'static {
    /// The keys of its table that aren't the orchestrator's; `lr` is the orchestrator's.
    type Parameters: DeserializeOwned;

    fn new(parameters: Self::Parameters, setup: &mut Setup) -> Result<Self>;

    /// The named tensors that it keeps for one parameter, as they start. Make them on that
    /// parameter's device, as `zeros_like` does.
    fn initial_state(&self, parameter: &Tensor) -> Vec<(&'static str, Tensor)>;

    /// Changes, in place, the parameters that have a gradient in this step, and their state.
    /// Autograd is off, and libtorch's generator is seeded alike on every rank.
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
    pub(crate) optimizer: O,
    /// Each with its state.
    parameters: BTreeMap<String, (Tensor, Vec<Tensor>)>,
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
            (name, (parameter, state.into_iter().map(|(_, tensor)| tensor).collect()))
        };
        let parameters = tensors(call, topic::PARAMETER).into_iter().map(with_state).collect();
        Ok(Self { optimizer, parameters })
    }

    fn work(&mut self, call: &Call) -> Result<()> {
        let rate = call.number(topic::LEARNING_RATE, "lr").context("the host sent no rate")?;
        let slot = |(name, (parameter, state)): (&String, &(Tensor, Vec<Tensor>))| {
            Some(Slot {
                gradient: tensor(call, topic::GRADIENT, name)?,
                name: name.clone(),
                parameter: parameter.shallow_clone(),
                state: state.iter().map(Tensor::shallow_clone).collect(),
            })
        };
        let mut slots: Vec<_> = self.parameters.iter().filter_map(slot).collect();
        let _no_grad = tch::no_grad_guard();
        self.optimizer.update(&mut slots, rate)?;
        slots.iter().try_for_each(|slot| self.write_back(slot))
    }
}

impl<O> OptimizerHooks<O> {
    /// An author who assigns a new tensor, instead of changing one in place, means the same.
    fn write_back(&self, slot: &Slot) -> Result<()> {
        let name = &slot.name;
        let (parameter, state) =
            self.parameters.get(name).with_context(|| format!("a slot was renamed to `{name}`"))?;
        ensure!(slot.state.len() == state.len(), "the state of `{name}` changed in length");
        let mut assigned = Vec::new();
        for (new, old) in slot.state.iter().zip(state).chain([(&slot.parameter, parameter)]) {
            if !new.is_set_to(old) {
                let (given, kept) = (new.size(), old.size());
                ensure!(given == kept, "a tensor of `{name}` changed from {kept:?} to {given:?}");
                // It may be another of the old ones, as when a history moves up by one.
                assigned.push((old.shallow_clone(), new.copy()));
            }
        }
        for (mut old, new) in assigned {
            old.f_copy_(&new)?;
        }
        Ok(())
    }
}
