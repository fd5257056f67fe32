//! Large scans, and history that is compacted under scans and followers.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use fastrand::Rng;
use futures::{StreamExt, stream};
use segmeta_index::IndexMeta;
use segmeta_model::Stored;
use segmeta_segment::SegmentMeta;

use crate::proxy::{Mode, Proxy};
use crate::support::*;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

const RANGE_REQUESTS: &str = r#"grpc_server_started_total{grpc_method="Range""#;

async fn pages(kv: &EtcdKv, ranges: Vec<KeyRange>) -> Vec<Page> {
    kv.scan(ranges).await.unwrap().try_collect().await.unwrap()
}

fn replay(pages: &[Page]) -> Map {
    let mut map = Map::new();
    for page in pages {
        for Entry { key, value, .. } in page.iter() {
            let earlier = match value {
                Some(value) => map.insert(key.to_vec(), value.to_vec()),
                None => map.remove(key),
            };
            assert!(earlier.is_none() || page.holds_changes(), "{key:?} came twice");
        }
    }
    map
}

fn label_write(id: i64, text: &str) -> Write {
    Write::put(format!("by-dev/toy/labels/1/{id}"), label(id, text).encode())
}

fn random_key(rng: &mut Rng, shortest: usize) -> Vec<u8> {
    (0..rng.usize(shortest..12)).map(|_| *rng.choice(b"\0/01589a\xff").unwrap()).collect()
}

#[tokio::test]
async fn random_ranges_of_random_keys_match_a_map() {
    let etcd = Etcd::start();
    let (kv, mut model, mut rng) = (connect(&etcd).await, Map::new(), Rng::with_seed(7));
    // Around one first page, and then more than any page holds.
    for (size, rounds) in [(20, 30), (1000, 3), (1001, 3), (4000, 8), (56_000, 2)] {
        let mut writes = Vec::new();
        while model.len() < size {
            let (key, value) = (random_key(&mut rng, 1), random_key(&mut rng, 0));
            model.entry(key.clone()).or_insert_with(|| {
                writes.push(Write::put(key, value.clone()));
                value
            });
        }
        kv.write_non_atomically(writes).await.unwrap();
        let everything = pages(&kv, vec![KeyRange::prefix("")]).await;
        assert!(replay(&everything) == model);
        assert!(size < 50_000 || everything.len() > 2);
        for _ in 0..rounds {
            let mut cuts: Vec<_> = (0..rng.usize(1..8)).map(|_| random_key(&mut rng, 0)).collect();
            cuts.sort();
            let range =
                |cut: &[Vec<u8>]| KeyRange { start: cut[0].clone(), end: cut.get(1).cloned() };
            let mut ranges: Vec<_> = cuts.chunks(2).map(range).collect();
            rng.shuffle(&mut ranges);
            let mut expected = model.clone();
            expected.retain(|key, _| ranges.iter().any(|range| range.contains(key)));
            assert!(replay(&pages(&kv, ranges.clone()).await) == expected, "{ranges:?}");
        }
    }
}

#[tokio::test]
async fn a_range_that_holds_no_key_finds_none() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    let written = put(&kv, "key", "1").await.unwrap();
    for (start, end) in [("", "\0"), ("", ""), ("key", ""), ("key", "\0"), ("key", "key")] {
        let range = KeyRange { start: start.into(), end: Some(end.into()) };
        let found = pages(&kv, vec![range.clone()]).await;
        assert_eq!((replay(&found), found[0].revision()), (Map::new(), written), "{range:?}");
        assert!(kv.watch(range, written).await.is_ok());
    }
}

#[tokio::test]
async fn requests_grow_by_the_page() {
    const KEYS: i64 = 120_000;
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    let writes = (0..KEYS).map(|id| label_write(450_000_000_000_000_000 + id * 7, ""));
    kv.write_non_atomically(writes.collect()).await.unwrap();
    let before = metric(&etcd, RANGE_REQUESTS);
    let reader = builder().open_read_only(kv).await.unwrap();
    assert_eq!(count(&reader.snapshot()), KEYS as usize);
    let requests = metric(&etcd, RANGE_REQUESTS) - before;
    assert!(requests <= (KEYS / 1000) as f64, "{requests} requests");
}

#[test]
fn a_scan_whose_runtime_has_gone_fails_instead_of_ending() {
    let etcd = Etcd::start();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let pages = runtime().block_on(async {
        let kv = connect(&etcd).await;
        kv.write_non_atomically((0..1001).map(|id| label_write(id, "")).collect()).await.unwrap();
        kv.scan(vec![KeyRange::prefix("")]).await.unwrap()
    });
    assert!(runtime().block_on(pages.try_collect::<Vec<_>>()).is_err());
}

/// After the first page of each scan of many ranges, it commits `writes` and compacts history.
#[derive(Clone)]
struct Compacting {
    etcd: Arc<Etcd>,
    kv: EtcdKv,
    writes: Vec<Write>,
}

#[async_trait]
impl Kv for Compacting {
    fn limits(&self) -> Limits {
        self.kv.limits()
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        if ranges.len() <= 2 {
            return self.kv.scan(ranges).await;
        }
        let mut rest = self.kv.scan(ranges).await?;
        let mut pages = Vec::from_iter(rest.try_next().await?);
        for run in self.writes.chunks(50) {
            self.kv.commit(Txn::new(run.to_vec())).await?;
        }
        compact(&self.etcd).await;
        // A failure must not be hidden by the engine's starting again.
        pages.extend(rest.try_collect::<Vec<_>>().await.unwrap());
        assert!(pages.last().unwrap().holds_changes(), "the scan kept its revision");
        Ok(stream::iter(pages).map(Ok).boxed())
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        self.kv.commit(txn).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        self.kv.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.kv.lock(key, wait).await
    }
}

async fn compacting(is_busy: bool) -> Compacting {
    let etcd = Arc::new(Etcd::start());
    let kv = connect(&etcd).await;
    kv.write_non_atomically((0..11_000).map(|id| label_write(id, "old")).collect()).await.unwrap();
    let change = |id| match id % 3 {
        0 => Write::delete(label_write(id, "").key),
        _ => label_write(id, "new"),
    };
    let writes = (0..13_000).step_by(37).filter(|_| is_busy).map(change).collect();
    Compacting { etcd, kv, writes }
}

#[tokio::test]
async fn a_scan_outlasts_a_compaction() {
    for is_busy in [false, true] {
        let site = compacting(is_busy).await;
        let ranges = (0..10).map(|digit| KeyRange::prefix(format!("by-dev/toy/labels/1/{digit}")));
        let found: Vec<_> = site.scan(ranges.collect()).await.unwrap().try_collect().await.unwrap();
        assert_eq!(found.last().unwrap().revision().0 as i64, revision(&site.etcd).await);
        assert!(replay(&found) == site.kv.read(KeyRange::prefix("by-dev/")).await.unwrap());
    }
}

#[tokio::test]
async fn a_load_outlasts_a_compaction_and_follows_on_from_there() {
    for is_busy in [false, true] {
        let site = compacting(is_busy).await;
        // The more ranges, the more is left to read after the compaction.
        let builder = builder().with::<SegmentMeta>().with::<IndexMeta>();
        let follower = builder.follow(site.clone()).await.unwrap();
        assert!(labels(&follower) == stored(&site.kv).await);
        site.commit(Txn::new([label_write(1, "later")])).await.unwrap();
        until(async || labels(&follower).by_text("later").count() == 1).await;
    }
}

#[tokio::test]
async fn a_follower_outlasts_a_restart_and_a_compaction() {
    let mut etcd = Etcd::start();
    let (proxy, kv) = (Proxy::to(&etcd).await, connect(&etcd).await);
    kv.commit(Txn::new([label_write(1, "a"), label_write(2, "a")])).await.unwrap();
    let through_proxy = EtcdKv::connect(config(proxy.endpoints())).await.unwrap();
    let follower = builder().follow(through_proxy).await.unwrap();

    restart(&mut etcd);
    let kv = connect(&etcd).await;
    kv.commit(Txn::new([label_write(3, "a")])).await.unwrap();
    until(async || count(&follower.snapshot()) == 3).await;

    // A delete at the very revision that is compacted to leaves no trace in history.
    proxy.set(Mode::Closed);
    let deleted = kv.commit(Txn::new([Write::delete(label_write(1, "").key)])).await.unwrap();
    let physical = etcd_client::CompactionOptions::new().with_physical();
    admin(&etcd).await.compact(deleted.0 as i64, Some(physical)).await.unwrap();
    proxy.set(Mode::Open);
    until(async || count(&follower.snapshot()) == 2).await;
    assert_eq!(labels(&follower), stored(&kv).await);
}
