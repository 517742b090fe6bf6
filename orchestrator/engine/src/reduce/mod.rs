//! Everything that passes between ranks.

mod gradients;
mod group;
mod meeting;
mod packet;

pub use gradients::{Gradients, Reducer};
pub use group::Group;
