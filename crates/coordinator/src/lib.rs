//! All of segmeta's domains as one [`Meta`], with every rule that spans two of them.
//!
//! Each call that changes something is one atomic commit, and can be repeated after an unknown
//! outcome. Only those that take an object store work in steps; call them again after an
//! interruption. Bad input gets a typed [`Error`] and changes nothing.
//!
//! What the calls take and return is here too: [`model`] has the ids and records, and each domain
//! is a module, such as [`segment`].
//!
//! | To | Call |
//! | --- | --- |
//! | get ids and timestamps | [`Meta::allocate_ids`], [`Meta::timestamp`] |
//! | take in rows and deletes | [`Meta::allocate`], [`Meta::tick`], [`Meta::report_flush`], [`Meta::report_deletes`] |
//! | index | [`Meta::create_index`], [`Meta::schedule_builds`], [`Meta::assign_build`], [`MetaSnapshot::index_progress`] |
//! | compact | [`Meta::plan_compaction`] and the calls that it links to |
//! | drop | [`Meta::drop_channel`], [`Meta::drop_partition`], [`Meta::drop_collection`], [`Meta::drop_index`] |
//! | serve a channel | [`MetaSnapshot::recovery_view`] |
//! | reclaim space | [`Meta::collect_garbage`], [`Meta::plan_sweep`] |
//! | find damage | [`MetaSnapshot::check`], [`MetaSnapshot::check_files`] |
//!
//! ```
//! use segmeta_coordinator::collection::NewCollection;
//! use segmeta_coordinator::Meta;
//! use segmeta_coordinator::kv::MemoryKv;
//! use segmeta_coordinator::model::{Channel, DataType, FieldId, FieldSchema};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_coordinator::Result<()> {
//! let meta = Meta::open(MemoryKv::new()).await?;
//! let (collection, partition) = (meta.allocate_id().await?, meta.allocate_id().await?);
//! let channel = Channel::from(format!("dml_0_{collection}v0"));
//! let key = FieldSchema { is_primary_key: true, ..FieldSchema::new(FieldId(100), "id", DataType::Int64) };
//! let books = NewCollection::new(collection, "books", vec![key], vec![channel.clone()], partition);
//! meta.create_collection(books).await?;
//!
//! let allocations = meta.allocate(&channel, partition, 500).await?;
//! assert_eq!(meta.seal_collection(collection).await?, [allocations[0].segment]);
//! # Ok(())
//! # }
//! ```

mod check;
mod compaction;
mod config;
mod drops;
mod family;
mod garbage;
mod ids;
mod indexing;
mod ingest;
mod jobs;
mod lineage;
mod marks;
mod meta;
mod paths;
mod recovery;
mod snapshot;
mod status;

pub use check::{Finding, FindingKind, Report, Severity, Subject};
pub use compaction::{
    Assignment, InputVersion, LevelZeroResult, ManifestChange, Output, RewriteResult, Target,
};
pub use config::{Config, GarbagePolicy, IngestPolicy};
pub use family::{Lineage, Relative};
pub use garbage::{
    ADOPTION_KEY, Collected, Garbage, GarbageError, GarbageMeta, GarbagePlan, Keep, Note,
    SweepPlan, Trash,
};
pub use indexing::IndexProgress;
pub use ingest::{DeleteReport, Tick, estimate_row_size};
pub use lineage::{descendants, is_draft};
pub use meta::Meta;
pub use recovery::RecoveryView;
pub use snapshot::MetaSnapshot;
pub use status::{Occupants, Status, StuckTask};

#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, Result, kv, model};
pub use {
    object_store, segmeta_analyze as analyze, segmeta_channel as channel,
    segmeta_collection as collection, segmeta_compaction_task as compaction_task,
    segmeta_index as index, segmeta_partition_stats as partition_stats, segmeta_segment as segment,
    segmeta_stats_task as stats_task,
};

/// Names a segment in an error.
fn segment_record(id: segmeta_model::SegmentId) -> segmeta_store::Record {
    segmeta_store::Record::new("segment", id)
}
