use serde::de::DeserializeOwned;

use crate::boundary::{self, Call, Hooks};
use crate::{Event, Result, Setup, State};

/// Reacts to the events that it subscribes to in [`new`](Self::new).
///
/// An inline handler runs on every rank, between the steps of the loop. It must be possible to
/// rebuild it from its parameters and its [`state`](Self::state): that is how it survives a crash.
pub trait Handler: Sized + Send + 'static {
    /// The keys of its table in the experiment file.
    type Parameters: DeserializeOwned;

    /// Runs once, in a process of its own, where it can neither slow nor fail the run. It then
    /// gets plain data only, keeps no state in checkpoints, and can ask for nothing.
    const BACKGROUND: bool = false;

    fn new(parameters: Self::Parameters, setup: &mut Setup) -> Result<Self>;

    fn on_event(&mut self, event: &mut Event) -> Result<()>;

    /// What checkpoints must keep of it. Derive it from reduced values only, so that it is the same
    /// on every rank.
    fn state(&mut self) -> Option<&mut dyn State> {
        None
    }
}

#[doc(hidden)]
pub struct HandlerHooks<H>(H);

impl<H: Handler> Hooks for HandlerHooks<H> {
    const KIND: u32 = match H::BACKGROUND {
        true => orchestrator_abi::kind::BACKGROUND_HANDLER,
        false => orchestrator_abi::kind::HANDLER,
    };

    fn create(call: &Call) -> Result<Self> {
        boundary::construct(call, H::new).map(Self)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        self.0.on_event(event)
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        self.0.state()
    }
}
