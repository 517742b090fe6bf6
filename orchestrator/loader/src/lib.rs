//! The host's side of the C ABI: loads plugin libraries, checks their versions, and calls them.

#![allow(unsafe_code)]

mod call;
mod declaration;
mod fault;
mod instance;
mod library;
mod libtorch;
mod notice;
mod recipe;
mod services;

pub use call::{Exchange, Moment, Nothing};
pub use fault::Fault;
pub use instance::Instance;
pub use library::{Kind, Plugin};
pub use libtorch::check_libtorch;
pub use notice::{NoticeView, get_matrices, get_metric};
pub use recipe::Recipe;
pub use services::provide;
