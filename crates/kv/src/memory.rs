//! A backend in memory.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Entry, Guard, KeyRange, Kv, KvError, Limits, LocalLocks, Lock, LockWait, Page, Pages, Revision,
    Txn, Write,
};

const PAGE_BYTES: usize = 256 << 10;
/// How many commits a watch may fall behind.
const HISTORY_COMMITS: usize = 1024;

/// A backend that keeps everything in memory. Clones share their data.
///
/// It is as strict as etcd about limits and repeated keys, so that tests on it find those faults.
#[derive(Clone, Debug)]
pub struct MemoryKv(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limits: Limits,
    data: Mutex<Data>,
    committed: watch::Sender<()>,
    locks: LocalLocks,
}

#[derive(Debug, Default)]
struct Data {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    revision: u64,
    /// The latest commits, the last of which made `revision`.
    history: VecDeque<Vec<Write>>,
}

impl MemoryKv {
    /// An empty store without limits.
    pub fn new() -> Self {
        Self::with_limits(Limits::NONE)
    }

    /// An empty store that refuses transactions over `limits`.
    pub fn with_limits(limits: Limits) -> Self {
        Self(Arc::new(Shared {
            limits,
            data: Mutex::default(),
            committed: watch::Sender::default(),
            locks: LocalLocks::default(),
        }))
    }

    /// Forgets all history, so that watches which are behind fail.
    pub fn compact(&self) {
        self.0.data.lock().history.clear();
    }
}

impl Default for MemoryKv {
    fn default() -> Self {
        Self::new()
    }
}

impl Data {
    /// The changes of the first commit after `after`, if there is one yet.
    fn next_changes(&self, range: &KeyRange, after: Revision) -> Result<Option<Page>, KvError> {
        let behind = self.revision.saturating_sub(after.0) as usize;
        let position = self.history.len().checked_sub(behind).ok_or(KvError::Compacted)?;
        Ok(self.history.get(position).map(|writes| {
            let mut page = Page::of_changes(Revision(after.0 + 1));
            for write in writes.iter().filter(|write| range.contains(&write.key)) {
                page.push(Entry { key: &write.key, value: write.value.as_deref(), leased: false });
            }
            page
        }))
    }
}

#[async_trait]
impl Kv for MemoryKv {
    fn limits(&self) -> Limits {
        self.0.limits
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        let data = self.0.data.lock();
        let new_page = || Page::of_keys(Revision(data.revision));
        let (mut pages, mut page) = (Vec::new(), new_page());
        for range in ranges {
            for (key, value) in
                data.values.range(range.start.clone()..).take_while(|(key, _)| range.contains(key))
            {
                if page.size() >= PAGE_BYTES {
                    pages.push(std::mem::replace(&mut page, new_page()));
                }
                page.push(Entry { key, value: Some(value), leased: false });
            }
        }
        pages.push(page);
        Ok(stream::iter(pages).map(Ok).boxed())
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        self.0.limits.check(&txn)?;
        let mut keys = HashSet::new();
        if let Some(repeated) = txn.writes.iter().find(|write| !keys.insert(&write.key)) {
            let key = repeated.key.escape_ascii();
            return Err(KvError::Failed(format!("{key} is written twice in one transaction")));
        }
        let mut data = self.0.data.lock();
        let holds = |guard: &Guard| match guard {
            Guard::Value { key, value } => data.values.get(key) == value.as_ref(),
            Guard::Unleased(_) => true,
        };
        if !txn.guards.iter().all(holds) {
            return Err(KvError::GuardFailed);
        }
        for Write { key, value } in txn.writes.iter().cloned() {
            match value {
                Some(value) => data.values.insert(key, value),
                None => data.values.remove(&key),
            };
        }
        if data.history.len() == HISTORY_COMMITS {
            data.history.pop_front();
        }
        data.history.push_back(txn.writes);
        data.revision += 1;
        self.0.committed.send_replace(());
        Ok(Revision(data.revision))
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        let start = (self.0.clone(), self.0.committed.subscribe(), range, after);
        let pages =
            stream::try_unfold(start, |(shared, mut committed, range, mut after)| async move {
                loop {
                    let next = shared.data.lock().next_changes(&range, after)?;
                    let Some(page) = next else {
                        // `shared` keeps the sender alive, so this cannot fail.
                        let _ = committed.changed().await;
                        continue;
                    };
                    after = page.revision();
                    if page.iter().len() > 0 {
                        return Ok(Some((page, (shared, committed, range, after))));
                    }
                }
            });
        Ok(pages.boxed())
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.0.locks.lock(key, wait).await
    }
}
