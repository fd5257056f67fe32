//! Milvus's sort task and mix compaction: drops deleted and expired rows, sorts the others by
//! primary key, and writes them as new segments.
//!
//! | To | Call |
//! | --- | --- |
//! | see what can be sorted, and what that will cost Milvus | [`Plan::of`] |
//! | replace segments in the metadata | [`Sorter::sort`], [`Sorter::merge`] |
//! | clear what a crashed run left | [`Sorter::recover`] |
//! | rewrite files, without any metadata | [`Sorter::run`] |
//! | watch or cancel any of these | [`Monitor`] |
//!
//! Rows with equal keys keep their order. An output has the storage version and the kind of bloom
//! filter of its inputs, the oldest if they differ, so the Milvus that wrote those can read it.
//!
//! ```
//! use segmeta_coordinator::Meta;
//! use segmeta_sort::{Monitor, Options, Plan, Sorter, open_folder};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let storage_root = tempfile::tempdir()?;
//! let meta = Meta::open(segmeta_kv::MemoryKv::new()).await?;
//! let sorter = Sorter::new(open_folder(&storage_root)?, Options::default());
//! sorter.recover(&meta).await?;
//! for candidate in Plan::of(&meta.snapshot()).sortable {
//!     let sorted = sorter.sort(&meta, candidate.segment, &Monitor::new()).await?;
//!     println!("{} rows are left", sorted.report.rows_out);
//! }
//! # Ok(())
//! # }
//! ```

mod budget;
mod buffers;
mod cut;
mod error;
mod job;
mod layout;
mod load;
mod monitor;
mod order;
mod pipeline;
mod plan;
mod schema;
mod sorter;
mod spans;
mod task;
mod workers;
mod write;

pub use error::{Error, Refusal, Result};
pub use job::{Job, Options, Outcome, Report};
pub use monitor::{Monitor, Phase, Progress};
pub use plan::{Candidate, Plan};
pub use segmeta_binlog::Codec;
pub use sorter::{Sorter, open_folder};
