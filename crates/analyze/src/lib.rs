//! Analyze tasks: the jobs that find centroids before a clustering by a vector field.
//!
//! [`AnalyzeMeta`] answers queries and [`AnalyzeEditor`] makes durable changes. Only the worker on
//! a task's latest attempt can end it.
//!
//! ```
//! use segmeta_analyze::{AnalyzeMeta, MetaStore};
//! use segmeta_analyze::kv::MemoryKv;
//! use segmeta_analyze::model::{AnalyzeTask, CollectionId, JobState, NodeId, TaskId};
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
mod rules;
mod schema;

pub use editor::AnalyzeEditor;
pub use meta::AnalyzeMeta;
pub use schema::AnalyzeTasks;
#[doc(no_inline)]
pub use segmeta_store::{self as store, Error, MetaStore, Result, kv, model};
