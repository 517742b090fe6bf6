//! Recording values, and the places that show them.

mod console;
mod recording;
mod report;
mod support;
mod system;
mod tensorboard;
mod visdom;
