//! The stored messages. Field names are Milvus's, in snake_case.

mod collection;
mod index;
mod segment;
mod task;

pub use collection::*;
pub use index::*;
pub use segment::*;
pub use task::*;
