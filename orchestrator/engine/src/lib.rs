//! The worker. Its main thread runs the loop and commits each unit of work to a vault; a second
//! thread, the guardian, can freeze that vault and save it whatever the first is doing.

mod data;
mod gpus;
mod measure;
mod optimize;
mod plugins;
mod process;
mod reduce;
mod state;
mod stop;
mod train;

pub use process::work;
