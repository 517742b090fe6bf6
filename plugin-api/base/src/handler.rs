use serde::de::DeserializeOwned;

use crate::{Event, Result, Setup, State};

/// Reacts to the events that it subscribes to in [`new`](Self::new).
///
/// An inline handler runs on every rank, between the steps of the loop. It must be possible to
/// rebuild it from its parameters and its [`state`](Self::state): that is how it survives a crash.
///
/// ```
/// use orchestrator_plugin_base::testing::*;
/// use orchestrator_plugin_base::*;
///
/// /// Stops the run once the validation loss has risen.
/// struct Wary {
///     best: f64,
/// }
///
/// impl Handler for Wary {
///     type Parameters = NoParameters;
///
///     fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
///         setup.subscribe(EventKind::PhaseScored).phase(Phase::Valid);
///         Ok(Self { best: f64::INFINITY })
///     }
///
///     fn on_event(&mut self, event: &mut Event) -> Result<()> {
///         match event.metric("loss").context("no loss")? {
///             loss if loss > self.best => event.stop(),
///             loss => self.best = loss,
///         }
///         Ok(())
///     }
///
///     fn state(&mut self) -> Option<&mut dyn State> {
///         Some(&mut self.best)
///     }
/// }
///
/// let scored = |phase, loss| {
///     TestEvent::new(EventKind::PhaseScored).phase(phase).metric("loss", loss)
/// };
/// let mut handler = TestHandler::<Wary>::new(&TestSetup::new())?;
/// assert!(!handler.send(&scored(Phase::Valid, 0.5))?.stop);
/// assert!(!handler.send(&scored(Phase::Train, 0.9))?.delivered);
/// handler.restart()?;
/// assert!(handler.send(&scored(Phase::Valid, 0.6))?.stop);
/// # Ok::<(), Error>(())
/// ```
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
