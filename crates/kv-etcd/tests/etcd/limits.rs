//! Commits at and beyond what one request can hold.

use futures::FutureExt;
use segmeta_index::IndexMeta;
use segmeta_model::*;
use segmeta_segment::{Filter, FlushReport, FlushStage, Logs, SegmentMeta};
use segmeta_store::MetaStore;

use crate::support::*;

/// `count` puts whose sizes add up to exactly `bytes`.
fn filling(prefix: &str, count: usize, bytes: usize) -> Txn {
    let write = |number| {
        let key = format!("{prefix}{number:06}");
        let share = bytes / count + usize::from(number < bytes % count);
        Write::put(key.clone(), vec![b'v'; share - Write::delete(key).size()])
    };
    Txn::new((0..count).map(write))
}

async fn assert_limits_are_exact(etcd: &Etcd, kv: &EtcdKv, flat: usize) {
    let Limits { max_writes, max_bytes } = kv.limits();
    for count in [1, flat, flat + 1, max_writes] {
        let (prefix, before) = (format!("{count}/"), revision(etcd).await as u64);
        let over = kv.commit(filling(&prefix, count, max_bytes + 1)).await;
        assert_matches!(over, Err(KvError::TooLarge(_)));
        let guard = Guard::absent("nothing");
        let full = filling(&prefix, count, max_bytes - guard.size()).when(guard);
        let refused = Txn { guards: vec![Guard::equals("x", "y")], ..full.clone() };
        assert_eq!(kv.commit(refused).await, Err(KvError::GuardFailed));
        assert_eq!(kv.commit(full).await, Ok(Revision(before + 1)));

        let mut pages = kv.watch(KeyRange::prefix(prefix), Revision(before)).await.unwrap();
        let page = soon(pages.try_next()).await.unwrap().unwrap();
        assert_eq!((page.revision(), page.iter().len()), (Revision(before + 1), count));
    }
    let over = kv.commit(filling("over/", max_writes + 1, max_bytes)).await;
    assert_matches!(over, Err(KvError::TooLarge(_)));
}

#[tokio::test]
async fn whatever_fits_the_default_limits_is_one_revision() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    assert_eq!(kv.limits().max_writes, 4096);
    assert_limits_are_exact(&etcd, &kv, 128).await;
}

#[tokio::test]
async fn servers_with_other_limits_work_once_those_are_given() {
    for (operations, bytes) in [(9, 64 << 10), (140, 5 << 20)] {
        let flags = [format!("--max-txn-ops={operations}"), format!("--max-request-bytes={bytes}")];
        let etcd = Etcd::start_with(1, &[&flags[0], &flags[1]]);
        let settings = config(etcd.endpoints()).server_limits(operations, bytes);
        let kv = EtcdKv::connect(settings).await.unwrap();
        assert_limits_are_exact(&etcd, &kv, operations).await;
        let owner = builder().open(kv.clone()).await.unwrap();
        mark(&owner, 0..200, &"t".repeat(500)).await.unwrap();
        assert!(stored(&kv).await == labels(&owner));
    }
}

#[tokio::test]
async fn a_server_with_lower_limits_than_given_says_too_large() {
    let etcd = Etcd::start_with(1, &["--max-txn-ops=16", "--max-request-bytes=65536"]);
    let kv = connect(&etcd).await;
    for (count, bytes) in [(17, 2000), (129, 20_000), (1, 100_000), (1, 1_000_000)] {
        assert_matches!(kv.commit(filling("key", count, bytes)).await, Err(KvError::TooLarge(_)));
    }
    assert_eq!(revision(&etcd).await, 1);
}

#[tokio::test]
async fn a_wide_segment_is_flushed_and_a_large_channel_dropped() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    let segments = SegmentMeta::open(kv.clone()).await.unwrap();
    let growing =
        |id| SegmentInfo::growing(SegmentId(id), CollectionId(1), PartitionId(2), "shard");
    segments.commit(|tx| (1..=5000).try_for_each(|id| tx.add(growing(id)))).await.unwrap();
    let list = |field| FieldBinlog::new(FieldId(field), [Binlog::new(LogId(1), 10, 100)]);
    let report = FlushReport {
        segment: SegmentId(1),
        logs: Logs { insert: (100..300).map(list).collect(), ..Logs::default() },
        rows: 10,
        position: MsgPosition::new("shard", "offset", Timestamp(1)),
        stage: FlushStage::Final,
        ..FlushReport::default()
    };
    segments.commit(|tx| tx.report_flush(report)).await.unwrap();
    segments.commit(|tx| tx.drop_where(Filter::new().channel("shard"))).await.unwrap();

    let reader = Store::builder().with::<SegmentMeta>().open_read_only(kv).await.unwrap();
    let found = reader.handle::<SegmentMeta>().unwrap().snapshot();
    assert_eq!(found.count_by_state(SegmentState::Dropped), 5000);
    assert_eq!(found.require(SegmentId(1)).unwrap().logs().insert.len(), 200);
}

#[tokio::test]
async fn an_index_goes_with_its_thousand_builds_in_one_revision() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    let indexes = IndexMeta::open(kv.clone()).await.unwrap();
    let (collection_id, index_id) = (CollectionId(1), IndexId(4));
    let index_info = IndexInfo {
        collection_id,
        index_id,
        field_id: FieldId(101),
        index_name: "by_vector".into(),
        ..Default::default()
    };
    let build = |id| SegmentIndex {
        collection_id,
        index_id,
        partition_id: PartitionId(2),
        segment_id: SegmentId(id),
        build_id: BuildId(id),
        ..Default::default()
    };
    indexes
        .commit(|tx| tx.add_definition(FieldIndex { index_info, ..Default::default() }))
        .await
        .unwrap();
    indexes.commit(|tx| (1..=1000).try_for_each(|id| tx.add_build(build(id)))).await.unwrap();
    let keys = async || kv.read(KeyRange::prefix("by-dev/meta/")).await.unwrap().len();
    let before = revision(&etcd).await;
    assert_eq!(keys().await, 1001);
    let removal = indexes.commit(|tx| {
        tx.remove_definition(index_id)?;
        (1..=1000).try_for_each(|id| tx.remove_build(BuildId(id)))
    });
    removal.await.unwrap();
    assert_eq!((keys().await, revision(&etcd).await), (0, before + 1));
}

#[tokio::test]
async fn large_records_are_stored_and_an_oversized_one_is_named() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    let owner = builder().open(kv.clone()).await.unwrap();
    mark(&owner, 0..64, &"t".repeat(50_000)).await.unwrap();
    let before = revision(&etcd).await;
    let refused = mark(&owner, [77], &"t".repeat(1536 << 10)).await;
    let Err(Error::TooLarge { key, bytes, limit }) = refused else { panic!("{refused:?}") };
    assert_eq!((key.as_str(), revision(&etcd).await), ("by-dev/toy/labels/1/77", before));
    mark(&owner, [77], &"t".repeat((1536 << 10) - (bytes - limit))).await.unwrap();
    assert!(stored(&kv).await == labels(&owner));
}

/// Crashes a commit of `records` labels after each of its `requests` in turn.
async fn crash_everywhere(records: usize, bytes: usize, sealed_after: usize, requests: usize) {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    for sent in 1..=requests {
        let root = format!("root{sent}");
        let (builder, faulty) = (builder().root(&root), FaultyKv::new(kv.clone()));
        let owner = builder.clone().open(faulty.clone()).await.unwrap();
        let follower = builder.clone().follow(kv.clone()).await.unwrap();
        let (_, mut feed) = follower.subscribe(64);
        let parts = KeyRange::prefix(format!("{root}/segmeta/store/journal/"));

        faulty.go_down_after(sent);
        let result = mark(&owner, 0..records as i64, &"t".repeat(bytes)).await;
        owner.close().await;
        assert_eq!(result.is_ok(), sent >= sealed_after);
        assert_eq!(kv.read(parts.clone()).await.unwrap().is_empty(), sent == requests);
        let expected = if result.is_ok() { records } else { 0 };
        let reader = builder.open_read_only(kv.clone()).await.unwrap();
        assert_eq!(count(&reader.snapshot()), expected);

        soon(follower.promote()).await.unwrap();
        while let Some(Ok(update)) = feed.next().now_or_never() {
            assert!([0, expected].contains(&count(&update.after)));
        }
        assert!(labels(&follower) == labels(&reader));
        let applied = kv.read(KeyRange::prefix(format!("{root}/toy/"))).await.unwrap();
        assert_eq!((applied.len(), kv.read(parts).await.unwrap().len()), (expected, 0));
    }
}

#[tokio::test]
async fn a_journal_of_many_writes_is_whole_wherever_it_crashes() {
    crash_everywhere(4096, 1, 1, 4).await;
}

#[tokio::test]
async fn a_journal_of_many_bytes_is_whole_wherever_it_crashes() {
    crash_everywhere(34, 50_000, 2, 5).await;
}
