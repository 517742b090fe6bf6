//! What the supervisor and its children tell each other: messages, and a status in shared memory.

pub mod log;
pub mod message;
pub mod replay;
pub mod status;
