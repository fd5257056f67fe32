//! Every update, against store faults and repeats.

use std::time::Duration;

use segmeta_testkit::START;

use crate::support::*;

on_each_backend!(
    a_segment_lives_and_dies,
    fields_change_and_revert,
    many_segments_change_at_once,
    only_changed_keys_are_written,
    an_overruled_update_writes_nothing,
    stored_totals_follow_the_logs,
);

async fn a_segment_lives_and_dies(site: Site) {
    let mut rig = Rig::open(&site).await;
    rig.prove(|tx| tx.add(info(A, GROWING))).await;
    rig.prove(|tx| {
        tx.set_start_positions(&[
            (UNKNOWN, position(1)),
            (A, position(5)),
            (A, MsgPosition::default()),
        ])
    })
    .await;
    rig.prove(|tx| tx.advance(A, position(20), 4)).await;
    rig.commit_nothing(|tx| tx.advance(A, position(10), 2)).await.unwrap();
    let segment = get(&rig, A);
    assert_eq!(
        (segment.start_time(), segment.dml_time(), segment.rows()),
        (Some(Timestamp(5)), Some(Timestamp(20)), 4)
    );

    rig.prove(|tx| tx.add_logs(A, inserts(1, 10))).await;
    rig.prove(|tx| tx.seal(A)).await;
    rig.prove(|tx| tx.set_state(A, FLUSHING)).await;
    rig.prove(|tx| tx.set_state(A, FLUSHED)).await;
    rig.commit_nothing(|tx| tx.add(info(A, GROWING)).and(tx.seal(A)).and(tx.drop_if_empty(A)))
        .await
        .unwrap();
    rig.prove(|tx| tx.add_logs(A, deletes(2, 3))).await;
    let segment = get(&rig, A);
    assert_eq!(
        (segment.state(), segment.rows(), segment.deletes(), segment.size()),
        (FLUSHED, 10, 3, 400)
    );
    assert!(
        segment.has_log(LogKind::Delta, LogId(2)) && !segment.has_log(LogKind::Stats, LogId(2))
    );

    let fewer =
        Logs { insert: vec![list(100, 3, 6)], bm25: vec![list(102, 4, 6)], ..Logs::default() };
    rig.prove(|tx| tx.replace_logs(A, fewer.clone())).await;
    assert_eq!((get(&rig, A).logs(), get(&rig, A).rows()), (fewer, 6));
    assert_eq!(
        rig.keys("meta/").await,
        [log_key(keys::INSERT_LOG, A, 100), log_key(keys::BM25_LOG, A, 102), record_key(A)]
    );

    rig.prove(|tx| tx.retire(&[A])).await;
    rig.clock.advance(Duration::from_secs(1));
    rig.commit_nothing(|tx| tx.drop_segments(&[A])).await.unwrap();
    let segment = get(&rig, A);
    assert_eq!(
        (segment.state(), segment.is_compacted(), segment.dropped_at()),
        (DROPPED, true, START)
    );
    rig.prove(|tx| tx.remove(A)).await;
    assert_eq!((rig.state(), rig.keys("meta/").await), (SegmentMeta::default(), vec![]));
}

async fn fields_change_and_revert(site: Site) {
    let mut rig = rig_with(&site, [SegmentInfo { is_importing: true, ..info(A, IMPORTING) }]).await;
    rig.prove(|tx| tx.set_imported_rows(A, 9)).await;
    rig.prove(|tx| {
        tx.update(A, |info| {
            (info.state, info.is_importing, info.storage_version) = (FLUSHED, false, 2)
        })
    })
    .await;
    let imported =
        SegmentInfo { num_of_rows: 9, max_row_num: 9, storage_version: 2, ..info(A, FLUSHED) };
    assert_eq!(get(&rig, A).info(), imported);

    rig.commit_nothing(|tx| tx.revert_level(A)).await.unwrap();
    rig.prove(|tx| tx.set_level(A, L2)).await;
    rig.prove(|tx| tx.set_stats_version(A, PlanId(5))).await;
    assert_eq!(
        get(&rig, A).info(),
        SegmentInfo {
            level: L2,
            last_level: L1,
            partition_stats_version: PlanId(5),
            ..imported.clone()
        }
    );
    rig.prove(|tx| tx.revert_level(A)).await;
    rig.prove(|tx| tx.revert_stats_version(A)).await;
    assert_eq!(get(&rig, A).info(), SegmentInfo { last_level: L1, ..imported });

    rig.prove(|tx| tx.add_level_zero(B, COLLECTION, PartitionId::ALL, CHANNEL)).await;
    rig.commit_nothing(|tx| tx.drop_if_empty(B)).await.unwrap();
    rig.commit(|tx| tx.add(info(C, FLUSHING))).await;
    rig.prove(|tx| tx.drop_if_empty(C)).await;
    assert_eq!(
        (get(&rig, B).state(), get(&rig, C).state(), get(&rig, C).dropped_at()),
        (FLUSHED, DROPPED, START)
    );
}

async fn many_segments_change_at_once(site: Site) {
    let mut rig = rig_with(&site, (1..=12).map(|id| info(SegmentId(id), GROWING))).await;
    let growing = Filter::new().states([GROWING]);
    assert_eq!(
        rig.prove(|tx| tx.update_where(&growing, |info| info.state = SEALED)).await.len(),
        12
    );
    rig.prove(|tx| tx.drop_segments(&[A, B, A])).await;
    rig.prove_once(|tx| {
        tx.ensure(&[C], &Filter::new().healthy())?;
        tx.drop_segments(&[C])
    })
    .await;
    assert_eq!(rig.prove(|tx| tx.drop_where(Filter::new().channel(CHANNEL))).await.len(), 9);
    assert_eq!(
        rig.state().by_state(DROPPED).filter(|segment| segment.dropped_at() == START).count(),
        12
    );
}

async fn only_changed_keys_are_written(site: Site) {
    let rig = rig_with(&site, [with_logs(info(A, GROWING), inserts(1, 10))]).await;
    let before = rig.kv.traffic().writes;
    rig.commit(|tx| tx.seal(A)).await;
    assert_eq!(rig.kv.traffic().writes - before, 2, "the record and the head");
    rig.commit(|tx| tx.add_logs(A, deletes(2, 1))).await;
    assert_eq!(rig.kv.traffic().writes - before, 2 + 2, "then one list and the head");
}

async fn an_overruled_update_writes_nothing(site: Site) {
    let rig = rig_with(&site, [with_logs(info(A, GROWING), inserts(1, 10))]).await;
    rig.commit_nothing(|tx| tx.update(A, |info| info.num_of_rows = 11)).await.unwrap();
    rig.meta.assume_allocated_until(Timestamp(9)).unwrap();
    rig.commit(|tx| tx.seal(A)).await;
    rig.commit_nothing(|tx| tx.update(A, |info| info.last_expire_time = Timestamp(3)))
        .await
        .unwrap();
}

async fn stored_totals_follow_the_logs(site: Site) {
    let stats = Statistics {
        insert_binlog_size: 200,
        stats_binlog_size: 100,
        insert_binlog_count: 2,
        ..Default::default()
    };
    let counted = SegmentInfo { stats: Some(stats.clone()), ..info(A, FLUSHED) };
    let rig =
        rig_with(&site, [with_logs(counted, inserts(1, 10)), info(B, FLUSHED), manifest(C)]).await;
    let delta = Binlog {
        timestamp_from: Timestamp(4),
        timestamp_to: Timestamp(6),
        ..Binlog::new(LogId(2), 3, 40)
    };
    let more = Logs { bm25: vec![list(102, 3, 10)], ..Logs::deltas([delta]) };
    rig.commit(|tx| tx.add_logs(A, more.clone()).and(tx.add_logs(B, more.clone()))).await;

    let rig = rig.reopen().await;
    let refreshed = Statistics {
        stats_binlog_size: 200,
        delta_binlog_size: 40,
        delete_num_rows: 3,
        delta_binlog_count: 1,
        delta_timestamp_from: Timestamp(4),
        delta_timestamp_to: Timestamp(6),
        ..stats
    };
    assert_eq!((get(&rig, A).info().stats, get(&rig, B).info().stats), (Some(refreshed), None));

    // Quantiles cannot be worked out from the lists, so Milvus must rebuild them.
    rig.commit(|tx| tx.add_logs(A, inserts(4, 5))).await;
    assert_eq!(get(&rig, A).info().stats, None);
    assert_fails!(rig.commit_nothing(|tx| tx.add_logs(C, more)).await, Invalid);
}
