//! Stored keys in all the forms that Milvus leaves them in.

use std::collections::BTreeMap;

use crate::support::*;

on_each_backend!(
    similar_ids_and_neighbouring_keys_are_kept_apart,
    inline_lists_win_and_move_to_keys,
    logs_by_path_and_empty_values_load,
    a_manifest_needs_no_logs_or_positions,
    orphan_logs_are_listed_and_never_adopted,
    unknown_fields_and_numbers_survive_updates,
    extreme_numbers_survive,
);

/// Field 999 with the bytes `future`.
const FUTURE: &[u8] = b"\xBA\x3E\x06future";

fn by_path(field: i64, log: i64) -> FieldBinlog {
    let log = Binlog {
        log_path: format!("files/7/8/1/{log}"),
        entries_num: 10,
        log_size: 100,
        ..Default::default()
    };
    FieldBinlog::new(FieldId(field), [log])
}

fn inline(id: SegmentId) -> Vec<u8> {
    SegmentInfo { binlogs: vec![by_path(101, 5), by_path(100, 5)], ..info(id, GROWING) }.encode()
}

fn marked<T: Stored>(message: T) -> T {
    T::decode(&[&message.encode(), FUTURE].concat()).unwrap()
}

async fn similar_ids_and_neighbouring_keys_are_kept_apart(site: Site) {
    let neighbours =
        ["s", "snapshot/7/8/1", "stats-task/1"].map(|key| format!("meta/datacoord-meta/{key}"));
    plant(&site, neighbours.clone().map(|key| (key, vec![0xFF]))).await;
    let segment = |id, collection| {
        let info = SegmentInfo::growing(
            SegmentId(id),
            CollectionId(collection),
            PARTITION,
            format!("shard-{collection}"),
        );
        with_logs(info, inserts(1, 1))
    };
    let rig = rig_with(
        &site,
        [segment(1, 1), segment(10, 1), segment(100, 1), segment(2, 10), segment(3, 100)],
    )
    .await;
    rig.commit(|tx| tx.remove(SegmentId(10))).await;
    let rig = rig.reopen().await;
    for (collection, expected) in [(1, &[1, 100][..]), (10, &[2]), (1000, &[])] {
        let builder = Store::builder().with::<SegmentMeta>();
        let snapshot = builder
            .open_collection(rig.kv.clone(), CollectionId(collection))
            .await
            .unwrap()
            .snapshot();
        let part = snapshot.get::<SegmentMeta>().unwrap();
        assert_eq!((ids(part.iter()), part.orphan_logs().count()), (expected.into(), 0));
        assert!(part.iter().all(|segment| segment.logs() == inserts(1, 1)));
    }
    rig.commit(|tx| [1, 2, 3, 100].into_iter().try_for_each(|id| tx.remove(SegmentId(id)))).await;
    assert_eq!(rig.keys("meta/").await, neighbours);
}

async fn inline_lists_win_and_move_to_keys(site: Site) {
    plant(
        &site,
        [
            (record_key(A), inline(A)),
            (log_key(keys::INSERT_LOG, A, 100), list(100, 4, 1).encode()),
            (log_key(keys::INSERT_LOG, A, 102), list(102, 4, 1).encode()),
            (log_key(keys::STATS_LOG, A, 100), list(100, 5, 10).encode()),
        ],
    )
    .await;
    let mut rig = Rig::open(&site).await;
    assert_eq!(get(&rig, A).logs(), inserts(5, 10));
    rig.prove(|tx| tx.seal(A)).await;
    assert_eq!(get(&rig, A).logs(), inserts(5, 10));
    assert_eq!(
        stored(&rig, &record_key(A)).await,
        Some(SegmentInfo { num_of_rows: 10, ..info(A, SEALED) }.encode())
    );
    assert_eq!(
        rig.keys(keys::INSERT_LOG).await,
        [100, 101].map(|field| log_key(keys::INSERT_LOG, A, field))
    );
}

async fn logs_by_path_and_empty_values_load(site: Site) {
    plant(
        &site,
        [
            (record_key(A), info(A, GROWING).encode()),
            (log_key(keys::INSERT_LOG, A, 1), vec![]),
            (log_key(keys::INSERT_LOG, A, 100), by_path(100, 5).encode()),
            (log_key(keys::DELTA_LOG, A, 0), vec![]),
        ],
    )
    .await;
    let mut rig = Rig::open(&site).await;
    let expected = Logs { insert: vec![list(100, 5, 10)], ..Logs::default() };
    assert_eq!((get(&rig, A).logs(), get(&rig, A).rows_in_logs()), (expected.clone(), Some(10)));
    rig.commit_nothing(|tx| tx.add_logs(A, expected)).await.unwrap();
    rig.prove(|tx| tx.seal(A)).await;
    rig.prove(|tx| tx.remove(A)).await;
    assert_eq!(rig.keys("meta/").await, [""; 0]);
}

async fn a_manifest_needs_no_logs_or_positions(site: Site) {
    let mut rig = Rig::open(&site).await;
    rig.prove(|tx| tx.add(manifest(A))).await;
    let segment = get(&rig, A);
    assert_eq!((segment.full_info(), segment.size(), segment.deletes()), (manifest(A), 720, 2));
    rig.prove(|tx| tx.update(A, |info| info.stats.as_mut().unwrap().insert_binlog_size = 1)).await;
    assert_eq!((rig.state().usage().size, rig.keys("meta/").await), (21, vec![record_key(A)]));
}

async fn orphan_logs_are_listed_and_never_adopted(site: Site) {
    plant(&site, [A, B].map(|id| (log_key(keys::DELTA_LOG, id, 0), list(0, 9, 1).encode()))).await;
    let mut rig = Rig::open(&site).await;
    assert_eq!((rig.state().len(), rig.state().orphan_logs().count()), (0, 2));
    rig.prove(|tx| tx.add(info(A, GROWING))).await;
    let key = SegmentKey::of(&info(B, GROWING));
    assert_eq!(rig.state().orphan_logs().collect::<Vec<_>>(), [(key, deletes(9, 1))]);
    rig.prove(|tx| tx.remove_orphan_logs(key)).await;
    rig.commit_nothing(|tx| tx.remove_orphan_logs(SegmentKey { segment: A, ..key })).await.unwrap();
    assert_eq!(rig.keys("meta/").await, [record_key(A)]);
}

async fn unknown_fields_and_numbers_survive_updates(site: Site) {
    let record = marked(SegmentInfo {
        level: SegmentLevel(9),
        dml_position: Some(marked(position(5))),
        ..info(A, GROWING)
    });
    let mut deltas = marked(FieldBinlog::new(FieldId(0), [marked(Binlog::new(LogId(1), 1, 1))]));
    let (strange, deltas_key) = (info(B, SegmentState(99)), log_key(keys::DELTA_LOG, A, 0));
    plant(
        &site,
        [
            (record_key(A), record.encode()),
            (deltas_key.clone(), deltas.encode()),
            (record_key(B), strange.encode()),
        ],
    )
    .await;
    let rig = Rig::open(&site).await;
    rig.commit(|tx| {
        tx.seal(A)
            .and(tx.add_logs(A, deletes(2, 1)))
            .and(tx.update(B, |info| info.is_sorted = true))
    })
    .await;

    deltas.binlogs.extend(list(0, 2, 1).binlogs);
    for (key, expected, marks) in [
        (record_key(A), SegmentInfo { state: SEALED, ..record }.encode(), 2),
        (deltas_key, deltas.encode(), 2),
        (record_key(B), SegmentInfo { is_sorted: true, ..strange }.encode(), 0),
    ] {
        let bytes = stored(&rig, &key).await.unwrap();
        assert_eq!(bytes.windows(FUTURE.len()).filter(|window| *window == FUTURE).count(), marks);
        assert_eq!(bytes, expected, "{key}");
    }
}

async fn extreme_numbers_survive(site: Site) {
    let huge = |id| Binlog {
        timestamp_from: Timestamp::MAX,
        ..Binlog::new(LogId(id), i64::MAX, i64::MAX)
    };
    let files = [huge(i64::MAX), huge(1)];
    let logs = Logs {
        insert: vec![FieldBinlog::new(FieldId(i64::MAX), files.clone())],
        ..Logs::deltas(files)
    };
    let both = [A, SegmentId(i64::MAX)];
    let infos = both.map(|id| {
        with_logs(SegmentInfo { num_of_rows: i64::MAX, ..info(id, FLUSHED) }, logs.clone())
    });
    let rig = rig_with(&site, infos.clone()).await.reopen().await;
    assert_eq!(both.map(|id| get(&rig, id).full_info()), infos);
    rig.commit(|tx| tx.remove(A)).await;
    assert_eq!(rig.state().usage().rows, i64::MAX);
}

/// In memory only, since RocksDB cannot be watched.
#[tokio::test]
async fn a_follower_keeps_up_with_an_id_that_moves() {
    let site = Site::memory();
    let rig = rig_with(&site, [with_logs(info(A, FLUSHED), inserts(1, 1))]).await;
    let follower = Store::builder().with::<SegmentMeta>().follow(rig.kv.clone()).await.unwrap();
    let (_, mut feed) = follower.subscribe(8);
    for (partition, logs) in
        [(9, Logs::default()), (1, Logs::default()), (5, inserts(2, 1)), (2, inserts(3, 1))]
    {
        let moved = SegmentInfo { partition_id: PartitionId(partition), ..info(A, FLUSHED) };
        rig.commit(|tx| tx.remove(A).and(tx.add(with_logs(moved, logs)))).await;
        assert_eq!(feed.next().await.unwrap().after.get::<SegmentMeta>().unwrap(), &rig.state());
    }
}

#[test]
fn puts_and_deletes_in_any_order_match_a_bulk_load() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut state, mut latest) = (SegmentMeta::default(), BTreeMap::new());
    for step in 0..1500 {
        let (id, field) = (SegmentId(rng.i64(1..4)), rng.i64(100..102));
        let family =
            [keys::INSERT_LOG, keys::STATS_LOG, keys::DELTA_LOG, keys::BM25_LOG][rng.usize(..4)];
        let moved = SegmentInfo {
            insert_channel: "other".into(),
            compaction_from: vec![UNKNOWN],
            ..info(id, DROPPED)
        };
        let (key, value) = match rng.u8(..7) {
            0 => (record_key(id), inline(id)),
            1 => (record_key(id), manifest(id).encode()),
            2 => (record_key(id), moved.encode()),
            3 => (record_key(id), info(id, FLUSHED).encode()),
            4 => (log_key(family, id, field), vec![]),
            5 => (log_key(family, id, field), by_path(field, 3).encode()),
            _ => (log_key(family, id, field), marked(list(field, 4, 2)).encode()),
        };
        let value = (rng.u8(..3) > 0).then_some(value);
        state.apply(&key, value.as_deref()).unwrap();
        latest.insert(key, value);

        let mut pairs: Vec<_> =
            latest.iter().filter_map(|(key, value)| Some((&**key, value.as_deref()?))).collect();
        rng.shuffle(&mut pairs);
        let loader = SegmentMeta::loader();
        for run in pairs.chunks(rng.usize(1..8)) {
            loader.add(run, &mut |key, reason| panic!("{key}: {reason}"));
        }
        assert_eq!(loader.finish(&mut |key, _| panic!("{key}")), state, "step {step}");
    }
}
