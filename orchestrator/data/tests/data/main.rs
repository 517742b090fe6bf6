//! The readers and splits, through the crate's public API. `make_fixtures.py` writes the files
//! that come from Python's libraries, and the numbers expected of them.

mod arrays;
mod cache;
mod classes;
mod columns;
mod formats;
mod fractions;
mod images;
mod keys;
mod messy;
mod numbers;
mod order;
mod packed;
mod parts;
mod published;
mod support;
