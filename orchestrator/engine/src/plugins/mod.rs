//! The model and the inline handlers, and what passes between them and the loop.

mod outputs;
mod reply;
mod subscribers;
mod view;

pub use outputs::{Outputs, StepView};
pub use reply::{Replies, Reply};
pub use subscribers::{Subscriber, Subscribers};
pub use view::{EventView, Gathered, Scene};
