//! The transport that makes several supervisors one. Node 0, the head, makes every decision and has
//! the run's folder; the others start their ranks and pass messages on. They need no shared disk.

mod agent;
mod agreement;
mod checkpoints;
mod endpoint;
mod follower;
mod head;
mod layout;
mod link;
mod listener;
mod membership;
mod node_folder;
mod protocol;
mod rendezvous;
mod transfer;

pub(crate) use agreement::own_experiment;
pub(crate) use checkpoints::{give, take_newest};
pub use endpoint::Endpoint;
pub(crate) use follower::Follower;
pub(crate) use head::Head;
pub use layout::{Flags, Layout, Nodes};
pub(crate) use link::Link;
pub(crate) use membership::{Membership, Proposal};
pub(crate) use node_folder::NodeFolder;
pub(crate) use protocol::{Event, Message, NodeAssignment, Readiness, Start};
pub(crate) use rendezvous::JoinOptions;
pub use rendezvous::Rendezvous;
