//! Totals and gauges.

use segmeta_model::IndexState;
use segmeta_store::MetaStore;
use segmeta_testkit::{Meter, Site, on_each_backend};

use super::*;

on_each_backend!(
    d2_a_build_writes_the_same_however_many_collections_there_are,
    huge_sizes_saturate_and_come_back,
    gauges_follow_the_builds_down_to_zero,
);

async fn d2_a_build_writes_the_same_however_many_collections_there_are(site: Site) {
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
        assert_eq!(state.total_file_size(), 3 * last as u64);
        assert_eq!(state.file_sizes().count(), last as usize);
        assert_eq!(ids(state.builds_by_collection(CollectionId(50))), [50].into());
        assert_eq!(state.builds_by_state(IndexState::Unissued).count(), writes.len());
    }
    assert_eq!(writes[0], writes[1]);
}

async fn huge_sizes_saturate_and_come_back(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| populate(tx, 1).and(finish(tx, 1, u64::MAX))).await;
    rig.commit(|tx| tx.add_build(build(2, 2, 1)).and(finish(tx, 2, 7))).await;
    assert_eq!(rig.state().file_size(COLLECTION), u64::MAX);
    rig.commit(|tx| tx.remove_build(BuildId(1))).await;
    assert_eq!((rig.state().file_size(COLLECTION), rig.state().total_file_size()), (7, 7));
}

async fn gauges_follow_the_builds_down_to_zero(site: Site) {
    let (rig, meter) = (Rig::open(&site).await, Meter::default());
    let series = [
        "stored_index_files_size db_name= collection_name= collection_id=1",
        "index_task_count collection_id=1 index_task_status=finished",
        "index_task_count collection_id=1 index_task_status=unissued",
        "task_count collection_id=1 task_type=JobTypeIndexJob task_state=JobStateInit",
    ];
    let read = || {
        let gauges = meter.gauges(rig.meta.store());
        series.map(|name| gauges[&format!("milvus_datacoord_{name}")])
    };
    rig.commit(|tx| populate(tx, 1).and(finish(tx, 1, 64))).await;
    rig.commit(|tx| (2..=3).try_for_each(|id| tx.add_build(build(id, id, 1)))).await;
    assert_eq!(read(), [64.0, 1.0, 2.0, 2.0]);
    rig.commit(|tx| (1..=3).try_for_each(|id| tx.remove_build(BuildId(id)))).await;
    assert_eq!(read(), [0.0; 4]);
}
