use orchestrator_abi::kind;
use orchestrator_plugin_base::boundary::{Call, Hooks, construct};
use tch::{Tensor, nn};

use crate::serde::de::DeserializeOwned;
use crate::variables::share_variables;
use crate::{Event, INPUT, OUTPUT, Result, Setup, SetupDevices, State, Step};

/// A network, or several. Implement [`forward`](Self::forward) for one input and one output, or
/// [`step`](Self::step) for anything else.
///
/// ```
/// use orchestrator_plugin::prelude::*;
/// use orchestrator_plugin::testing::*;
///
/// struct Classifier(Linear);
///
/// impl Model for Classifier {
///     type Parameters = NoParameters;
///
///     fn new(_: NoParameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
///         Ok(Self(Linear::new(vars / "head", setup.inputs()?, setup.outputs()?)))
///     }
///
///     fn forward(&mut self, input: &Tensor, _train: bool) -> Tensor {
///         input.apply(&self.0)
///     }
/// }
///
/// let mut model = TestModel::<Classifier>::new(&TestSetup::new().input(&[4]).classes(3))?;
/// assert_eq!(model.parameters()["head.weight"].size(), [3, 4]);
///
/// let batch = TestBatch::new().tensor(INPUT, Tensor::ones([5, 4], (Kind::Float, Device::Cpu)));
/// assert!(model.train(&batch)?.outputs[OUTPUT].requires_grad());
/// let logits = &model.evaluate(&batch)?.outputs[OUTPUT];
/// assert_eq!((logits.size(), logits.requires_grad()), (vec![5, 3], false));
/// # Ok::<(), orchestrator_plugin::Error>(())
/// ```
pub trait Model: Sized + Send + 'static {
    /// The keys of `[model]` that aren't the orchestrator's.
    type Parameters: DeserializeOwned;

    /// Creates every parameter and buffer under `vars`; checkpoints know them by those names.
    /// They are made on [`device`](SetupDevices::device), or on another through
    /// [`on_device`](crate::PathDevices::on_device).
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
pub struct ModelHooks<M>(pub(crate) M);

impl<M: Model> Hooks for ModelHooks<M> {
    const KIND: u32 = kind::MODEL;

    fn create(call: &Call) -> Result<Self> {
        construct(call, |parameters, setup| {
            let store = nn::VarStore::new(setup.device());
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
