//! A backend wrapper that tells which keys were written.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use segmeta_kv::{KeyRange, Kv, KvError, Limits, Lock, LockWait, Pages, Revision, Txn};

/// The keys of the commits that were applied.
pub(crate) type Written = Arc<Mutex<Vec<Vec<u8>>>>;

pub(crate) struct Spy {
    pub(crate) inner: Arc<dyn Kv>,
    pub(crate) written: Written,
}

#[async_trait]
impl Kv for Spy {
    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        self.inner.scan(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        let keys: Vec<_> = txn.writes.iter().map(|write| write.key.clone()).collect();
        self.inner.commit(txn).await.inspect(|_| self.written.lock().extend(keys))
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        self.inner.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.inner.lock(key, wait).await
    }
}
