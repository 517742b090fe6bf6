use orchestrator_abi::topic;
use tch::Tensor;

use super::{TestEvent, owned};
use crate::sealed::Sealed;

/// Gives an event the tensors that [`EventTensors`](crate::EventTensors) reads. They are shared,
/// not copied, so the test sees what a handler does to them.
///
/// ```
/// use orchestrator_plugin::prelude::*;
/// use orchestrator_plugin::testing::*;
///
/// struct Clamp;
///
/// impl Handler for Clamp {
///     type Parameters = NoParameters;
///
///     fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
///         setup.subscribe(EventKind::GradientsReady);
///         Ok(Self)
///     }
///
///     fn on_event(&mut self, event: &mut Event) -> Result<()> {
///         for (_, mut gradient) in event.gradients() {
///             let _ = gradient.clamp_(-1.0, 1.0);
///         }
///         Ok(())
///     }
/// }
///
/// let gradient = Tensor::from_slice(&[0.5_f32, -3.0]);
/// let event = TestEvent::new(EventKind::GradientsReady).gradient("w", &gradient);
/// TestHandler::<Clamp>::new(&TestSetup::new())?.send(&event)?;
/// assert_eq!(Vec::<f32>::try_from(gradient)?, [0.5, -1.0]);
/// # Ok::<(), orchestrator_plugin::Error>(())
/// ```
pub trait TestEventTensors: Sealed {
    fn parameter(self, name: &str, tensor: &Tensor) -> TestEvent;

    fn buffer(self, name: &str, tensor: &Tensor) -> TestEvent;

    fn gradient(self, name: &str, tensor: &Tensor) -> TestEvent;

    fn field(self, name: &str, tensor: &Tensor) -> TestEvent;

    fn output(self, name: &str, tensor: &Tensor) -> TestEvent;
}

impl TestEventTensors for TestEvent {
    fn parameter(self, name: &str, tensor: &Tensor) -> Self {
        self.with(topic::PARAMETER, name, owned(tensor))
    }

    fn buffer(self, name: &str, tensor: &Tensor) -> Self {
        self.with(topic::BUFFER, name, owned(tensor))
    }

    fn gradient(self, name: &str, tensor: &Tensor) -> Self {
        self.with(topic::GRADIENT, name, owned(tensor))
    }

    fn field(self, name: &str, tensor: &Tensor) -> Self {
        self.with(topic::FIELD, name, owned(tensor))
    }

    fn output(self, name: &str, tensor: &Tensor) -> Self {
        self.with(topic::OUTPUT, name, owned(tensor))
    }
}
