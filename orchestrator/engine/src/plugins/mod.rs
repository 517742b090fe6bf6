//! The model and the inline handlers, and what passes between them and the loop.

mod copies;
mod media;
mod outputs;
mod recorder;
mod reply;
mod subscribers;
mod view;

pub use copies::Copies;
pub use outputs::{Outputs, StepView};
pub use recorder::Recorder;
pub use reply::{Replies, Reply};
pub use subscribers::{Subscriber, Subscribers};
pub use view::{EventView, Gathered, Scene};
