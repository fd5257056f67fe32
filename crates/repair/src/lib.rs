//! Plans repairs of metadata, applies them atomically, and undoes them.
//!
//! A [`Plan`] is made from a [`Meta`](segmeta_coordinator::Meta), best a tolerant read-only one, and
//! writes nothing. [`Plan::apply`] and [`undo`] become the owner for as long as they take, so they are
//! refused beside another owner or a Milvus. No repair touches a file of the object store.
//!
//! ```
//! use segmeta_coordinator::{Config, Meta};
//! use segmeta_kv::{Kv, KvExt, MemoryKv, Txn, Write};
//! use segmeta_repair::{Plan, undo};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let undo_file = folder.path().join("repair.undo");
//! let (kv, key) = (MemoryKv::new(), "by-dev/meta/datacoord-meta/analyze-task/7");
//! kv.commit(Txn::new([Write::put(key, [0xff])])).await?;
//!
//! let store = Meta::builder().tolerant().open_read_only(kv.clone()).await?;
//! let plan = Plan::remove_undecodable(&Meta::new(store, Config::default())?, &[key.into()])?;
//! plan.apply(kv.clone(), &undo_file).await?;
//! assert_eq!(kv.get(key.as_bytes()).await?, None);
//!
//! undo(kv.clone(), "by-dev", &undo_file).await?;
//! assert_eq!(kv.get(key.as_bytes()).await?, Some(vec![0xff]));
//! # Ok(())
//! # }
//! ```

mod apply;
mod error;
mod mend;
mod plan;
mod removal;
mod undo;
mod undo_file;

pub use error::{RepairError, Result};
pub use plan::{Action, Plan, Step, Unmended};
pub use undo::{UndoAction, UndoStep, preview_undo, undo};
