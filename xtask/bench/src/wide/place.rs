//! A backend that holds a shape, and an object store to go with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_coordinator::Meta;
use segmeta_kv::{
    KeyRange, Kv, KvError, KvExt, Limits, Lock, LockWait, MemoryKv, Pages, Revision, Txn, Write,
};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_segment::Segment;
use segmeta_testkit::Etcd;
use tempfile::TempDir;

use super::shape::Shape;

const KEYS_AT_ONCE: usize = 20_000;

pub(crate) struct Place {
    pub(crate) shape: Shape,
    /// How many it was seeded with.
    pub(crate) keys: usize,
    etcd: Option<Etcd>,
    folder: TempDir,
}

impl Place {
    pub(crate) fn empty(shape: Shape, parent: &Path) -> Result<Self> {
        let folder = TempDir::with_prefix_in("bench-", parent)?;
        let etcd = shape.is_on_etcd.then(|| Etcd::start_in(folder.path(), 1, &[]));
        Ok(Self { shape, keys: 0, etcd, folder })
    }

    pub(crate) async fn seeded(shape: Shape, parent: &Path) -> Result<Self> {
        let mut place = Self::empty(shape, parent)?;
        let (kv, empty) = (place.connect().await?, Meta::open(MemoryKv::new()).await?);
        // A map, since every collection brings the default database's record along.
        let mut batch = BTreeMap::new();
        let mut add = async |writes: Vec<Write>, is_last: bool| {
            batch.extend(writes.into_iter().map(|write| (write.key, write.value)));
            if batch.len() < KEYS_AT_ONCE && !is_last {
                return Ok(());
            }
            place.keys += batch.len();
            let writes = std::mem::take(&mut batch).into_iter();
            kv.write_non_atomically(writes.map(|(key, value)| Write { key, value }).collect()).await
        };
        for collection in 0..shape.collections {
            add(shape.collection_writes(&empty, collection)?, false).await?;
            for number in (collection..shape.segments).step_by(shape.collections) {
                add(shape.segment_writes(number), false).await?;
            }
        }
        add(shape.probe_writes(), true).await?;
        Ok(place)
    }

    /// RocksDB allows one connection at a time.
    pub(crate) async fn connect(&self) -> Result<Arc<dyn Kv>> {
        let kv: Arc<dyn Kv> = match &self.etcd {
            Some(etcd) => Arc::new(etcd.kv().await),
            None => Arc::new(RocksKv::open(self.path("meta"))?),
        };
        let distance = self.shape.distance;
        Ok(if distance.is_zero() { kv } else { Arc::new(DistantKv { kv, distance }) })
    }

    /// What the command takes as `--store`.
    pub(crate) fn address(&self) -> String {
        match &self.etcd {
            Some(etcd) => format!("etcd://{}", etcd.endpoints()[0].trim_start_matches("http://")),
            None => self.path("meta").display().to_string(),
        }
    }

    /// A name in a folder that goes with this store.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

/// Writes each log of `segments` as a file that passes for a whole one.
pub(crate) async fn write_logs<'a>(
    objects: &dyn ObjectStore,
    segments: impl Iterator<Item = &'a Segment>,
) -> Result<()> {
    for segment in segments {
        for (_, path, _) in segment.logs().paths(segment.key()) {
            objects.put(&path.into(), "PAR1".into()).await?;
        }
    }
    Ok(())
}

/// Delays each request, and each page of a scan.
struct DistantKv {
    kv: Arc<dyn Kv>,
    distance: Duration,
}

#[async_trait]
impl Kv for DistantKv {
    fn limits(&self) -> Limits {
        self.kv.limits()
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        let distance = self.distance;
        let delayed = move |page| tokio::time::sleep(distance).map(|()| page);
        Ok(self.kv.scan(ranges).await?.then(delayed).boxed())
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        tokio::time::sleep(self.distance).await;
        self.kv.commit(txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        tokio::time::sleep(self.distance).await;
        self.kv.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        tokio::time::sleep(self.distance).await;
        self.kv.lock(key, wait).await
    }
}
