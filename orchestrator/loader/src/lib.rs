//! The host's side of the C ABI: loads plugin libraries, checks their versions, and calls them.

#![allow(unsafe_code)]

mod call;
mod fault;
mod instance;
mod library;
mod services;

pub use call::{Exchange, Moment, Nothing};
pub use fault::Fault;
pub use instance::{Arguments, Instance};
pub use library::{Kind, LoadError, Plugin, load};
pub use services::{Services, provide};
