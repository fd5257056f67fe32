//! Refusals, each of which must change nothing.

use segmeta_store::{Error, Result};

use crate::support::*;

on_each_backend!(
    unknown_ids_are_not_found,
    only_legal_transitions_pass,
    bad_records_are_refused,
    bad_logs_are_refused,
    a_swallowed_error_leaves_no_half_batch,
    undecodable_values_name_their_key,
);

async fn unknown_ids_are_not_found(site: Site) {
    let rig = Rig::open(&site).await;
    let edits: [fn(&mut SegmentEditor<'_>) -> Result<()>; 15] = [
        |tx| tx.update(UNKNOWN, |_| ()),
        |tx| tx.ensure(&[UNKNOWN], &Filter::new()),
        |tx| tx.seal(UNKNOWN),
        |tx| tx.drop_segments(&[UNKNOWN]),
        |tx| tx.retire(&[UNKNOWN]),
        |tx| tx.drop_if_empty(UNKNOWN),
        |tx| tx.set_level(UNKNOWN, L2),
        |tx| tx.revert_level(UNKNOWN),
        |tx| tx.set_stats_version(UNKNOWN, PlanId(1)),
        |tx| tx.revert_stats_version(UNKNOWN),
        |tx| tx.set_imported_rows(UNKNOWN, 1),
        |tx| tx.advance(UNKNOWN, position(1), 1),
        |tx| tx.add_logs(UNKNOWN, inserts(1, 1)),
        |tx| tx.replace_logs(UNKNOWN, inserts(1, 1)),
        |tx| {
            tx.report_flush(FlushReport {
                segment: UNKNOWN,
                position: position(1),
                ..Default::default()
            })
        },
    ];
    for edit in edits {
        assert_fails!(rig.commit_nothing(edit).await, NotFound);
    }
}

async fn only_legal_transitions_pass(site: Site) {
    let rig = Rig::open(&site).await;
    for (from, onward) in [
        (GROWING, &[SEALED, FLUSHING, FLUSHED, DROPPED][..]),
        (SEALED, &[FLUSHING, FLUSHED, DROPPED]),
        (FLUSHING, &[FLUSHED, DROPPED]),
        (IMPORTING, &[FLUSHED, DROPPED]),
        (FLUSHED, &[DROPPED]),
        (DROPPED, &[]),
    ] {
        for &to in SegmentState::ALL.iter().filter(|to| **to != from) {
            rig.commit(|tx| tx.remove(A).and(tx.add(info(A, from)))).await;
            if onward.contains(&to) {
                rig.commit(|tx| tx.set_state(A, to)).await;
                assert_eq!(get(&rig, A).state(), to);
            } else {
                assert_fails!(
                    rig.commit_nothing(|tx| tx.set_state(A, to)).await,
                    IllegalTransition
                );
            }
        }
    }
    assert_fails!(rig.commit_nothing(|tx| tx.retire(&[A])).await, IllegalTransition);
    assert_fails!(rig.commit_nothing(|tx| tx.set_level(A, L0)).await, IllegalTransition);
}

async fn bad_records_are_refused(site: Site) {
    let first = SegmentInfo {
        dml_position: Some(position(9)),
        compaction_from: vec![B],
        ..info(A, FLUSHED)
    };
    let rig = rig_with(&site, [first.clone()]).await;
    let add = async |mut info: SegmentInfo, spoil: fn(&mut SegmentInfo)| {
        spoil(&mut info);
        rig.commit_nothing(|tx| tx.add(info)).await
    };
    for name in ["", "a/b", "..", "a\n", &"x".repeat(256)] {
        let named = SegmentInfo::growing(B, COLLECTION, PARTITION, name);
        assert_fails!(add(named, |_| ()).await, InvalidChannel);
    }
    let faults: [fn(&mut SegmentInfo); 8] = [
        |info| info.id = SegmentId(0),
        |info| info.collection_id = CollectionId(-1),
        |info| info.partition_id = PartitionId::ALL,
        |info| info.num_of_rows = -1,
        |info| info.compacted = true,
        |info| info.compaction_from = vec![B],
        |info| info.compaction_from = vec![A],
        |info| (info.id, info.partition_id, info.compaction_from) = (C, PartitionId(9), vec![A]),
    ];
    for fault in faults {
        assert_fails!(add(info(B, FLUSHED), fault).await, Invalid);
    }
    for fault in faults.into_iter().take(5) {
        assert_fails!(rig.commit_nothing(|tx| tx.update(A, fault)).await, Invalid);
    }
    assert_fails!(add(info(B, SegmentState(99)), |_| ()).await, Invalid);
    assert_fails!(
        add(info(B, FLUSHED), |info| info.collection_id = CollectionId(9)).await,
        Conflict
    );
    assert_fails!(add(first.clone(), |info| info.partition_id = PartitionId(9)).await, Conflict);
    assert_fails!(add(first, |info| info.compaction_from.clear()).await, Conflict);
    assert_fails!(
        rig.commit_nothing(|tx| tx.add_level_zero(A, COLLECTION, PARTITION, CHANNEL)).await,
        Conflict
    );
    assert_fails!(
        rig.commit_nothing(|tx| tx.update(A, |info| info.dml_position = Some(position(8)))).await,
        Conflict
    );
    assert_fails!(rig.commit_nothing(|tx| tx.advance(A, MsgPosition::default(), 1)).await, Invalid);
    assert_fails!(
        rig.commit_nothing(|tx| tx.ensure(&[A], &Filter::new().states([GROWING]))).await,
        Conflict
    );
}

async fn bad_logs_are_refused(site: Site) {
    let level_zero = SegmentInfo { level: L0, ..info(B, FLUSHED) };
    let rig =
        rig_with(&site, [with_logs(info(A, FLUSHED), inserts(1, 1)), level_zero, info(C, DROPPED)])
            .await;
    let by_path = Binlog { log_path: "files/5".into(), ..Binlog::new(LogId(5), 1, 1) };
    for log in [
        by_path,
        Binlog::new(LogId(0), 1, 1),
        Binlog::new(LogId(5), -1, 1),
        Binlog::new(LogId(5), 1, -1),
    ] {
        let logs = || Logs::deltas([log.clone()]);
        assert_fails!(rig.commit_nothing(|tx| tx.add_logs(A, logs())).await, Invalid);
        assert_fails!(rig.commit_nothing(|tx| tx.replace_logs(A, logs())).await, Invalid);
        assert_fails!(
            rig.commit_nothing(|tx| tx.add(with_logs(info(UNKNOWN, FLUSHED), logs()))).await,
            Invalid
        );
    }
    assert_fails!(
        rig.commit_nothing(|tx| tx.update(A, |info| inserts(2, 1).put_into(info))).await,
        Invalid
    );
    assert_fails!(
        rig.commit_nothing(|tx| tx.update(A, |info| info.num_of_rows = -1)).await,
        Invalid
    );
    assert_fails!(rig.commit_nothing(|tx| tx.add_logs(B, inserts(2, 1))).await, Invalid);
    assert_fails!(rig.commit_nothing(|tx| tx.add_logs(C, deletes(2, 1))).await, Conflict);
}

async fn a_swallowed_error_leaves_no_half_batch(site: Site) {
    let rig = rig_with(&site, [info(A, FLUSHED), info(B, GROWING), info(C, GROWING)]).await;
    let swallowed = rig.commit_nothing(|tx| {
        assert_fails!(tx.drop_segments(&[A, UNKNOWN]), NotFound);
        assert_fails!(tx.retire(&[A, B]), IllegalTransition);
        assert_fails!(
            tx.update_where(&Filter::new().ids([B, C]), |info| info.max_row_num =
                5 - 2 * info.id.0),
            Invalid
        );
        Ok(())
    });
    swallowed.await.unwrap();
}

async fn undecodable_values_name_their_key(site: Site) {
    plant(&site, [(record_key(A), info(A, FLUSHED).encode())]).await;
    let unnamed = Logs::deltas([Binlog { log_path: "files/none".into(), ..Default::default() }]);
    let twin = SegmentInfo { partition_id: PartitionId(9), ..info(A, FLUSHED) };
    for (key, value) in [
        (record_key(B), vec![0xFF]),
        (record_key(B), info(C, FLUSHED).encode()),
        (record_key(B), with_logs(info(B, FLUSHED), unnamed.clone()).encode()),
        (format!("{}7/9/1", keys::SEGMENT), twin.encode()),
        (format!("{}7/8/two", keys::SEGMENT), info(B, FLUSHED).encode()),
        (log_key(keys::INSERT_LOG, A, 100), vec![0xFF]),
        (log_key(keys::INSERT_LOG, A, 100), list(101, 1, 1).encode()),
        (log_key(keys::DELTA_LOG, B, 0), unnamed.delta[0].encode()),
    ] {
        let (kv, whole) = (site.kv().await, format!("by-dev/{key}"));
        plant(&site, [(key.clone(), value.clone())]).await;
        match SegmentMeta::open(kv.clone()).await {
            Err(Error::Corrupt { key, .. }) => assert_eq!(key, whole),
            other => panic!("{key}: {other:?}"),
        }
        let tolerant = Store::builder().with::<SegmentMeta>().tolerant().open_read_only(kv.clone());
        let snapshot = tolerant.await.unwrap().snapshot();
        let before = snapshot.get::<SegmentMeta>().unwrap();
        assert_eq!((ids(before.iter()), snapshot.undecodable().len()), (vec![1], 1));

        let mut state = before.clone();
        assert!(state.apply(&key, Some(&value)).is_err());
        assert_eq!(&state, before);
        kv.write_non_atomically(vec![Write::delete(whole)]).await.unwrap();
    }
}
