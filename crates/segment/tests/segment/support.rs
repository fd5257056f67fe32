//! Records, stored keys and a backend wrapper that the tests share.

use std::sync::Arc;

use async_trait::async_trait;
use segmeta_kv::{KeyRange, KvError, Limits, Lock, LockWait, Pages, Revision, Txn};
pub(crate) use segmeta_kv::{Kv, KvExt, Write};
pub(crate) use segmeta_model::*;
pub(crate) use segmeta_segment::*;
pub(crate) use segmeta_store::{MetaStore, Store};
pub(crate) use segmeta_testkit::{Site, assert_fails, on_each_backend};
use tokio::sync::Mutex;

pub(crate) type Rig = segmeta_testkit::Rig<SegmentMeta>;

pub(crate) const GROWING: SegmentState = SegmentState::Growing;
pub(crate) const SEALED: SegmentState = SegmentState::Sealed;
pub(crate) const FLUSHING: SegmentState = SegmentState::Flushing;
pub(crate) const FLUSHED: SegmentState = SegmentState::Flushed;
pub(crate) const DROPPED: SegmentState = SegmentState::Dropped;
pub(crate) const IMPORTING: SegmentState = SegmentState::Importing;
pub(crate) const L0: SegmentLevel = SegmentLevel::L0;
pub(crate) const L1: SegmentLevel = SegmentLevel::L1;
pub(crate) const L2: SegmentLevel = SegmentLevel::L2;

pub(crate) const A: SegmentId = SegmentId(1);
pub(crate) const B: SegmentId = SegmentId(2);
pub(crate) const C: SegmentId = SegmentId(3);
pub(crate) const UNKNOWN: SegmentId = SegmentId(404);
pub(crate) const COLLECTION: CollectionId = CollectionId(7);
pub(crate) const PARTITION: PartitionId = PartitionId(8);
pub(crate) const CHANNEL: &str = "shard";

pub(crate) fn info(id: SegmentId, state: SegmentState) -> SegmentInfo {
    SegmentInfo { state, ..SegmentInfo::growing(id, COLLECTION, PARTITION, CHANNEL) }
}

pub(crate) fn with_logs(mut info: SegmentInfo, logs: Logs) -> SegmentInfo {
    logs.put_into(&mut info);
    info
}

/// One file of 100 bytes.
pub(crate) fn list(field: i64, log: i64, entries: i64) -> FieldBinlog {
    FieldBinlog::new(FieldId(field), [Binlog::new(LogId(log), entries, 100)])
}

/// One file for each of two fields, and one of statistics.
pub(crate) fn inserts(log: i64, rows: i64) -> Logs {
    let insert = vec![list(100, log, rows), list(101, log, rows)];
    Logs { insert, stats: vec![list(100, log, rows)], ..Logs::default() }
}

pub(crate) fn deletes(log: i64, entries: i64) -> Logs {
    Logs::deltas(list(0, log, entries).binlogs)
}

pub(crate) fn position(time: u64) -> MsgPosition {
    MsgPosition::new(CHANNEL, "offset", Timestamp(time))
}

/// A flushed segment whose files only its manifest knows.
pub(crate) fn manifest(id: SegmentId) -> SegmentInfo {
    let stats = Statistics {
        insert_binlog_size: 700,
        delta_binlog_size: 20,
        delete_num_rows: 2,
        ..Default::default()
    };
    let manifest_path = r#"{"ver":1,"base_path":"files/1"}"#.into();
    SegmentInfo { manifest_path, stats: Some(stats), num_of_rows: 50, ..info(id, FLUSHED) }
}

pub(crate) fn get(rig: &Rig, id: SegmentId) -> Segment {
    rig.state().require(id).unwrap().clone()
}

pub(crate) fn ids<'a>(segments: impl Iterator<Item = &'a Segment>) -> Vec<i64> {
    let mut ids: Vec<_> = segments.map(|segment| segment.id().0).collect();
    ids.sort();
    ids
}

pub(crate) async fn rig_with(site: &Site, infos: impl IntoIterator<Item = SegmentInfo>) -> Rig {
    let rig = Rig::open(site).await;
    rig.commit(|tx| infos.into_iter().try_for_each(|info| tx.add(info))).await;
    rig
}

/// Stores values as Milvus would, under keys relative to the root path.
pub(crate) async fn plant(site: &Site, pairs: impl IntoIterator<Item = (String, Vec<u8>)>) {
    let writes = pairs.into_iter().map(|(key, value)| Write::put(format!("by-dev/{key}"), value));
    site.kv().await.write_non_atomically(writes.collect::<Vec<_>>()).await.unwrap();
}

pub(crate) async fn stored(rig: &Rig, key: &str) -> Option<Vec<u8>> {
    rig.kv.get(format!("by-dev/{key}").as_bytes()).await.unwrap()
}

pub(crate) fn record_key(id: SegmentId) -> String {
    format!("{}{COLLECTION}/{PARTITION}/{id}", keys::SEGMENT)
}

pub(crate) fn log_key(family: &str, id: SegmentId, field: i64) -> String {
    format!("{family}{COLLECTION}/{PARTITION}/{id}/{field}")
}

/// A backend with limits of its own, whose commits wait for as long as `gate` is locked.
#[derive(Clone)]
pub(crate) struct Gated {
    inner: Arc<dyn Kv>,
    pub(crate) limits: Limits,
    pub(crate) gate: Arc<Mutex<()>>,
}

impl Gated {
    pub(crate) fn new(inner: impl Kv) -> Self {
        Self { limits: inner.limits(), inner: Arc::new(inner), gate: Arc::default() }
    }
}

#[async_trait]
impl Kv for Gated {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        self.inner.scan(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        drop(self.gate.lock().await);
        self.inner.commit(txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        self.inner.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.inner.lock(key, wait).await
    }
}
