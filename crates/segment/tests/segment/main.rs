//! The segment domain, through its public API and on every backend.

mod bad_input;
mod crash;
mod fixtures;
mod flush;
mod memory;
mod model;
mod queries;
mod storage;
mod support;
mod updates;
