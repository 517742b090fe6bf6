//! Finding a run again: `extends`, provenance, `list` and `compare`.

mod extends;
mod listing;
mod provenance;
