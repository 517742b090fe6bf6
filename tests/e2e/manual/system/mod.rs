//! The snippets that need root, jq or Python packages, or take seconds.

mod first_party;
mod network;
mod scripts;
mod sweeps;
