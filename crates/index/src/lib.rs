//! Indexes. A *definition* says how one field of a collection is indexed, and is *live* until it is
//! dropped. A *build* is the job that makes that index for one segment, and then names its files.
//!
//! [`IndexMeta`] answers queries and [`IndexEditor`] makes durable changes. A definition is checked
//! and stored in one step, so racing requests for one index get the same id.
//!
//! ```
//! use segmeta_index::{BuildOutput, IndexMeta, MetaStore};
//! use segmeta_index::kv::MemoryKv;
//! use segmeta_index::model::{
//!     BuildId, CollectionId, FieldId, FieldIndex, IndexId, IndexInfo, KeyValuePair, PartitionId,
//!     SegmentId, SegmentIndex,
//! };
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let indexes = IndexMeta::open(MemoryKv::new()).await?;
//! let (collection_id, field_id) = (CollectionId(1), FieldId(101));
//! let (segment_id, build_id) = (SegmentId(3), BuildId(5));
//! let index_info = IndexInfo {
//!     collection_id,
//!     field_id,
//!     index_id: IndexId(4),
//!     index_name: "by_vector".into(),
//!     index_params: vec![KeyValuePair::new("index_type", "HNSW")],
//!     ..Default::default()
//! };
//!
//! let attempt = indexes
//!     .commit(|tx| {
//!         let index_id = tx.add_definition(FieldIndex { index_info, ..Default::default() })?;
//!         tx.add_build(SegmentIndex {
//!             collection_id,
//!             partition_id: PartitionId(2),
//!             segment_id,
//!             index_id,
//!             build_id,
//!             ..Default::default()
//!         })?;
//!         tx.job(build_id).next_attempt()
//!     })
//!     .await?;
//! let output = BuildOutput { serialize_size: 4096, ..Default::default() };
//! indexes.commit(|tx| tx.job(build_id).finish(attempt, output)).await?;
//!
//! assert!(indexes.snapshot().is_indexed(collection_id, segment_id, &[field_id]));
//! assert_eq!(indexes.snapshot().collection_file_size(collection_id), 4096);
//! # Ok(())
//! # }
//! ```

mod builds;
mod definitions;
mod editor;
mod meta;
mod readiness;
mod request;
mod rules;
mod schema;
mod totals;

pub use editor::IndexEditor;
pub use meta::{IndexChange, IndexMeta};
pub use readiness::Readiness;
pub use schema::{BuildOutput, Builds};
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
