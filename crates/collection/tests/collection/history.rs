//! RootCoord's history, from which Milvus 2.3 loads.

use std::collections::BTreeMap;

use segmeta_collection::CollectionMeta;
use segmeta_kv::{KeyRange, KvExt, Write};
use segmeta_model::{DatabaseId, KeyValuePair, PartitionId, keys};
use segmeta_store::{MetaStore, Scope};
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{ID, Rig, new};

on_each_backend!(
    the_history_follows_every_update,
    a_root_without_history_gets_none,
    a_version_is_later_than_one_from_the_future,
);

const HISTORY: &str = "meta/snapshots/";

/// Fails unless the latest versions that are no tombstones are exactly the plain keys.
async fn assert_history_is_current(rig: &Rig) {
    let stored = rig.kv.read(KeyRange::prefix("by-dev/meta/")).await.unwrap();
    let (mut plain, mut versions) = (BTreeMap::new(), BTreeMap::new());
    for (key, value) in &stored {
        let key = str::from_utf8(key).unwrap().strip_prefix("by-dev/meta/").unwrap();
        if let Some(version) = key.strip_prefix("snapshots/") {
            let (key, time) = version.rsplit_once("_ts").unwrap();
            versions.insert((key, time.parse::<u64>().unwrap()), &value[..]);
        } else if key.starts_with("root-coord/") && !key.contains("/credential/") {
            plain.insert(key, &value[..]);
        }
    }
    let mut latest = BTreeMap::new();
    latest.extend(versions.into_iter().map(|((key, _), value)| (key, value)));
    latest.retain(|_, value| *value != keys::TOMBSTONE);
    assert_eq!(latest, plain);
}

async fn the_history_follows_every_update(site: Site) {
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    let mut rig = Rig::open(&site).await;
    let (old, red) = (rig.state().by_name("default", "indexed").unwrap().id(), PartitionId(5));
    macro_rules! prove {
        ($($edit:expr),*) => {$(
            rig.prove($edit).await;
            assert_history_is_current(&rig).await;
        )*};
    }
    // The clock stands still, so only the history itself can order these.
    prove!(
        |tx| tx.add_database(DatabaseId(2), "other"),
        |tx| tx.add(new(1, "books")),
        |tx| tx.set_properties(old, [KeyValuePair::new("ttl", "1")]),
        |tx| tx.remove_properties(old, &["ttl"]),
        |tx| tx.add_partition(old, red, "red"),
        |tx| tx.drop_partition(old, red),
        |tx| tx.remove_partition(old, red),
        |tx| tx.drop_collection(old),
        |tx| tx.remove(old)
    );
    assert_eq!(rig.reopen().await.state().remnants().count(), 0);
}

async fn a_root_without_history_gets_none(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| tx.add(new(1, "books"))).await;
    rig.commit(|tx| tx.drop_collection(ID).and_then(|()| tx.remove(ID))).await;
    assert_eq!(rig.keys(HISTORY).await, [""; 0]);
}

async fn a_version_is_later_than_one_from_the_future(site: Site) {
    let record = format!("{HISTORY}root-coord/database/collection-info/1/1_ts");
    let version = |time: u64| format!("{record}{time}");
    let future = Write::put(format!("by-dev/{}", version(u64::MAX - 2)), keys::TOMBSTONE);
    site.kv().await.write_non_atomically(vec![future]).await.unwrap();
    let rig = Rig::open(&site).await;
    rig.commit(|tx| tx.add(new(1, "books"))).await;
    assert_eq!(rig.keys(&record).await, [u64::MAX - 2, u64::MAX - 1].map(version));
    for value in ["1", "2"] {
        rig.commit(|tx| tx.set_properties(ID, [KeyValuePair::new("ttl", value)])).await;
        assert_history_is_current(&rig).await;
    }
}

#[test]
fn one_collection_does_not_load_the_history_of_other_schemas() {
    let prefixes = CollectionMeta::prefixes(Scope::Collection(ID));
    let loads = |key: &str| prefixes.iter().any(|prefix| key.starts_with(prefix));
    assert!(loads("meta/snapshots/root-coord/fields/1/100_ts5"));
    assert!(!loads("meta/snapshots/root-coord/fields/12/100_ts5"));
}
