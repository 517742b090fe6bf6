//! The manual is true: its keys are the schema's, and its snippets run as they are written.

mod commands;
mod experiments;
mod inventory;
mod keys;
mod markdown;
mod plugins;
pub mod support;
mod system;
