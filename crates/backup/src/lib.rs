//! Backs up and restores every key under a root path, and reads backups and etcdctl dumps.
//!
//! - A [`backup`] shows one revision, and its file appears only once it is whole and synced.
//! - A [`restore`] checks the whole file first. Until its last write the root cannot be opened.
//! - Both stream, in bounded memory, and work on any backend, so together they move a store.
//! - An [`Archive`] opens either kind of file in place, as a read-only backend.
//!
//! ```
//! use segmeta_backup::{backup, restore};
//! use segmeta_kv::{Kv, KvExt, MemoryKv, Txn, Write};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let file = folder.path().join("monday.backup");
//! let (old, new) = (MemoryKv::new(), MemoryKv::new());
//! old.commit(Txn::new([Write::put("by-dev/meta/colour", "red")])).await?;
//!
//! backup(&old, "by-dev", &file, |_| ()).await?;
//! restore(&new, "copy", &file, |_| ()).await?;
//! assert_eq!(new.get(b"copy/meta/colour").await?, Some(b"red".to_vec()));
//! # Ok(())
//! # }
//! ```

mod archive;
mod backup;
mod dump;
mod error;
mod format;
mod progress;
mod restore;
mod roots;
mod source;
mod survey;

pub use archive::Archive;
pub use backup::{BackedUp, backup};
pub use error::{BackupError, Result};
pub use progress::Progress;
pub use restore::{RestorePlan, Restored, restore};
pub use roots::find_roots;

/// Runs file work off the async threads. It starts at once.
fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::task::spawn_blocking(work);
    async {
        match task.await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => Err(BackupError::Cancelled),
        }
    }
}
