//! Totals and gauges.

use segmeta_model::{BuildId, CollectionId, IndexState};
use segmeta_store::MetaStore;
use segmeta_testkit::{Site, on_each_backend};

use crate::{COLLECTION, Rig, build, finish, ids, populate};

on_each_backend!(
    a_build_writes_the_same_however_many_collections_there_are,
    huge_sizes_saturate_and_come_back,
);

async fn a_build_writes_the_same_however_many_collections_there_are(site: Site) {
    let rig = Rig::open(&site).await;
    let mut writes = Vec::new();
    for numbers in [1..=100, 101..=2000] {
        let last = *numbers.end();
        rig.commit(|tx| {
            numbers.into_iter().try_for_each(|n| populate(tx, n).and(finish(tx, n, 3)))
        })
        .await;
        // Gives the engine the chance to clear the journal of that large commit first.
        rig.commit(|tx| tx.cancel_build(BuildId(last))).await;
        let (before, traffic) = (rig.state(), rig.kv.traffic());
        rig.commit(|tx| tx.add_build(build(10_000 + last, 10_000 + last, 1))).await;
        writes.push(rig.kv.traffic().writes - traffic.writes);

        let state = rig.state();
        assert_eq!(state.changes_since(&before).len(), 1);
        assert_eq!(state.file_size(), 3 * last as u64);
        assert_eq!(state.file_size_by_collection().count(), last as usize);
        assert_eq!(ids(state.builds_by_collection(CollectionId(50))), [50].into());
        assert_eq!(state.builds_by_state(IndexState::Unissued).count(), writes.len());
    }
    assert_eq!(writes[0], writes[1]);
}

async fn huge_sizes_saturate_and_come_back(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| populate(tx, 1).and(finish(tx, 1, u64::MAX))).await;
    rig.commit(|tx| tx.add_build(build(2, 2, 1)).and(finish(tx, 2, 7))).await;
    assert_eq!(rig.state().collection_file_size(COLLECTION), u64::MAX);
    rig.commit(|tx| tx.remove_build(BuildId(1))).await;
    assert_eq!((rig.state().collection_file_size(COLLECTION), rig.state().file_size()), (7, 7));
}
