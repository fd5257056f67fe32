//! The engine under every segmeta domain: loading, committing, following and ownership.
//!
//! A domain implements [`MetaStore`]. The domains that a program opens share one [`Store`], which
//! gives them these guarantees on every backend:
//!
//! - A [`Snapshot`] is an immutable view of all domains at one durable commit, taken without a lock.
//! - A commit is all or nothing, at any size. `Ok` means synced, and visible to the next snapshot.
//! - No lock is held across I/O. Commits that queue up leave as one write.
//! - One owner writes under a root. A replaced owner or a late request cannot.
//!
//! # A domain of your own
//!
//! ```
//! use segmeta_store::kv::MemoryKv;
//! use segmeta_store::model::DecodeError;
//! use segmeta_store::{Change, CowMap, Edit, MetaStore, Scope};
//!
//! #[derive(Clone, Default)]
//! struct Notes(CowMap<String, Vec<u8>>);
//!
//! impl MetaStore for Notes {
//!     const NAME: &str = "notes";
//!     type Editor<'a> = Edit<'a, Self>;
//!     type Change = Change<Vec<u8>>;
//!     type Memory = ();
//!
//!     fn prefixes(_: Scope) -> Vec<String> {
//!         vec!["notes/".into()]
//!     }
//!
//!     fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
//!         self.0.set(key.to_owned(), value.map(Vec::from));
//!         Ok(())
//!     }
//!
//!     fn editor(edit: Edit<'_, Self>) -> Self::Editor<'_> {
//!         edit
//!     }
//!
//!     fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
//!         self.0.changes_since(&earlier.0, |_, change| change.cloned())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let notes = Notes::open(MemoryKv::new()).await?;
//! notes.commit(|tx| tx.put("notes/today", "rain")).await?;
//! assert_eq!(notes.snapshot().0.get("notes/today"), Some(&b"rain".to_vec()));
//! # Ok(())
//! # }
//! ```
//!
//! For records with secondary indexes, keep a [`Table`] instead of a map.

mod builder;
mod collections;
mod domain;
mod engine;
mod error;
mod feed;
mod gauges;
mod handle;
mod snapshot;
mod store;

pub use builder::{Builder, DEFAULT_ROOT};
pub use collections::{Change, CowMap, CowMultiMap};
pub use domain::{
    Edit, JobEdit, JobSchema, Life, Loader, MetaStore, Order, Reject, Schema, Scope, Table,
    TableLoader, Tx,
};
pub use engine::Root;
pub use error::{Error, Record, Result};
pub use feed::{Commit, Feed, FeedError};
pub use gauges::Gauges;
pub use handle::{Handle, States};
pub use segmeta_kv as kv;
pub use segmeta_model as model;
pub use snapshot::{Snapshot, Undecodable, View};
pub use store::{Role, Store};
