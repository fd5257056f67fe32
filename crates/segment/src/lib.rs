//! Segments: their records, logs, lineage, totals, allocations and claims.
//!
//! [`SegmentMeta`] answers queries and [`SegmentEditor`] makes durable changes. What lives only in
//! the owner's memory has its own short path, which never waits for the store: see [`Allocations`]
//! and [`Claims`]. This is the only dependency that a program needs, beside a runtime and a backend:
//! what it builds on is here as [`model`], [`store`] and [`kv`].
//!
//! ```
//! use segmeta_segment::kv::MemoryKv;
//! use segmeta_segment::model::{CollectionId, PartitionId, SegmentId, SegmentInfo, SegmentState};
//! use segmeta_segment::{MetaStore, SegmentMeta};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let segments = SegmentMeta::open(MemoryKv::new()).await?;
//! let (id, collection) = (SegmentId(7), CollectionId(1));
//!
//! segments.commit(|tx| tx.add(SegmentInfo::growing(id, collection, PartitionId(2), "shard-0"))).await?;
//! segments.commit(|tx| tx.seal(id)).await?;
//!
//! for group in segments.snapshot().by_channel_and_partition(collection) {
//!     assert_eq!(group.channel.as_str(), "shard-0");
//!     assert!(group.iter().all(|segment| segment.state() == SegmentState::Sealed));
//! }
//! # Ok(())
//! # }
//! ```

mod allocations;
mod claims;
mod editor;
mod filter;
mod key;
mod loader;
mod logs;
mod memory;
mod meta;
mod packed;
mod segment;
mod storage;
mod tree;
mod usage;

pub use allocations::Allocations;
pub use claims::{Claim, Claims};
pub use editor::{FlushReport, FlushStage, SegmentEditor};
pub use filter::Filter;
pub use key::SegmentKey;
pub use logs::{LogKind, Logs};
pub use memory::{Activity, Allocation, SegmentMemory};
pub use meta::SegmentMeta;
pub use segment::Segment;
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
pub use tree::{Group, SegmentTree};
pub use usage::Usage;

/// Names a segment in an error.
fn record(id: segmeta_model::SegmentId) -> segmeta_store::Record {
    segmeta_store::Record::new("segment", id)
}
