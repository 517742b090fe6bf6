//! The worker, as a library. The loop in `train` is handed its [`parts`], and commits each task
//! that it completes. A control thread can freeze the last commit and save it, whatever the loop's
//! thread is doing.
mod input;
mod measure;
pub mod native;
mod optimize;
pub mod parts;
mod plugins;
mod state;
mod sync;
mod train;
pub mod worker;
