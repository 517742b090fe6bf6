//! How important a line of the log is.

pub const ERROR: u32 = 1;
pub const WARN: u32 = 2;
pub const INFO: u32 = 3;
pub const DEBUG: u32 = 4;
pub const TRACE: u32 = 5;
