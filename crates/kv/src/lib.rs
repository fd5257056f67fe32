//! The key-value backend under segmeta.
//!
//! A backend implements [`Kv`]: a scan at one revision, a guarded atomic commit, a watch and a
//! lock. It knows nothing of segments, and never splits a commit. Backends check themselves with
//! the [`conformance`] suite.
//!
//! For tests there are [`MemoryKv`], the mockall mock [`MockKv`], and [`FaultyKv`], which makes
//! any backend misbehave.
//!
//! ```
//! use segmeta_kv::{Guard, Kv, KvError, KvExt, MemoryKv, Txn, Write};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), KvError> {
//! let kv = MemoryKv::new();
//! let create = Txn::new([Write::put("colour", "red")]).when(Guard::absent("colour"));
//! kv.commit(create.clone()).await?;
//!
//! assert_eq!(kv.commit(create).await, Err(KvError::GuardFailed));
//! assert_eq!(kv.get(b"colour").await?, Some(b"red".to_vec()));
//! # Ok(())
//! # }
//! ```

mod backend;
pub mod conformance;
mod error;
mod fault;
mod lock;
mod memory;
mod mock;
mod page;
mod txn;

/// Put this on an `impl` of [`Kv`].
#[doc(no_inline)]
pub use async_trait::async_trait;
pub use backend::{Kv, KvExt, MockKv};
pub use error::KvError;
pub use fault::{Fault, FaultyKv, Traffic};
pub use lock::{LocalLocks, Lock, LockWait};
pub use memory::MemoryKv;
pub use page::{Entry, KeyRange, Page, Pages, Revision};
pub use txn::{Guard, Limits, Txn, Write};
