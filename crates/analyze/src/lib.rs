//! Analyze tasks: the jobs that find centroids before a clustering by a vector field.
//!
//! ```
//! use segmeta_analyze::AnalyzeMeta;
//! use segmeta_kv::MemoryKv;
//! use segmeta_model::{AnalyzeTask, CollectionId, JobState, NodeId, TaskId};
//! use segmeta_store::MetaStore;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let tasks = AnalyzeMeta::open(MemoryKv::new()).await?;
//! let id = TaskId(7);
//! let task = AnalyzeTask { task_id: id, collection_id: CollectionId(1), ..Default::default() };
//!
//! let attempt = tasks
//!     .commit(|tx| {
//!         tx.add(task)?;
//!         let attempt = tx.job(id).next_attempt()?;
//!         tx.job(id).assign(attempt, NodeId(3))?;
//!         Ok(attempt)
//!     })
//!     .await?;
//! tasks.commit(|tx| tx.job(id).finish(attempt, "path/of/centroids".into())).await?;
//!
//! assert_eq!(tasks.snapshot().require(id)?.state, JobState::Finished);
//! # Ok(())
//! # }
//! ```

mod editor;
mod meta;
mod schema;

pub use editor::AnalyzeEditor;
pub use meta::AnalyzeMeta;
pub use schema::AnalyzeTasks;
