//! The embedded backend of segmeta: a RocksDB directory, synced on every commit.
//!
//! One process at a time opens a directory with [`RocksKv::open`]. Any number may read it with
//! [`RocksKv::open_read_only`], also while that process runs. There is no watch.
//!
//! Each scan holds a thread of tokio's blocking pool, and a load needs another to decode on. If you
//! shrink that pool, leave it more threads than there are loads and backups at once.
//!
//! ```
//! use segmeta_kv::{Kv, KvExt, Txn, Write};
//! use segmeta_kv_rocksdb::RocksKv;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let directory = tempfile::tempdir()?;
//! let owner = RocksKv::open(&directory)?;
//! owner.commit(Txn::new([Write::put("colour", "red")])).await?;
//!
//! let reader = RocksKv::open_read_only(&directory)?;
//! assert_eq!(reader.get(b"colour").await?, Some(b"red".to_vec()));
//! # Ok(())
//! # }
//! ```

mod directory;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rocksdb::{DB, ReadOptions, WriteBatch, WriteOptions, properties};
use segmeta_kv::{
    Entry, Guard, KeyRange, Kv, KvError, Limits, LocalLocks, Lock, LockWait, Page, Pages, Revision,
    Txn,
};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

const PAGE_BYTES: usize = 512 << 10;
const PAGES_AHEAD: usize = 8;
/// RocksDB keeps a batch in memory twice and counts its writes in 32 bits.
const LIMITS: Limits = Limits { max_writes: u32::MAX as usize, max_bytes: 1 << 30 };

/// A RocksDB directory. Clones share it, and the last one dropped closes it.
#[derive(Clone, Debug)]
pub struct RocksKv(Access);

#[derive(Clone, Debug)]
enum Access {
    Owner(Arc<Owned>),
    Reader(PathBuf),
}

#[derive(Debug)]
struct Owned {
    db: DB,
    /// Makes testing the guards and writing one step. Only blocking threads take it.
    committing: Mutex<()>,
    locks: LocalLocks,
}

impl RocksKv {
    /// Opens the store at `path`, or creates one if the directory is missing or empty.
    ///
    /// Fails with [`KvError::Locked`] if it is open for writing elsewhere, and with
    /// [`KvError::NotAStore`] if the directory holds other files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, KvError> {
        let db = directory::open(path.as_ref())?;
        let owned = Owned { db, committing: Mutex::default(), locks: LocalLocks::default() };
        Ok(Self(Access::Owner(Arc::new(owned))))
    }

    /// Opens an existing store without locking, creating or changing any file. Each scan sees
    /// what the owner had committed when it began.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self, KvError> {
        directory::require_store(path.as_ref())?;
        Ok(Self(Access::Reader(path.as_ref().to_owned())))
    }

    fn owned(&self) -> Result<&Arc<Owned>, KvError> {
        match &self.0 {
            Access::Owner(owned) => Ok(owned),
            Access::Reader(_) => Err(KvError::Unsupported("writing, as it was opened read-only")),
        }
    }
}

#[async_trait]
impl Kv for RocksKv {
    fn limits(&self) -> Limits {
        LIMITS
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        let (sender, mut receiver) = mpsc::channel(PAGES_AHEAD);
        let access = self.0.clone();
        spawn_blocking(move || {
            let send = |page| sender.blocking_send(Ok(page)).is_ok();
            // The database is let go before the last page, so that its reader can reopen at once.
            let last = match access {
                Access::Owner(owned) => scan(&owned.db, &ranges, send),
                Access::Reader(path) => {
                    directory::open_read_only(&path).and_then(|db| scan(&db, &ranges, send))
                }
            };
            let _ = sender.blocking_send(last);
        });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        LIMITS.check(&txn)?;
        let owned = self.owned()?.clone();
        let commit = spawn_blocking(move || owned.commit(&txn));
        commit.await.map_err(|error| KvError::OutcomeUnknown(error.to_string()))?
    }

    async fn watch(&self, _: KeyRange, _: Revision) -> Result<Pages, KvError> {
        Err(KvError::Unsupported("watching"))
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.owned()?.locks.lock(key, wait).await
    }
}

impl Owned {
    fn commit(&self, txn: &Txn) -> Result<Revision, KvError> {
        let mut batch =
            WriteBatch::with_capacity_bytes(txn.writes.iter().map(|write| write.size()).sum());
        for write in &txn.writes {
            match &write.value {
                Some(value) => batch.put(&write.key, value),
                None => batch.delete(&write.key),
            }
        }
        let mut options = WriteOptions::new();
        options.set_sync(true);

        let _committing = self.committing.lock();
        for guard in &txn.guards {
            let Guard::Value { key, value } = guard else { continue };
            let stored = self
                .db
                .get_pinned(key)
                .map_err(|error| directory::failure(self.db.path(), &error))?;
            if stored.as_deref() != value.as_deref() {
                return Err(KvError::GuardFailed);
            }
        }
        // A batch whose sync failed may be in the log all the same, and come back on reopening.
        let written = self.db.write_opt(batch, &options);
        written.map_err(|error| {
            KvError::OutcomeUnknown(format!("{}: {error}", self.db.path().display()))
        })?;
        Ok(Revision(self.db.latest_sequence_number()))
    }
}

/// Every open replays the log, and a reader opens for each scan. So a long one is not left behind.
impl Drop for Owned {
    fn drop(&mut self) {
        const SHORT_LOG_BYTES: u64 = 4 << 20;
        let unflushed = self.db.property_int_value(properties::CUR_SIZE_ALL_MEM_TABLES);
        if unflushed.is_ok_and(|bytes| bytes > Some(SHORT_LOG_BYTES)) {
            // If this fails, the log still has everything.
            let _ = self.db.flush();
        }
    }
}

/// Passes full pages to `send` while it accepts them, and returns the last page.
fn scan(db: &DB, ranges: &[KeyRange], send: impl Fn(Page) -> bool) -> Result<Page, KvError> {
    let snapshot = db.snapshot();
    let revision = Revision(snapshot.sequence_number());
    let mut page = Page::of_keys(revision);
    for range in ranges {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        if let Some(end) = &range.end {
            options.set_iterate_upper_bound(end.clone());
        }
        let mut cursor = snapshot.raw_iterator_opt(options);
        cursor.seek(&range.start);
        while let Some((key, value)) = cursor.item() {
            if page.size() >= PAGE_BYTES
                && !send(std::mem::replace(&mut page, Page::of_keys(revision)))
            {
                return Ok(page);
            }
            page.push(Entry { key, value: Some(value), leased: false });
            cursor.next();
        }
        cursor.status().map_err(|error| directory::failure(db.path(), &error))?;
    }
    Ok(page)
}
