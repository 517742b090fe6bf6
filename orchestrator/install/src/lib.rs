//! Finds, fetches and builds what a run's workers load: the programs, libtorch and plugins.

mod cargo;
pub mod doctor;
mod error;
pub mod gpus;
mod home;
mod installation;
mod libtorch;
mod plugins;
mod setup;
mod tool;

pub use cargo::configure_crate;
pub use error::StartError;
pub use installation::Installation;
pub use libtorch::{Libtorch, Origin};
pub use plugins::libraries;
pub use setup::{Needs, Preference, set_up};
pub use tool::Host;
