use std::collections::HashSet;

use orchestrator_abi::{kind, topic};
use orchestrator_plugin_base::boundary::{Call, Hooks, construct};
use tch::{Device, Tensor, nn};

use crate::boundary::lend;
use crate::serde::de::DeserializeOwned;
use crate::{Event, INPUT, OUTPUT, Result, Setup, State, Step, bail};

/// A network, or several. Implement [`forward`](Self::forward) for one input and one output, or
/// [`step`](Self::step) for anything else.
pub trait Model: Sized + Send + 'static {
    /// The keys of `[model]` that aren't the orchestrator's.
    type Parameters: DeserializeOwned;

    /// Creates every parameter and buffer under `vars`; checkpoints know them by those names.
    fn new(parameters: Self::Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self>;

    fn forward(&mut self, _input: &Tensor, _train: bool) -> Tensor {
        unimplemented!("a model needs a `forward` or a `step`")
    }

    /// Works on this rank's share of a batch, which is never empty. The engine then applies the
    /// experiment's losses and metrics to the outputs, and does the backward pass and the update.
    fn step(&mut self, step: &mut Step) -> Result<()> {
        let output = self.forward(&step.tensor(INPUT)?, step.is_training());
        step.output(OUTPUT, &output);
        Ok(())
    }

    /// The events subscribed to in `new`, each before any handler gets it. Parameters may be
    /// changed in place here, alike on all ranks, but not within a step. Prefer `StepEnd` and
    /// `EpochStart`: a change after a validation is saved with that step, though its score
    /// doesn't include it.
    fn on_event(&mut self, _event: &mut Event) -> Result<()> {
        Ok(())
    }

    /// What checkpoints must keep of it beyond tensors. It must be the same on every rank.
    fn state(&mut self) -> Option<&mut dyn State> {
        None
    }
}

#[doc(hidden)]
pub struct ModelHooks<M>(M);

impl<M: Model> Hooks for ModelHooks<M> {
    const KIND: u32 = kind::MODEL;

    fn create(call: &Call) -> Result<Self> {
        construct(call, |parameters, setup| {
            let device = setup.gpus().first().map_or(Device::Cpu, |gpu| Device::Cuda(*gpu));
            let store = nn::VarStore::new(device);
            let model = M::new(parameters, &store.root(), setup)?;
            share_variables(&store, call)?;
            Ok(Self(model))
        })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        self.0.on_event(event)
    }

    fn work(&mut self, call: &Call) -> Result<()> {
        self.0.step(&mut Step { call })
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        self.0.state()
    }
}

fn share_variables(store: &nn::VarStore, call: &Call) -> Result<()> {
    let variables = store.variables();
    // Not `requires_grad`: a parameter that its author froze is still no buffer.
    let trainable: HashSet<_> = store.trainable_variables().iter().map(Tensor::data_ptr).collect();
    for (name, tensor) in &variables {
        // tch renames a second `x` to `x__N`, where N depends on the order of construction.
        if let Some((first, number)) = name.rsplit_once("__")
            && number.parse::<usize>().is_ok()
            && variables.contains_key(first)
        {
            bail!("two parameters are named `{first}`; give each layer a path of its own");
        }
        let is_parameter = trainable.contains(&tensor.data_ptr());
        call.put(if is_parameter { topic::PARAMETER } else { topic::BUFFER }, name, &lend(tensor));
    }
    Ok(())
}
