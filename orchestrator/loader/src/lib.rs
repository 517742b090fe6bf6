//! The host's side of the C ABI: loads plugin libraries, checks their versions, and calls them.

#![allow(unsafe_code)]

mod call;
mod declaration;
mod fault;
mod instance;
mod library;
mod libtorch;
mod notice;
mod services;
mod spec;

pub use call::{HostCallbacks, Moment, NoCallbacks};
pub use declaration::read as read_declaration;
pub use fault::Fault;
pub use instance::Instance;
pub use library::{Kind, Plugin};
pub use libtorch::check_libtorch;
pub use notice::{NoticeView, get_matrices, get_metric};
pub use services::provide;
pub use spec::PluginSpec;
