//! What the tests share.

pub(crate) use std::assert_matches;
use std::io::{Read, Write as _};
pub(crate) use std::time::Duration;

pub(crate) use etcd_client::Client;
use etcd_client::CompactionOptions;
pub(crate) use futures::TryStreamExt;
pub(crate) use segmeta_kv::*;
pub(crate) use segmeta_kv_etcd::{EtcdConfig, EtcdKv};
use segmeta_model::{CollectionId, SegmentId};
use segmeta_store::{Builder, Snapshot};
pub(crate) use segmeta_store::{Error, Role, Store};
pub(crate) use segmeta_testkit::{Etcd, assert_fails, free_address};
use toy_domain::{Label, LabelMeta};

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) const OWNER_KEY: &str = "by-dev/segmeta/store/owner";

/// Settings that a busy machine does not trip.
pub(crate) fn config(endpoints: impl IntoIterator<Item: AsRef<str>>) -> EtcdConfig {
    EtcdConfig::new(endpoints).connect_timeout(PATIENCE).request_timeout(PATIENCE)
}

pub(crate) async fn connect(etcd: &Etcd) -> EtcdKv {
    EtcdKv::connect(config(etcd.endpoints())).await.unwrap()
}

pub(crate) async fn admin(etcd: &Etcd) -> Client {
    Client::connect(etcd.endpoints(), None).await.unwrap()
}

pub(crate) async fn put(kv: &EtcdKv, key: &str, value: &str) -> Result<Revision, KvError> {
    kv.commit(Txn::new([Write::put(key, value)])).await
}

pub(crate) async fn revision(etcd: &Etcd) -> i64 {
    admin(etcd).await.get("any", None).await.unwrap().header().unwrap().revision()
}

/// Discards all history, and the revision that was the latest too.
pub(crate) async fn compact(etcd: &Etcd) {
    let mut admin = admin(etcd).await;
    admin.put("~elsewhere", "1", None).await.unwrap();
    admin.put("~elsewhere", "2", None).await.unwrap();
    let physical = CompactionOptions::new().with_physical();
    admin.compact(revision(etcd).await, Some(physical)).await.unwrap();
}

pub(crate) fn restart(etcd: &mut Etcd) {
    etcd.restart(0);
    etcd.wait_for(0);
}

/// The sum of the first member's series that start with `name`.
pub(crate) fn metric(etcd: &Etcd, name: &str) -> f64 {
    let mut stream = std::net::TcpStream::connect(&etcd.endpoints()[0]).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let series: Vec<_> = text.lines().filter(|line| line.starts_with(name)).collect();
    assert!(!series.is_empty(), "etcd has no metric {name}");
    series.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

pub(crate) async fn until_renewed(etcd: &Etcd) {
    let renewals = || metric(etcd, "etcd_debugging_lease_renewed_total");
    let before = renewals();
    until(async || renewals() > before).await;
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("waited in vain")
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    })
    .await;
}

pub(crate) fn builder() -> Builder {
    Store::builder().with::<LabelMeta>()
}

pub(crate) fn label(segment: i64, text: &str) -> Label {
    Label { collection: CollectionId(1), segment: SegmentId(segment), text: text.into() }
}

/// Labels `segments` in one commit.
pub(crate) async fn mark(
    store: &Store,
    segments: impl IntoIterator<Item = i64>,
    text: &str,
) -> Result<(), Error> {
    let labels: Vec<_> = segments.into_iter().map(|id| label(id, text)).collect();
    store.commit(|tx| labels.iter().try_for_each(|label| tx.edit::<LabelMeta>()?.set(label))).await
}

pub(crate) fn labels(store: &Store) -> LabelMeta {
    store.snapshot().get().cloned().unwrap()
}

pub(crate) fn count(snapshot: &Snapshot) -> usize {
    snapshot.get::<LabelMeta>().unwrap().as_ref().iter().count()
}

/// What a new reader finds.
pub(crate) async fn stored(kv: &EtcdKv) -> LabelMeta {
    labels(&builder().open_read_only(kv.clone()).await.unwrap())
}

pub(crate) async fn until_equal(follower: &Store, owner: &Store) {
    until(async || labels(follower) == labels(owner)).await;
}
