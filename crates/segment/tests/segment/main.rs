//! The segment domain, through its public API and on every backend.

mod bad_input;
mod crash;
mod flush;
mod loading;
mod memory;
mod milvus;
mod model;
mod queries;
mod storage;
mod support;
mod updates;
