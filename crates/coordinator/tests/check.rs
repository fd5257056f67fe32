//! The checker, on the fixtures and on stores with planted damage.

use std::assert_matches;
use std::fs;

use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_collection::NewCollection;
use segmeta_coordinator::Severity::{Error, Info, Warning};
use segmeta_coordinator::{FindingKind as Kind, GarbageError, Meta, MetaSnapshot, Report, Subject};
use segmeta_kv::{KvExt, Write};
use segmeta_model::*;
use segmeta_segment::LogKind;
use segmeta_testkit::{Fixture, Site, on_each_backend};

on_each_backend!(
    both_fixtures_check_clean,
    each_broken_invariant_is_found_with_its_severity,
    deep_lineages_and_many_orphans_give_a_small_report,
    o2_one_check_names_an_orphan_a_missing_file_and_an_undecodable_value,
    truncated_logs_are_found_whatever_their_recorded_size,
    index_files_and_partition_stats_are_looked_for,
    a_failed_listing_is_an_error,
);

const COLLECTION: CollectionId = CollectionId(1);
const PARTITION: PartitionId = PartitionId(2);
const CHANNEL: &str = "dml_0_1v0";

fn put(prefix: &str, path: impl std::fmt::Display, value: impl Into<Vec<u8>>) -> Write {
    Write::put(format!("by-dev/{prefix}{path}"), value)
}

fn inserts(rows: i64) -> Vec<FieldBinlog> {
    vec![FieldBinlog::new(FieldId(100), [Binlog::new(LogId(7), rows, 64)])]
}

fn segment(id: i64, change: impl FnOnce(&mut SegmentInfo)) -> Write {
    let mut info = SegmentInfo::growing(SegmentId(id), COLLECTION, PARTITION, CHANNEL);
    (info.state, info.num_of_rows, info.binlogs) = (SegmentState::Flushed, 5, inserts(5));
    change(&mut info);
    put(keys::SEGMENT, format!("{}/{}/{id}", info.collection_id, info.partition_id), info.encode())
}

fn dropped(id: i64, parents: &[i64]) -> Write {
    segment(id, |it| {
        (it.state, it.dropped_at) = (SegmentState::Dropped, UnixNanos(1));
        it.compaction_from = parents.iter().copied().map(SegmentId).collect();
    })
}

fn index(id: i64, name: &str, field: i64, json_path: Option<&str>) -> Write {
    let index_info = IndexInfo {
        collection_id: COLLECTION,
        index_id: IndexId(id),
        index_name: name.into(),
        field_id: FieldId(field),
        index_params: json_path
            .map(|path| KeyValuePair::new("json_path", path))
            .into_iter()
            .collect(),
        ..Default::default()
    };
    put(keys::INDEX, format!("1/{id}"), FieldIndex { index_info, ..Default::default() }.encode())
}

fn build(id: i64, change: impl FnOnce(&mut SegmentIndex)) -> Write {
    let mut build = SegmentIndex {
        collection_id: COLLECTION,
        partition_id: PARTITION,
        segment_id: SegmentId(10),
        index_id: IndexId(20),
        build_id: BuildId(id),
        state: IndexState::Finished,
        index_file_keys: vec!["HNSW".into()],
        ..Default::default()
    };
    change(&mut build);
    put(keys::BUILD, format!("1/{}/{}/{id}", build.partition_id, build.segment_id), build.encode())
}

fn compaction(id: i64, change: impl FnOnce(&mut CompactionTask)) -> Write {
    let mut task = CompactionTask {
        plan_id: PlanId(id),
        collection_id: COLLECTION,
        r#type: CompactionType::Mix,
        state: CompactionTaskState::Executing,
        input_segments: vec![SegmentId(10)],
        ..Default::default()
    };
    change(&mut task);
    put(keys::COMPACTION_TASK, format!("{}/0/{id}", task.r#type), task.encode())
}

fn stats_task(id: i64) -> Write {
    let task = StatsTask { task_id: TaskId(id), segment_id: SegmentId(10), ..Default::default() };
    put(keys::STATS_TASK, id, task.encode())
}

fn checkpoint(channel: &str) -> Write {
    put(keys::CHECKPOINT, channel, MsgPosition::new(channel, [1], Timestamp(1)).encode())
}

/// One collection with one indexed segment, in which a check finds nothing.
async fn seed(site: &Site) {
    let meta = Meta::open(site.kv().await).await.unwrap();
    let key = FieldSchema {
        is_primary_key: true,
        ..FieldSchema::new(FieldId(100), "id", DataType::Int64)
    };
    let new = NewCollection::new(COLLECTION, "books", vec![key], vec![CHANNEL.into()], PARTITION);
    meta.create_collection(new).await.unwrap();
    meta.close().await;
    let writes = vec![
        checkpoint(CHANNEL),
        segment(10, |_| ()),
        index(20, "a", 100, None),
        build(30, |_| ()),
    ];
    assert_eq!(plant(site, writes).await.check(), Report::default());
}

async fn plant(site: &Site, writes: Vec<Write>) -> MetaSnapshot {
    let kv = site.kv().await;
    kv.write_non_atomically(writes).await.unwrap();
    let store = Meta::builder().tolerant().open_read_only(kv).await.unwrap();
    let snapshot = MetaSnapshot::of(&store.snapshot(), store.now()).unwrap();
    store.close().await;
    snapshot
}

async fn real_files() -> InMemory {
    let source = LocalFileSystem::new_with_prefix(Fixture::MILVUS_2_3.path("files")).unwrap();
    let copy = InMemory::new();
    for file in source.list(None).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = source.get(&file.location).await.unwrap().bytes().await.unwrap();
        copy.put(&file.location, bytes.into()).await.unwrap();
    }
    copy
}

fn named(report: &Report, kind: Kind) -> Vec<Subject> {
    let findings = report.findings.iter().filter(|finding| finding.kind == kind);
    findings.flat_map(|finding| finding.subjects.clone()).collect()
}

async fn both_fixtures_check_clean(site: Site) {
    let meta = plant(&site, Fixture::MILVUS_2_3.writes()).await;
    let report = meta.check();
    assert!(report.findings.iter().all(|finding| finding.severity == Info), "{report:#?}");

    let files = meta.check_files(&real_files().await).await.unwrap();
    let left_out: usize = meta.indexes.builds().map(|build| build.index_file_keys.len()).sum();
    assert!(left_out > 0);
    assert_eq!(files.findings.iter().map(|finding| finding.count).sum::<usize>(), left_out);
    for subject in files.findings.iter().flat_map(|finding| &finding.subjects) {
        assert_matches!(subject, Subject::File(path) if path.starts_with("index_files/"));
    }

    let writes =
        Fixture::MILVUS_2_3.writes().into_iter().map(|write| Write::delete(write.key)).collect();
    plant(&site, writes).await;
    let report = plant(&site, Fixture::MODERN.writes()).await.check();
    assert_eq!(report.errors().count(), 0, "{report:#?}");
}

async fn each_broken_invariant_is_found_with_its_severity(site: Site) {
    seed(&site).await;
    let edit = |change: fn(&mut SegmentInfo)| vec![segment(10, change)];
    let child = |change: fn(&mut SegmentInfo)| {
        vec![segment(11, |it| {
            it.compaction_from = vec![SegmentId(10)];
            change(it);
        })]
    };
    let analysis = AnalyzeTask { task_id: TaskId(50), ..Default::default() };
    let misplaced = Write { value: segment(12, |_| ()).value, ..segment(11, |_| ()) };
    let ended = |it: &mut CompactionTask| {
        (it.state, it.result_segments) = (CompactionTaskState::Cleaned, vec![SegmentId(9)]);
    };
    #[rustfmt::skip]
    let cases = [
        (Kind::Undecodable, Error, vec![misplaced]),
        (Kind::Undecodable, Error, vec![segment(10, |it| it.partition_id = PartitionId(3))]),
        (Kind::Undecodable, Error, vec![build(30, |it| it.segment_id = SegmentId(11))]),
        (Kind::LineageCycle, Error, vec![dropped(11, &[11])]),
        (Kind::LineageCycle, Error, vec![dropped(11, &[13]), dropped(12, &[11]), dropped(13, &[12])]),
        (Kind::ParentElsewhere, Error, child(|it| it.insert_channel = "other".into())),
        (Kind::InvalidState, Error, edit(|it| it.state = SegmentState::NotExist)),
        (Kind::LevelZeroWithRows, Error, edit(|it| it.level = SegmentLevel::L0)),
        (Kind::CompactedNotDropped, Error, edit(|it| it.compacted = true)),
        (Kind::BuildElsewhere, Error, vec![build(31, |it| it.partition_id = PartitionId(3))]),
        (Kind::DuplicateIndexName, Error, vec![index(21, "a", 101, None)]),
        (Kind::DuplicateIndexField, Error, vec![index(21, "b", 100, None)]),
        (Kind::DuplicateStatsTask, Error, vec![stats_task(60), stats_task(61)]),
        (Kind::OrphanLogs, Warning, vec![put(keys::INSERT_LOG, "1/2/9/100", inserts(5)[0].encode())]),
        (Kind::FlushedWithoutLogs, Warning, edit(|it| it.binlogs.clear())),
        (Kind::RowCountMismatch, Warning, edit(|it| it.num_of_rows = 6)),
        (Kind::ParentNotDropped, Warning, child(|_| ())),
        (Kind::SegmentWithoutOwner, Warning, vec![segment(11, |it| it.partition_id = PartitionId(3))]),
        (Kind::SegmentWithoutOwner, Warning, edit(|it| it.insert_channel = "other".into())),
        (Kind::SegmentInDroppedChannel, Warning, vec![put(keys::CHANNEL_FLAG, CHANNEL, "removed")]),
        (Kind::ChannelWithoutCheckpoint, Warning, vec![Write::delete(checkpoint(CHANNEL).key)]),
        (Kind::MissingBuild, Warning, vec![segment(11, |it| it.is_sorted = true)]),
        (Kind::CompactionInputGone, Warning, vec![dropped(10, &[]), compaction(40, |_| ())]),
        (Kind::SharedCompactionInput, Warning, vec![compaction(40, |_| ()), compaction(41, |_| ())]),
        (Kind::DroppedWithoutTime, Info, edit(|it| it.state = SegmentState::Dropped)),
        (Kind::ParentOfInvisibleSegment, Info, child(|it| it.is_invisible = true)),
        (Kind::CollectedParent, Info, vec![dropped(11, &[9])]),
        (Kind::CheckpointWithoutCollection, Info, vec![checkpoint("dml_0_9v0")]),
        (Kind::BuildWithoutSegment, Info, vec![build(31, |it| it.segment_id = SegmentId(9))]),
        (Kind::BuildWithoutIndex, Info, vec![build(31, |it| it.index_id = IndexId(9))]),
        (Kind::DuplicateBuild, Info, vec![build(31, |_| ())]),
        (Kind::UnsortedWithoutBuild, Info, vec![index(21, "b", 101, Some("x")), index(22, "c", 101, Some("y"))]),
        (Kind::BuildWithoutFiles, Info, vec![build(30, |it| it.index_file_keys.clear())]),
        (Kind::CollectedSegmentNamed, Info, vec![compaction(40, ended)]),
        (Kind::CurrentStatsGone, Info, vec![put(keys::CURRENT_PARTITION_STATS, format!("1/2/{CHANNEL}"), "9")]),
        (Kind::SegmentStatsGone, Info, edit(|it| it.partition_stats_version = PlanId(9))),
        (Kind::AnalyzeWithoutCompaction, Info, vec![put(keys::ANALYZE_TASK, 50, analysis.encode())]),
        (Kind::CompactionWithoutAnalyze, Info, vec![compaction(40, |it| it.analyze_task_id = TaskId(50))]),
    ];
    for (kind, severity, writes) in cases {
        let undo = writes.iter().map(|write| Write::delete(write.key.clone())).collect();
        let report = plant(&site, writes).await.check();
        assert_eq!(named(&report, kind).len(), 1, "{kind:?}: {report:#?}");
        assert_eq!(kind.severity(), severity);
        assert_eq!(report.findings[0].severity, severity, "{kind:?}: {report:#?}");

        plant(&site, undo).await;
        let flag = put(keys::CHANNEL_FLAG, CHANNEL, "non-removed");
        let sound = vec![flag, checkpoint(CHANNEL), segment(10, |_| ()), build(30, |_| ())];
        assert_eq!(plant(&site, sound).await.check(), Report::default());
    }
}

async fn deep_lineages_and_many_orphans_give_a_small_report(site: Site) {
    seed(&site).await;
    let chain = (100..30_000).map(|id| dropped(id, &[id + 1]));
    let orphans = (100..200).map(|id| build(id, |it| it.segment_id = SegmentId(9)));
    let writes = chain.chain(orphans).chain([dropped(30_000, &[100])]).collect();
    let report = plant(&site, writes).await.check();
    let [cycle, orphans] = &report.findings[..] else { panic!("{report:#?}") };
    assert_eq!(cycle.kind, Kind::LineageCycle);
    assert_eq!(
        orphans.to_string(),
        "info: An index build has no segment: build 100, build 101, build 102, build 103, \
         build 104 and 95 more in collection 1"
    );
}

async fn o2_one_check_names_an_orphan_a_missing_file_and_an_undecodable_value(site: Site) {
    seed(&site).await;
    let orphan = build((1 << 53) + 1, |it| it.segment_id = SegmentId(9));
    let garbled = [put(keys::SEGMENT, "1/2/11", [0xFF]), put(keys::STATS_TASK, 60, [0xFF])];
    let meta = plant(&site, [orphan].into_iter().chain(garbled).collect()).await;
    let objects = InMemory::new();
    objects.put(&Path::from("index_files/30/0/2/10/HNSW"), "index".into()).await.unwrap();

    let mut report = meta.check();
    report.merge(meta.check_files(&objects).await.unwrap());
    assert_eq!(report.errors().count(), 3);
    assert_eq!(
        named(&report, Kind::MissingFile),
        [Subject::File("insert_log/1/2/10/100/7".into())]
    );
    let json = serde_json::to_string(&report).unwrap();
    for name in ["s/1/2/11", "stats-task/60", r#"{"build":"9007199254740993"}"#] {
        assert!(json.contains(name), "{name} is not in {json}");
    }
}

async fn truncated_logs_are_found_whatever_their_recorded_size(site: Site) {
    let (meta, objects) = (plant(&site, Fixture::MILVUS_2_3.writes()).await, real_files().await);
    let mut cut = std::collections::BTreeMap::new();
    for segment in meta.segments.iter() {
        for (kind, path, log) in segment.logs().paths(segment.key()) {
            let mut bytes = fs::read(Fixture::MILVUS_2_3.path("files").join(&path)).unwrap();
            bytes.truncate(if kind == LogKind::Stats { 10 } else { bytes.len() - 1 });
            if bytes.len() as i64 != log.log_size {
                objects.put(&Path::from(path.as_str()), bytes.into()).await.unwrap();
                cut.insert(Subject::File(path), segment.state().is_healthy());
            }
        }
    }
    let report = meta.check_files(&objects).await.unwrap();
    let (live, retired): (Vec<_>, Vec<_>) = cut.into_iter().partition(|(_, is_live)| *is_live);
    let mut found = named(&report, Kind::TruncatedFile);
    found.sort();
    assert!(live.len() > 100);
    assert_eq!(found, live.into_iter().map(|(file, _)| file).collect::<Vec<_>>());
    let lesser = report.findings.iter().filter(|it| it.kind == Kind::TruncatedRetiredFile);
    assert_eq!(lesser.map(|finding| finding.count).sum::<usize>(), retired.len());
}

async fn index_files_and_partition_stats_are_looked_for(site: Site) {
    seed(&site).await;
    let stats = PartitionStatsInfo {
        collection_id: COLLECTION,
        partition_id: PARTITION,
        vchannel: CHANNEL.into(),
        version: PlanId(9),
        ..Default::default()
    };
    let writes = vec![
        segment(10, |it| it.manifest_path = "{}".into()),
        dropped(11, &[]),
        put(keys::PARTITION_STATS, format!("1/2/{CHANNEL}/9"), stats.encode()),
        put(keys::CURRENT_PARTITION_STATS, format!("1/2/{CHANNEL}"), "9"),
    ];
    let objects = InMemory::new();
    objects.put(&Path::from("index_files/30/0/2/10/HNSW"), "".into()).await.unwrap();
    let report = plant(&site, writes).await.check_files(&objects).await.unwrap();
    let found: Vec<_> =
        report.findings.iter().map(|it| (it.kind, it.severity, it.subjects.clone())).collect();
    let file = |path: &str| vec![Subject::File(path.into())];
    let expected = [
        (Kind::MissingFile, Error, file("part_stats/1/2/dml_0_1v0/9")),
        (Kind::TruncatedFile, Error, file("index_files/30/0/2/10/HNSW")),
        (Kind::MissingRetiredFile, Warning, file("insert_log/1/2/11/100/7")),
    ];
    assert_eq!(found, expected);
}

async fn a_failed_listing_is_an_error(site: Site) {
    seed(&site).await;
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("insert_log/1");
    fs::create_dir_all(&folder).unwrap();
    // No object path may hold a control character, so the listing stops here.
    fs::write(folder.join("\u{1}"), "").unwrap();
    let objects = LocalFileSystem::new_with_prefix(&root).unwrap();
    let meta = plant(&site, Vec::new()).await;
    let result = tokio::spawn(async move { meta.check_files(&objects).await }).await.unwrap();
    assert_matches!(result, Err(GarbageError::Objects { action: "list", .. }));
}
