//! Stats tasks: the jobs that sort a flushed segment, or build its text, BM25 or JSON statistics.
//!
//! [`StatsTaskMeta`] answers queries and [`StatsTaskEditor`] makes durable changes. A segment has
//! one task of each kind, and an unfinished sort holds its input.
//!
//! ```
//! use segmeta_stats_task::kv::MemoryKv;
//! use segmeta_stats_task::model::{CollectionId, NodeId, PartitionId, SegmentId, StatsSubJob, StatsTask, TaskId};
//! use segmeta_stats_task::{MetaStore, StatsTaskMeta};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let tasks = StatsTaskMeta::open(MemoryKv::new()).await?;
//! let (id, input) = (TaskId(7), SegmentId(3));
//! let sort = StatsTask {
//!     task_id: id,
//!     collection_id: CollectionId(1),
//!     partition_id: PartitionId(2),
//!     insert_channel: "dml_0_1v0".into(),
//!     segment_id: input,
//!     target_segment_id: SegmentId(4),
//!     sub_job_type: StatsSubJob::Sort,
//!     ..Default::default()
//! };
//!
//! let attempt = tasks
//!     .commit(|tx| {
//!         tx.add(sort)?;
//!         let attempt = tx.job(id).next_attempt()?;
//!         tx.job(id).assign(attempt, NodeId(5))?;
//!         Ok(attempt)
//!     })
//!     .await?;
//! assert!(tasks.snapshot().holds(input));
//!
//! tasks.commit(|tx| tx.job(id).finish(attempt, ())).await?;
//! assert!(!tasks.snapshot().holds(input));
//! # Ok(())
//! # }
//! ```

mod editor;
mod meta;
mod rules;
mod schema;

pub use editor::StatsTaskEditor;
pub use meta::StatsTaskMeta;
pub use schema::StatsTasks;
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
