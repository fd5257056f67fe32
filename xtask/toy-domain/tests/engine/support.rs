//! What the tests share.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use segmeta_analyze::AnalyzeMeta;
use segmeta_kv::{Fault, KeyRange, Kv, KvExt, Txn, Write};
use segmeta_model::{AnalyzeTask, CollectionId, SegmentId, TaskId, keys};
use segmeta_store::{Builder, Result, Snapshot, Store, Tx};
use segmeta_testkit::Site;
use toy_domain::{Label, LabelMeta};

use crate::tap::Tap;

pub(crate) fn builder() -> Builder {
    Store::builder().with::<LabelMeta>().with::<AnalyzeMeta>()
}

pub(crate) async fn open(site: &Site) -> (Store, Tap) {
    let kv = Tap::on(site).await;
    (builder().open(kv.clone()).await.unwrap(), kv)
}

pub(crate) fn label(segment: i64, text: &str) -> Label {
    Label { collection: CollectionId(1), segment: SegmentId(segment), text: text.into() }
}

pub(crate) fn set(tx: &mut Tx<'_>, label: &Label) -> Result<()> {
    tx.edit::<LabelMeta>()?.set(label)
}

pub(crate) fn add_task(tx: &mut Tx<'_>, id: i64) -> Result<()> {
    let task =
        AnalyzeTask { task_id: TaskId(id), collection_id: CollectionId(1), ..Default::default() };
    tx.edit::<AnalyzeMeta>()?.add(task)
}

/// Labels `segments` in one commit.
pub(crate) async fn mark(store: &Store, segments: impl IntoIterator<Item = i64>) -> Result<()> {
    store.commit(|tx| segments.into_iter().try_for_each(|id| set(tx, &label(id, "marked")))).await
}

/// The labelled segments, in order.
pub(crate) fn marked(snapshot: &Snapshot) -> Vec<i64> {
    let labels = snapshot.get::<LabelMeta>().unwrap().as_ref().iter();
    let mut segments: Vec<_> = labels.map(|label| label.segment.0).collect();
    segments.sort();
    segments
}

pub(crate) fn contents(snapshot: &Snapshot) -> (LabelMeta, AnalyzeMeta, u64) {
    (snapshot.get().cloned().unwrap(), snapshot.get().cloned().unwrap(), snapshot.commit_number())
}

/// What a new reader finds.
pub(crate) async fn stored(site: &Site) -> Snapshot {
    builder().open_read_only(site.kv().await).await.unwrap().snapshot()
}

/// Checks that exactly these segments are labelled, in memory and in the backend.
pub(crate) async fn assert_marked(store: &Store, site: &Site, segments: &[i64]) {
    assert_eq!(marked(&store.snapshot()), segments);
    assert_eq!(contents(&stored(site).await), contents(&store.snapshot()));
}

pub(crate) async fn dump(site: &Site, prefix: &str) -> BTreeMap<Vec<u8>, Vec<u8>> {
    site.kv().await.read(KeyRange::prefix(prefix)).await.unwrap()
}

/// Writes a key under the default root, behind the engine's back.
pub(crate) async fn plant(site: &Site, key: &str, value: impl Into<Vec<u8>>) {
    site.kv().await.commit(Txn::new([Write::put(format!("by-dev/{key}"), value)])).await.unwrap();
}

pub(crate) async fn start_milvus(site: &Site) {
    plant(site, keys::SERVER_ID, "7").await;
}

/// Labels segments 1 to 20, but crashes when only the first 7 are out of the journal.
pub(crate) async fn crash_half_way(store: Store, kv: Tap) {
    kv.faults.go_down_after(2);
    mark(&store, 1..=20).await.unwrap();
    store.close().await;
}

/// Lets `requests` commits pass, and hits the next.
pub(crate) fn inject_after(kv: &Tap, requests: usize, fault: Fault) {
    (0..requests).for_each(|_| kv.faults.inject(Fault::Stall(Duration::ZERO)));
    kv.faults.inject(fault);
}

/// Runs `call` until it has to wait, which it must.
pub(crate) fn begin<F: Future>(call: F) -> impl Future<Output = F::Output> + Unpin {
    let mut call = Box::pin(tokio::task::unconstrained(call));
    assert!((&mut call).now_or_never().is_none(), "the call did not wait");
    call
}
