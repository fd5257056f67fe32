//! Opens copies of `testdata/format-1`. The values here are part of the promise: change the calls as
//! the API changes, but never what they must return.

use std::assert_matches;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use segmeta_backup::{Archive, backup, restore};
use segmeta_coordinator::model::{
    Channel, CollectionId, CompactionTaskState, CompactionType, IndexState, JobState, SegmentId,
    SegmentLevel, SegmentState, StatsSubJob, TaskId, Timestamp,
};
use segmeta_coordinator::object_store::ObjectStoreExt;
use segmeta_coordinator::object_store::memory::InMemory;
use segmeta_coordinator::partition_stats::StatsGroup;
use segmeta_coordinator::{Config, Error, Meta, MetaSnapshot, Trash};
use segmeta_kv::{KeyRange, Kv, KvExt, Revision, Write};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_repair::undo;
use segmeta_testkit::{Site, on_each_backend};
use tempfile::TempDir;

on_each_backend!(
    the_backup_restores_to_the_bytes_of_the_store,
    the_undo_file_brings_both_segments_back,
    the_journal_is_overlaid_and_then_finished,
    the_interrupted_restore_stays_shut_until_it_is_resumed,
);

const ROOT: &str = "by-dev";
const INDEX: i64 = 471534560870400000;
const CLUSTERING: i64 = 471534560870400002;
const CLUSTERED: i64 = 471534560871448580;
const CHECKPOINT: Timestamp = Timestamp(471538335744000008);

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/format-1").join(name)
}

fn copy_of_store() -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(sample("rocksdb")).unwrap().map(Result::unwrap) {
        fs::write(copy.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    copy
}

/// The keys under `prefix`, without it.
async fn keys(kv: &dyn Kv, prefix: &str) -> BTreeMap<String, Vec<u8>> {
    let stored = kv.read(KeyRange::prefix(prefix)).await.unwrap().into_iter();
    stored
        .map(|(key, value)| (str::from_utf8(&key[prefix.len()..]).unwrap().into(), value))
        .collect()
}

async fn sample_keys(prefix: &str) -> BTreeMap<String, Vec<u8>> {
    let copy = copy_of_store();
    keys(&RocksKv::open_read_only(&copy).unwrap(), prefix).await
}

/// Gives `kv` every key of the sample store.
async fn fill(kv: &dyn Kv) {
    let writes = sample_keys("").await.into_iter().map(|(key, value)| Write::put(key, value));
    kv.write_non_atomically(writes.collect()).await.unwrap();
}

async fn read(kv: impl Kv, root: &str) -> segmeta_coordinator::Result<MetaSnapshot> {
    let store = Meta::builder().root(root).open_read_only(kv).await?;
    Ok(Meta::new(store, Config::default())?.snapshot())
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

fn segment_ids(meta: &MetaSnapshot) -> Vec<i64> {
    sorted(meta.segments.iter().map(|segment| segment.id().0))
}

fn assert_whole(meta: &MetaSnapshot) {
    assert_eq!((meta.store.commit_number(), meta.check().errors().count()), (40, 0));
    assert_collection_and_channel(meta);
    assert_segments(meta);
    assert_indexes(meta);
    assert_tasks_and_stats(meta);
    assert_trash(meta);
}

fn assert_collection_and_channel(meta: &MetaSnapshot) {
    let (books, channel) =
        (meta.collections.get(CollectionId(1)).unwrap(), Channel::from("dml_0_1v0"));
    assert_eq!((books.name(), books.is_live(), books.partitions().count()), ("books", true, 1));
    let fields = sorted(books.schema().all_fields().map(|field| field.name.clone()));
    assert_eq!(fields, ["RowID", "Timestamp", "id", "vector"]);
    assert!(meta.channels.is_live(&channel));
    assert_eq!(meta.channels.checkpoint(&channel).unwrap().timestamp, CHECKPOINT);
    let view = meta.recovery_view(&channel).unwrap();
    let served =
        [view.flushed, view.level_zero].map(|list| sorted(list.iter().map(|it| it.id().0)));
    assert_eq!(served, [vec![12, CLUSTERED], vec![15]]);
}

fn assert_segments(meta: &MetaSnapshot) {
    let (dropped, flushed) = (SegmentState::Dropped, SegmentState::Flushed);
    assert_eq!(segment_ids(meta), [11, 12, 14, 15, CLUSTERED]);
    for (id, expected) in [
        (11, (dropped, SegmentLevel::L1, 100, 0, 2400)),
        (12, (flushed, SegmentLevel::L1, 50, 0, 1200)),
        (14, (dropped, SegmentLevel::L1, 0, 0, 0)),
        (15, (flushed, SegmentLevel::L0, 0, 5, 80)),
        (CLUSTERED, (flushed, SegmentLevel::L2, 100, 0, 2400)),
    ] {
        let it = meta.segments.get(SegmentId(id)).unwrap();
        assert_eq!((it.state(), it.level(), it.rows(), it.deletes(), it.size()), expected, "{id}");
    }
    assert_eq!(meta.segments.get(SegmentId(CLUSTERED)).unwrap().parents(), [SegmentId(11)]);
    assert_eq!(files(meta, 12), ["insert_log/1/2/12/100/112", "insert_log/1/2/12/101/112"]);
    assert_eq!(files(meta, 15), ["delta_log/1/-1/15/115"]);
}

fn files(meta: &MetaSnapshot, segment: i64) -> Vec<String> {
    let segment = meta.segments.get(SegmentId(segment)).unwrap();
    sorted(segment.logs().paths(segment.key()).map(|(_, path, _)| path))
}

fn assert_indexes(meta: &MetaSnapshot) {
    let index = &meta.indexes.definition(INDEX.into()).unwrap().index_info;
    assert_eq!((&*index.index_name, index.index_type()), ("by_vector", Some("HNSW")));
    assert_eq!(sorted(meta.indexes.builds().map(|build| build.segment_id.0)), [11, CLUSTERED]);
    for build in meta.indexes.builds() {
        assert_eq!((build.state, build.serialize_size), (IndexState::Finished, 4096));
        assert_eq!(build.index_file_keys, ["graph"]);
    }
}

fn assert_tasks_and_stats(meta: &MetaSnapshot) {
    let task = meta.compactions.get(CLUSTERING.into()).unwrap();
    assert_eq!(
        (task.r#type, task.state),
        (CompactionType::Clustering, CompactionTaskState::Completed)
    );
    assert_eq!(task.result_segments, [SegmentId(CLUSTERED)]);
    let analysis = meta.analyze_tasks.get(task.analyze_task_id).unwrap();
    assert_eq!((analysis.state, &*analysis.centroids_file), (JobState::Finished, "centroids"));
    let group = StatsGroup::new(1.into(), 2.into(), Channel::from("dml_0_1v0"));
    let stats = meta.partition_stats.current(&group).unwrap();
    assert_eq!((stats.version.0, &stats.segment_ids), (CLUSTERING, &task.result_segments));
    let text = meta.stats_tasks.get(TaskId(20)).unwrap();
    let expected = (StatsSubJob::TextIndex, JobState::Init, SegmentId(12));
    assert_eq!((text.sub_job_type, text.state, text.segment_id), expected);
}

fn assert_trash(meta: &MetaSnapshot) {
    let notes: BTreeMap<_, _> = meta.garbage.notes().collect();
    let found: Vec<_> = notes.values().map(|note| (note.trash.clone(), note.not_before)).collect();
    let ids = 471534560870400004..CLUSTERED;
    let logs = ["insert_log/1/2/10/100/110", "insert_log/1/2/10/101/110"].map(String::from);
    let expected = [
        (Trash::Leftovers { owner: "1/2".into(), ids, are_deltas: false }, 1_798_786_800),
        (Trash::Folder("index_files/471534560870400001".into()), 0),
        (Trash::Files(logs.into()), 0),
    ];
    assert_eq!(found, expected);
}

#[tokio::test]
async fn the_store_loads_whole_and_accepts_a_commit() {
    let copy = copy_of_store();
    assert_whole(&read(RocksKv::open_read_only(&copy).unwrap(), ROOT).await.unwrap());

    let meta = Meta::open(RocksKv::open(&copy).unwrap()).await.unwrap();
    assert_whole(&meta.snapshot());
    assert!(meta.timestamp().await.unwrap() > CHECKPOINT);
    let builds = meta.schedule_builds(CollectionId(1)).await.unwrap();
    assert!(builds[0].0 > CLUSTERED);
    meta.close().await;
    let reopened = read(RocksKv::open(&copy).unwrap(), ROOT).await.unwrap();
    assert_eq!(reopened.indexes.build(builds[0]).unwrap().segment_id, SegmentId(12));
}

#[tokio::test]
async fn the_token_still_lets_the_store_empty_its_trash() {
    let (copy, objects) = (copy_of_store(), InMemory::new());
    let meta = Meta::open(RocksKv::open(&copy).unwrap()).await.unwrap();
    let token = fs::read(sample("segmeta-adoption")).unwrap();
    objects.put(&"segmeta-adoption".into(), token.into()).await.unwrap();
    let (trash, live) = ("insert_log/1/2/10/100/110".into(), "insert_log/1/2/12/100/112".into());
    for file in [&trash, &live] {
        objects.put(file, "rows".into()).await.unwrap();
    }
    meta.empty_trash(&objects).await.unwrap();
    assert!(objects.head(&trash).await.is_err() && objects.head(&live).await.is_ok());
}

#[tokio::test]
async fn the_backup_opens_in_place() {
    let archive = Archive::open(sample("store.backup")).await.unwrap();
    assert_eq!((archive.root(), archive.revision()), (Some(ROOT), Revision(42)));
    assert_whole(&read(archive, ROOT).await.unwrap());
}

/// What a restore of the backup must write.
async fn restorable_keys() -> BTreeMap<String, Vec<u8>> {
    let mut expected = sample_keys("by-dev/").await;
    expected.remove("segmeta/garbage/adoption").unwrap();
    expected
}

async fn the_backup_restores_to_the_bytes_of_the_store(site: Site) {
    let kv = site.kv().await;
    let restored = restore(&*kv, ROOT, sample("store.backup"), |_| ()).await.unwrap();
    assert_eq!((restored.keys, restored.leased), (35, 1));
    assert_eq!(keys(&*kv, "by-dev/").await, restorable_keys().await);
    assert_whole(&Meta::open(kv).await.unwrap().snapshot());
}

async fn the_undo_file_brings_both_segments_back(site: Site) {
    let kv = site.kv().await;
    fill(&*kv).await;
    assert_eq!(undo(kv.clone(), ROOT, sample("repair.undo")).await.unwrap().len(), 4);
    let meta = read(kv, ROOT).await.unwrap();
    let back =
        [13, 14].map(|id| meta.segments.get(SegmentId(id)).map(|it| (it.state(), it.rows())));
    assert_eq!(back, [Some((SegmentState::Flushed, 7)), Some((SegmentState::Growing, 0))]);
    assert_eq!(files(&meta, 13), ["insert_log/1/2/13/100/113", "insert_log/1/2/13/101/113"]);
}

async fn the_journal_is_overlaid_and_then_finished(site: Site) {
    const HALF: &str = "half-applied";
    let (kv, whole) = (site.kv().await, Vec::from_iter(10..30));
    fill(&*kv).await;
    let stored_ids = async |root: &str| {
        let records = keys(&*kv, &format!("{root}/meta/datacoord-meta/s/1/2/")).await;
        sorted(records.keys().map(|id| id.parse::<i64>().unwrap()))
    };
    let parts = async || keys(&*kv, "half-applied/segmeta/store/journal/").await.len();
    assert_eq!(segment_ids(&read(kv.clone(), HALF).await.unwrap()), whole);

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("half.backup");
    backup(&*kv, HALF, &file, |_| ()).await.unwrap();
    assert_eq!(segment_ids(&read(Archive::open(&file).await.unwrap(), HALF).await.unwrap()), whole);
    restore(&*kv, "copy", &file, |_| ()).await.unwrap();
    assert_eq!(stored_ids("copy").await, whole);
    assert_eq!(
        (stored_ids(HALF).await, parts().await),
        (vec![1, 2, 10, 11, 12, 13, 14, 15, 16], 2)
    );

    Meta::builder().root(HALF).open(kv.clone()).await.unwrap().close().await;
    assert_eq!((stored_ids(HALF).await, parts().await), (whole, 0));
}

async fn the_interrupted_restore_stays_shut_until_it_is_resumed(site: Site) {
    const HALF: &str = "half-restored";
    let kv = site.kv().await;
    fill(&*kv).await;
    assert_matches!(read(kv.clone(), HALF).await, Err(Error::HalfRestored { .. }));
    assert!(restore(&*kv, HALF, sample("store.backup"), |_| ()).await.unwrap().resumed);
    assert_eq!(keys(&*kv, "half-restored/").await, restorable_keys().await);
}
