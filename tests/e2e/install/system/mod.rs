//! What needs pip, cargo, the network or root.

mod fetching;
mod index;
mod installed;
mod tutorial;
