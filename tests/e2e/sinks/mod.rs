//! Recording values, and the places that show them.

mod recording;
mod support;
mod system;
mod tensorboard;
mod visdom;
