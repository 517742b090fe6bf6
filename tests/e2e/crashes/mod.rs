//! A crash costs no work: real deaths of the real binary, held against runs that never stopped.

mod background;
mod changes;
mod chaos;
mod deaths;
mod folder;
mod handlers;
mod midway;
mod places;
mod report;
mod restarts;
pub mod rig;
mod signals;
mod stalls;
mod storage;
mod system;
