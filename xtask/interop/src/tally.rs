//! Counts what a store asks of its backend.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use segmeta_kv::{KeyRange, Kv, KvError, Limits, Lock, LockWait, Pages, Revision, Txn};

/// How many of these calls there have been, whatever came of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) watches: usize,
    pub(crate) commits: usize,
}

pub(crate) struct TallyKv<K> {
    pub(crate) inner: K,
    pub(crate) tally: Arc<Mutex<Tally>>,
}

#[async_trait]
impl<K: Kv> Kv for TallyKv<K> {
    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        self.inner.scan(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        self.tally.lock().commits += 1;
        self.inner.commit(txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        self.tally.lock().watches += 1;
        self.inner.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.inner.lock(key, wait).await
    }
}
