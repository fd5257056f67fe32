//! Filters, lineage, totals, gauges and the feed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use segmeta_store::Change;
use segmeta_testkit::Meter;

use crate::support::*;

on_each_backend!(
    every_condition_of_a_filter_counts,
    lineage_is_many_to_many,
    totals_and_gauges_follow_each_commit,
    the_feed_gives_typed_changes_in_order,
    a_lookup_visits_only_what_it_returns,
);

fn in_collection(id: i64, collection: i64, state: SegmentState) -> SegmentInfo {
    let channel = format!("shard-{collection}");
    SegmentInfo {
        state,
        ..SegmentInfo::growing(SegmentId(id), CollectionId(collection), PARTITION, channel)
    }
}

async fn every_condition_of_a_filter_counts(site: Site) {
    let rig = rig_with(
        &site,
        [
            info(A, DROPPED),
            SegmentInfo {
                compaction_from: vec![A],
                level: SegmentLevel::Legacy,
                ..info(B, FLUSHED)
            },
            SegmentInfo { partition_id: PartitionId(9), level: L2, ..info(C, FLUSHING) },
            in_collection(4, 70, GROWING),
        ],
    )
    .await;
    let (state, all) = (rig.state(), Filter::new);
    for (row, (filter, expected)) in [
        (all(), &[1, 2, 3, 4][..]),
        (all().ids([]), &[]),
        (all().ids([A, B, UNKNOWN]).ids([B, C]), &[2]),
        (all().child_of(A), &[2]),
        (all().child_of(A).states([GROWING]), &[]),
        (all().collection(COLLECTION), &[1, 2, 3]),
        (all().collection(CollectionId(0)), &[]),
        (all().collection(COLLECTION).collection(CollectionId(70)), &[]),
        (all().collection(COLLECTION).states([FLUSHING]), &[3]),
        (all().channel(""), &[]),
        (all().channel(CHANNEL).partition(PARTITION), &[1, 2]),
        (all().partition(PARTITION).healthy(), &[2, 4]),
        (all().flush_state(), &[2, 3]),
        (all().states([DROPPED, GROWING]).healthy(), &[4]),
        (all().level(L1), &[1, 2, 4]),
        (all().matching(|segment| segment.id() > B), &[3, 4]),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(ids(state.select(&filter)), expected, "row {row}");
    }
}

async fn lineage_is_many_to_many(site: Site) {
    let child = |id, parents: &[SegmentId]| SegmentInfo {
        compaction_from: parents.into(),
        ..info(SegmentId(id), FLUSHED)
    };
    let rig = rig_with(
        &site,
        [
            info(A, FLUSHED),
            info(B, FLUSHED),
            child(3, &[A, B]),
            child(4, &[A, B]),
            child(5, &[B, B]),
        ],
    )
    .await;
    let children = |rig: &Rig| [A, B, C].map(|id| ids(rig.state().children(id)));
    rig.commit(|tx| tx.retire(&[A, B]).and(tx.set_level(C, L2))).await;
    assert_eq!(children(&rig), [vec![3, 4], vec![3, 4, 5], vec![]]);
    let rig = rig.reopen().await;
    rig.commit(|tx| [A, C, SegmentId(5)].into_iter().try_for_each(|id| tx.remove(id))).await;
    assert_eq!(children(&rig.reopen().await), [vec![4], vec![4], vec![]]);
}

async fn totals_and_gauges_follow_each_commit(site: Site) {
    let rig = rig_with(
        &site,
        [
            with_logs(info(A, FLUSHED), inserts(1, 10)),
            with_logs(SegmentInfo { is_importing: true, ..info(B, IMPORTING) }, inserts(1, 5)),
            with_logs(
                SegmentInfo { level: L0, partition_id: PartitionId::ALL, ..info(C, FLUSHED) },
                deletes(1, 4),
            ),
        ],
    )
    .await;
    let meter = Meter::default();
    let gauges = || {
        let gauges = meter.gauges(rig.meta.store());
        [
            "segment_num segment_state=Flushed segment_level=L1 segment_is_sorted=false",
            "segment_num segment_state=Dropped segment_level=L2 segment_is_sorted=false",
            "stored_rows_num db_name= collection_id=7 collection_name= segment_state=Flushed",
            "stored_binlog_size db_name= collection_id=7 segment_state=Flushed",
            "segment_binlog_file_count collection_id=7",
            "l0_delete_entries_num db_name= collection_id=7",
        ]
        .map(|name| gauges.get(&format!("milvus_datacoord_{name}")).map(|value| *value as i64))
    };
    let Usage { segments, rows, size, level_zero_deletes, .. } = rig.state().usage();
    assert_eq!((segments, rows, size, level_zero_deletes), (3, 15, 400, 4));
    assert_eq!(gauges(), [Some(1), None, Some(10), Some(400), Some(7), Some(4)]);

    rig.commit(|tx| tx.set_level(A, L2).and(tx.retire(&[A, C]))).await;
    rig.commit(|tx| tx.update(B, |info| info.is_importing = false)).await;
    let Usage { segments, rows, size, level_zero_deletes, .. } = rig.state().usage();
    assert_eq!((segments, rows, size, level_zero_deletes), (1, 5, 300, 0));
    assert_eq!(gauges(), [0, 1, 0, 0, 3, 0].map(Some));
}

#[test]
fn a_flushed_segments_files_are_counted_once_and_only_when_durable() {
    for site in [Site::memory(), Site::rocksdb()] {
        let meter = Meter::default();
        let samples = || {
            ["insert_file", "stat_file", "delete_file"].map(|kind| {
                meter.samples(&format!("milvus_flushed_segment_file_num segment_file_type={kind}"))
            })
        };
        let report = |stage| FlushReport {
            segment: A,
            logs: inserts(1, 10),
            rows: 10,
            start_position: None,
            position: position(5),
            stage,
        };
        meter.run(async {
            let rig = rig_with(&site, [info(A, GROWING)]).await;
            rig.commit(|tx| tx.report_flush(report(FlushStage::Partial))).await;
            rig.kv.inject(segmeta_kv::Fault::Refuse);
            assert_fails!(
                rig.meta.commit(|tx| tx.report_flush(report(FlushStage::Final))).await,
                Backend
            );
            assert!(samples().iter().all(Vec::is_empty));
            for _ in 0..2 {
                rig.commit(|tx| tx.report_flush(report(FlushStage::Final))).await;
            }
        });
        assert_eq!(samples(), [[2.0], [1.0], [0.0]]);
    }
}

async fn the_feed_gives_typed_changes_in_order(site: Site) {
    let rig = rig_with(&site, [info(B, GROWING)]).await;
    let (snapshot, mut feed) = rig.meta.store().subscribe(8);
    assert_eq!(ids(snapshot.get::<SegmentMeta>().unwrap().iter()), [2]);
    rig.commit(|tx| tx.add(info(A, GROWING))).await;
    let before = get(&rig, A);
    rig.commit(|tx| tx.add_logs(A, deletes(1, 1))).await;
    let after = get(&rig, A);
    rig.commit(|tx| tx.remove(A)).await;
    for change in [
        Change::Added(before.clone()),
        Change::Updated { before, after: after.clone() },
        Change::Removed(after),
    ] {
        assert_eq!(feed.next().await.unwrap().changes::<SegmentMeta>().unwrap(), [change]);
    }
}

async fn a_lookup_visits_only_what_it_returns(site: Site) {
    let others = (100..600).map(|id| in_collection(id, id, FLUSHED));
    let settled = (10..90).map(|id| info(SegmentId(id), if id < 20 { FLUSHED } else { DROPPED }));
    let child = SegmentInfo { compaction_from: vec![SegmentId(20)], ..info(A, GROWING) };
    let rig = rig_with(&site, others.chain(settled).chain([child])).await;
    let (state, visits) = (rig.state(), Arc::new(AtomicU64::new(0)));
    let counted = || {
        let visits = visits.clone();
        Filter::new().matching(move |_| {
            visits.fetch_add(1, Relaxed);
            true
        })
    };
    for (row, (filter, expected)) in [
        (counted().collection(CollectionId(100)), 1),
        (counted().collection(COLLECTION).healthy(), 11),
        (counted().channel(CHANNEL).states([DROPPED]), 70),
        (counted().channel(CHANNEL).states([GROWING]), 1),
        (counted().states([GROWING]).healthy(), 1),
        (counted().child_of(SegmentId(20)), 1),
    ]
    .into_iter()
    .enumerate()
    {
        let found = state.select(&filter).count() as u64;
        assert_eq!((found, visits.swap(0, Relaxed)), (expected, expected), "row {row}");
    }
    let has_room = |_: &Segment, _| visits.fetch_add(1, Relaxed) == 0;
    let allocation = rig.meta.allocate(&CHANNEL.into(), PARTITION, 1, Timestamp(1), has_room);
    assert_eq!((allocation.unwrap().unwrap().segment, visits.load(Relaxed)), (A, 1));
}
