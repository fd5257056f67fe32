//! The stores that cases run on, each holding the data.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use segmeta_kv::{
    Entry, KeyRange, Kv, KvError, KvExt, Limits, LocalLocks, Lock, LockWait, Page, Pages, Revision,
    Txn, Write,
};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_model::keys;
use segmeta_store::DEFAULT_ROOT;
use segmeta_testkit::Etcd;
use tempfile::TempDir;

use crate::data::Data;

/// Names a kind of backend.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// For cases that time no I/O.
    Generated,
    RocksDb,
    Etcd,
}

impl Source {
    /// The number of segments that the targets apply to.
    pub(crate) fn full_size(self) -> usize {
        match self {
            Self::Generated | Self::RocksDb => 1_000_000,
            Self::Etcd => 100_000,
        }
    }

    /// Makes a backend that holds `data`. Its files go in `folder`, since the system's temporary
    /// folder may be in memory, where a sync is free.
    pub(crate) async fn seeded(self, data: Data, folder: &Path) -> Result<Backend> {
        let mut etcd = None;
        let (kv, directory): (Arc<dyn Kv>, _) = match self {
            Self::Etcd => {
                let kv = etcd.insert(Etcd::start_in(folder, 1, &[])).kv().await;
                (seed(Arc::new(kv), data).await?, None)
            }
            Self::Generated => {
                let (revision, locks) = Default::default();
                (Arc::new(GeneratedKv { data, revision, locks }), None)
            }
            Self::RocksDb => {
                let directory = TempDir::with_prefix_in("bench-", folder)?;
                (seed(Arc::new(RocksKv::open(&directory)?), data).await?, Some(directory))
            }
        };
        Ok(Backend { kv, puts: AtomicUsize::new(0), etcd, _directory: directory })
    }
}

async fn seed(kv: Arc<dyn Kv>, data: Data) -> Result<Arc<dyn Kv>> {
    let batches = (0..data.collections()).map(|collection| data.writes(collection).collect());
    let commits = stream::iter(batches).map(|writes| kv.write_non_atomically(writes));
    commits.buffer_unordered(2).try_collect::<()>().await?;
    Ok(kv)
}

/// Any backend, with a count of the metadata put into it.
pub(crate) struct Backend {
    kv: Arc<dyn Kv>,
    puts: AtomicUsize,
    /// The server, if the backend is etcd.
    pub(crate) etcd: Option<Etcd>,
    _directory: Option<TempDir>,
}

impl Backend {
    /// The puts to Milvus's keys since the last call. The engine's own keys do not count.
    pub(crate) fn take_puts(&self) -> usize {
        self.puts.swap(0, Ordering::Relaxed)
    }
}

#[async_trait]
impl Kv for Backend {
    fn limits(&self) -> Limits {
        self.kv.limits()
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        self.kv.scan(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        let counts = |write: &&Write| {
            write.value.is_some() && write.key.split(|&byte| byte == b'/').nth(1) == Some(b"meta")
        };
        self.puts.fetch_add(txn.writes.iter().filter(counts).count(), Ordering::Relaxed);
        self.kv.commit(txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        self.kv.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.kv.lock(key, wait).await
    }
}

/// Generates the data for each scan of all segments, and forgets every write. It needs no
/// seeding and adds nothing to the heap.
struct GeneratedKv {
    data: Data,
    revision: AtomicU64,
    locks: LocalLocks,
}

#[async_trait]
impl Kv for GeneratedKv {
    fn limits(&self) -> Limits {
        Limits::NONE
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        let (data, revision) = (self.data, Revision(self.revision.load(Ordering::Relaxed)));
        if !ranges.contains(&KeyRange::prefix(format!("{DEFAULT_ROOT}/{}", keys::SEGMENT))) {
            return Ok(stream::iter([Ok(Page::of_keys(revision))]).boxed());
        }
        let generate = move |collection| {
            let mut page = Page::of_keys(revision);
            for Write { key, value } in data.writes(collection) {
                page.push(Entry { key: &key, value: value.as_deref(), leased: false });
            }
            page
        };
        let pages = stream::iter(0..data.collections())
            .map(move |collection| tokio::spawn(async move { generate(collection) }));
        Ok(pages.buffered(8).map(|page| Ok(page.expect("generating cannot fail"))).boxed())
    }

    async fn commit(&self, _: Txn) -> Result<Revision, KvError> {
        Ok(Revision(self.revision.fetch_add(1, Ordering::Relaxed) + 1))
    }

    async fn watch(&self, _: KeyRange, _: Revision) -> Result<Pages, KvError> {
        Err(KvError::Unsupported("watching"))
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.locks.lock(key, wait).await
    }
}
