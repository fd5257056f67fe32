//! Compaction tasks: the plans that merge, sort, cluster or apply deletes to segments.
//!
//! [`CompactionTaskMeta`] answers queries and [`CompactionTaskEditor`] makes durable changes. An
//! unfinished task holds its inputs, so no other task can take them, even after a restart.
//!
//! ```
//! use segmeta_compaction_task::{CompactionTaskMeta, MetaStore};
//! use segmeta_compaction_task::kv::MemoryKv;
//! use segmeta_compaction_task::model::{
//!     CollectionId, CompactionTask, CompactionTaskState, CompactionType, NodeId, PartitionId,
//!     PlanId, SegmentId,
//! };
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let tasks = CompactionTaskMeta::open(MemoryKv::new()).await?;
//! let plan = PlanId(7);
//! let task = CompactionTask {
//!     plan_id: plan,
//!     r#type: CompactionType::Mix,
//!     collection_id: CollectionId(1),
//!     partition_id: PartitionId(2),
//!     channel: "dml_0_1v0".into(),
//!     input_segments: vec![SegmentId(10), SegmentId(11)],
//!     ..Default::default()
//! };
//!
//! tasks.commit(|tx| tx.add(task)).await?;
//! tasks.commit(|tx| tx.assign(plan, NodeId(3))).await?;
//! assert!(tasks.snapshot().holds(SegmentId(10)));
//!
//! tasks
//!     .commit(|tx| {
//!         tx.update(plan, |task| task.result_segments = vec![SegmentId(12)])?;
//!         tx.set_state(plan, CompactionTaskState::MetaSaved)?;
//!         tx.set_state(plan, CompactionTaskState::Completed)
//!     })
//!     .await?;
//! assert!(!tasks.snapshot().holds(SegmentId(10)));
//! # Ok(())
//! # }
//! ```
//!
//! # States
//!
//! | Task | Path |
//! | --- | --- |
//! | Mix, sort | `Pipelining`, `Executing`, `MetaSaved`, `Completed` |
//! | Level zero | The same; with nothing to do, it skips `Executing` |
//! | Clustering | `Pipelining`, `Analyzing` (vector keys only), `Executing`, `MetaSaved`, `Statistic` (optional without `tmp_segments`), `Indexing`, `Completed` |
//!
//! `Executing` and `Analyzing` may return to `Pipelining`. Any unfinished task may end as `Failed`
//! or `Timeout`, and any ended task may become `Cleaned`. A type whose path this version does not
//! know may follow either that of a mix or that of a clustering.

mod editor;
mod life;
mod meta;
mod rules;
mod schema;

pub use editor::CompactionTaskEditor;
pub use meta::{CompactionTaskMeta, group_by_trigger};
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
