//! Drives a handler in a unit test, with no orchestrator. [`Handler`] has another example.
//!
//! The plugin runs through the same code as in a run, but its errors and panics reach the test as
//! they are.
//!
//! ```
//! use orchestrator_plugin_base::testing::*;
//! use orchestrator_plugin_base::*;
//!
//! #[derive(serde::Deserialize)]
//! struct Saver {
//!     every: u64,
//! }
//!
//! impl Handler for Saver {
//!     type Parameters = Self;
//!
//!     fn new(saver: Self, setup: &mut Setup) -> Result<Self> {
//!         setup.subscribe(EventKind::StepEnd).every(saver.every);
//!         Ok(saver)
//!     }
//!
//!     fn on_event(&mut self, event: &mut Event) -> Result<()> {
//!         event.save();
//!         Ok(())
//!     }
//! }
//!
//! let mut saver = TestHandler::<Saver>::new(&TestSetup::new().parameters(json!({ "every": 5 })))?;
//! assert!(!saver.send(&TestEvent::new(EventKind::StepEnd).step(9))?.save);
//! assert!(saver.send(&TestEvent::new(EventKind::StepEnd).step(10))?.save);
//!
//! let misspelt = TestHandler::<Saver>::new(&TestSetup::new().parameters(json!({ "evry": 5 })));
//! assert_eq!(misspelt.unwrap_err().downcast::<Invalid>()?.key, "evry");
//! # Ok::<(), Error>(())
//! ```

mod driver;
mod event;
mod reply;
mod setup;
#[cfg(test)]
mod tests;

use std::fmt;

#[doc(hidden)]
pub use driver::Driver;
pub use event::TestEvent;
pub use reply::Reply;
pub use serde_json::json;
pub use setup::TestSetup;

use crate::boundary::HandlerHooks;
use crate::boundary::stand_in::Offer;
use crate::{Handler, Result};

/// A constructed handler.
pub struct TestHandler<H>(Driver<HandlerHooks<H>>);

impl<H: Handler> TestHandler<H> {
    pub fn new(setup: &TestSetup) -> Result<Self> {
        Driver::new(setup, Offer::default(), None).map(Self)
    }

    pub fn plugin(&mut self) -> &mut H {
        &mut self.0.hooks.0
    }

    /// Gives it the event, if it subscribed to it.
    pub fn send(&mut self, event: &TestEvent) -> Result<Reply> {
        self.0.send(event)
    }

    /// Builds it anew from its parameters and its state, as after a crash.
    pub fn restart(&mut self) -> Result<()> {
        self.0.restart()
    }
}

impl<H> fmt::Debug for TestHandler<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestHandler").finish_non_exhaustive()
    }
}
