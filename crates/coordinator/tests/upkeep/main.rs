//! Recovery views and garbage collection.

#[path = "../common/mod.rs"]
mod common;

mod adoption;
mod bucket;
mod fixtures;
mod garbage;
mod recovery;
mod support;
mod sweep;
mod trash;
