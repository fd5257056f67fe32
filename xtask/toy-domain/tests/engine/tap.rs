//! A backend wrapper that imposes small limits, records requests and can hold them up.

use std::sync::Arc;

use async_trait::async_trait;
use segmeta_kv::{FaultyKv, KeyRange, Kv, KvError, Limits, Lock, LockWait, Pages, Revision, Txn};
use segmeta_testkit::Site;
use tokio::sync::{Mutex, MutexGuard, watch};

/// So small that the journal runs on every backend.
pub(crate) const LIMITS: Limits = Limits { max_writes: 8, max_bytes: 4096 };

#[derive(Clone)]
pub(crate) struct Tap {
    pub(crate) faults: FaultyKv,
    gate: Arc<Mutex<()>>,
    requests: watch::Sender<Vec<Txn>>,
}

impl Tap {
    pub(crate) async fn on(site: &Site) -> Self {
        Self::new(site.kv().await)
    }

    pub(crate) fn new(kv: impl Kv) -> Self {
        Self { faults: FaultyKv::new(kv), gate: Arc::default(), requests: watch::Sender::default() }
    }

    /// Holds up every commit for as long as the guard lives.
    pub(crate) async fn stall(&self) -> MutexGuard<'_, ()> {
        self.take_requests();
        self.gate.lock().await
    }

    /// Waits until a commit is held up.
    pub(crate) async fn stalled(&self) {
        self.requests.subscribe().wait_for(|requests| !requests.is_empty()).await.unwrap();
    }

    /// The commits sent since the last call, whatever became of them.
    pub(crate) fn take_requests(&self) -> Vec<Txn> {
        self.requests.send_replace(Vec::new())
    }
}

#[async_trait]
impl Kv for Tap {
    fn limits(&self) -> Limits {
        LIMITS
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        self.faults.scan(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        LIMITS.check(&txn).expect("the engine keeps to the limits");
        self.requests.send_modify(|requests| requests.push(txn.clone()));
        drop(self.gate.lock().await);
        self.faults.commit(txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        self.faults.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.faults.lock(key, wait).await
    }
}
