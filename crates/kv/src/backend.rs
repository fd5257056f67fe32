//! The trait that backends implement, and conveniences built on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;

use crate::{KeyRange, KvError, Limits, Lock, LockWait, Pages, Revision, Txn, Write};

/// An ordered key-value store with guarded atomic commits.
#[mockall::automock]
#[async_trait]
pub trait Kv: Send + Sync + 'static {
    /// The largest transaction that [`commit`](Self::commit) accepts.
    fn limits(&self) -> Limits;

    /// Reads `ranges`, which must not overlap, as of one revision that includes every commit
    /// acknowledged before the call.
    ///
    /// There is at least one page. Pages of keys come in any order and hold each key once. A
    /// backend that loses its revision on the way may go on at a newer one and end with pages of
    /// changes. Either way, all pages applied in order give the state at the last one's revision.
    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError>;

    /// Applies all of `txn` or none of it. `Ok` means that it is synced to disk.
    ///
    /// Dropping the future leaves the outcome unknown.
    async fn commit(&self, txn: Txn) -> Result<Revision, KvError>;

    /// Streams the changes to `range` made after revision `after`. No commit spans two pages.
    ///
    /// Fails, at once or in the stream, with [`KvError::Compacted`] if that history is gone.
    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError>;

    /// Takes the lock named `key`, which elects one owner among the users of this store.
    ///
    /// A lock can lapse unnoticed, so writes must still be guarded.
    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError>;
}

#[async_trait]
impl<K: Kv + ?Sized> Kv for Arc<K> {
    fn limits(&self) -> Limits {
        (**self).limits()
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        (**self).scan(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        (**self).commit(txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        (**self).watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        (**self).lock(key, wait).await
    }
}

/// Conveniences for every [`Kv`].
#[async_trait]
pub trait KvExt: Kv {
    /// The value of one key.
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, KvError> {
        Ok(self.read(KeyRange::key(key)).await?.remove(key))
    }

    /// All of `range` at one revision, in memory.
    async fn read(&self, range: KeyRange) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, KvError> {
        let mut pages = self.scan(vec![range]).await?;
        let mut found = BTreeMap::new();
        while let Some(page) = pages.try_next().await? {
            for entry in page.iter() {
                match entry.value {
                    Some(value) => found.insert(entry.key.to_vec(), value.to_vec()),
                    None => found.remove(entry.key),
                };
            }
        }
        Ok(found)
    }

    /// Applies `writes` in as many unguarded commits as it takes. For filling a store that no
    /// owner has open.
    async fn write_non_atomically(&self, writes: Vec<Write>) -> Result<(), KvError> {
        for run in self.limits().split(writes) {
            self.commit(Txn::new(run)).await?;
        }
        Ok(())
    }
}

impl<K: Kv + ?Sized> KvExt for K {}
