//! Carries out a command: it starts processes, writes files, and performs what `attempt` decides.

mod attempts;
mod choose;
mod context;
mod digests;
mod dispatch;
mod equipment;
mod follow;
mod git;
mod inbox;
mod launch;
mod mapped;
mod media;
mod model_file;
mod outputs;
mod predict;
mod process;
mod provenance;
mod relay;
mod replay;
mod resources;
mod resume;
mod session;
mod supervisor;
mod timing;

pub use choose::Which;
pub use predict::Prediction;
pub use supervisor::Supervisor;
