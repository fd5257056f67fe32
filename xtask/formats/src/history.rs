//! A short life of one collection, which leaves records in every domain and each kind of trash.

use std::time::Duration;

use anyhow::Result;
use segmeta_coordinator::collection::NewCollection;
use segmeta_coordinator::index::BuildOutput;
use segmeta_coordinator::model::{
    Binlog, CollectionId, CompactionType, DataType, FieldBinlog, FieldId, FieldSchema, IndexInfo,
    KeyValuePair, LogId, ManualClock, MsgPosition, NodeId, PartitionId, SegmentId, SegmentInfo,
    StatsSubJob, StatsTask, TaskId,
};
use segmeta_coordinator::object_store::ObjectStore;
use segmeta_coordinator::segment::{FlushReport, FlushStage, Logs};
use segmeta_coordinator::stats_task::StatsTaskMeta;
use segmeta_coordinator::{Config, DeleteReport, Meta, Output};
use segmeta_kv::Kv;
use segmeta_testkit::START;

const COLLECTION: CollectionId = CollectionId(1);
const PARTITION: PartitionId = PartitionId(2);
const CHANNEL: &str = "dml_0_1v0";
const KEY: FieldId = FieldId(100);
const VECTOR: FieldId = FieldId(101);
const NODE: NodeId = NodeId(7);
/// A flushed and a growing segment, for a repair to remove.
pub(crate) const UNWANTED: [SegmentId; 2] = [SegmentId(13), SegmentId(14)];

pub(crate) async fn write(kv: impl Kv, objects: &dyn ObjectStore) -> Result<()> {
    let clock = ManualClock::new(START);
    let meta = Meta::new(Meta::builder().clock(clock.clone()).open(kv).await?, Config::default())?;
    meta.adopt_objects(objects).await?;
    create_collection(&meta).await?;

    let collected = flush(&meta, SegmentId(10), 10).await?;
    build_indexes(&meta).await?;
    meta.segments().commit(|tx| tx.drop_segments(&[collected])).await?;
    clock.advance(Duration::from_secs(4 * 3600));
    // The second round takes what waited for the first. The files stay in the trash.
    for _ in 0..2 {
        meta.remove_garbage(&meta.plan_garbage().due).await?;
    }

    cluster(&meta, flush(&meta, SegmentId(11), 100).await?).await?;
    add_stats_task(&meta, flush(&meta, SegmentId(12), 50).await?).await?;
    flush(&meta, UNWANTED[0], 7).await?;
    meta.segments().commit(|tx| tx.add(growing(UNWANTED[1]))).await?;
    meta.report_deletes(DeleteReport {
        segment: SegmentId(15),
        channel: CHANNEL.into(),
        partition: PartitionId::ALL,
        logs: vec![Binlog::new(LogId(115), 5, 80)],
        start_position: position(&meta).await?,
        position: position(&meta).await?,
    })
    .await?;
    meta.close().await;
    Ok(())
}

pub(crate) fn growing(id: SegmentId) -> SegmentInfo {
    SegmentInfo::growing(id, COLLECTION, PARTITION, CHANNEL)
}

async fn create_collection(meta: &Meta) -> Result<()> {
    let mut key = FieldSchema::new(KEY, "id", DataType::Int64);
    key.is_primary_key = true;
    let mut vector = FieldSchema::new(VECTOR, "vector", DataType::FloatVector);
    vector.is_clustering_key = true;
    vector.type_params.push(KeyValuePair::new("dim", "4"));
    let (fields, channels) = (vec![key, vector], vec![CHANNEL.into()]);
    let books = NewCollection::new(COLLECTION, "books", fields, channels, PARTITION);
    meta.create_collection(books).await?;
    meta.create_index(IndexInfo {
        collection_id: COLLECTION,
        field_id: VECTOR,
        index_name: "by_vector".into(),
        index_params: vec![KeyValuePair::new("index_type", "HNSW")],
        ..IndexInfo::default()
    })
    .await?;
    Ok(())
}

async fn position(meta: &Meta) -> Result<MsgPosition> {
    Ok(MsgPosition::new(CHANNEL, *b"offset", meta.timestamp().await?))
}

fn logs(id: LogId, rows: i64) -> Logs {
    let list = |(field, width)| FieldBinlog::new(field, [Binlog::new(id, rows, rows * width)]);
    Logs { insert: [(KEY, 8), (VECTOR, 16)].map(list).into(), ..Logs::default() }
}

/// Also moves the checkpoint past the segment.
async fn flush(meta: &Meta, segment: SegmentId, rows: i64) -> Result<SegmentId> {
    meta.segments().commit(|tx| tx.add(growing(segment))).await?;
    meta.report_flush(FlushReport {
        segment,
        logs: logs(LogId(100 + segment.0), rows),
        rows,
        start_position: Some(position(meta).await?),
        position: position(meta).await?,
        stage: FlushStage::Final,
    })
    .await?;
    meta.advance_checkpoints(vec![position(meta).await?]).await?;
    Ok(segment)
}

async fn build_indexes(meta: &Meta) -> Result<()> {
    for build in meta.schedule_builds(COLLECTION).await? {
        let output = BuildOutput {
            index_file_keys: vec!["graph".into()],
            serialize_size: 4096,
            ..BuildOutput::default()
        };
        meta.finish_build(build, meta.assign_build(build, NODE).await?, output).await?;
    }
    Ok(())
}

/// The first attempt is lost, which notes its leftovers in the trash.
async fn cluster(meta: &Meta, input: SegmentId) -> Result<()> {
    let task = meta.plan_compaction(CompactionType::Clustering, &[input]).await?;
    let (plan, analysis) = (task.plan_id, task.analyze_task_id);
    meta.start_compaction(&task, None).await?;
    meta.finish_analysis(analysis, meta.assign_analysis(analysis, NODE).await?, "centroids")
        .await?;
    meta.requeue_compaction(plan, meta.assign_compaction(plan, NODE).await?.attempt).await?;

    let work = meta.assign_compaction(plan, NODE).await?;
    let (id, rows) = (SegmentId(work.ids.start), work.inputs[0].rows());
    let logs = logs(LogId(id.0 + 1), rows);
    let output = Output { id, rows, logs, is_sorted: true, ..Output::default() };
    meta.complete_compaction(work.rewritten(vec![output])).await?;
    build_indexes(meta).await?;
    Ok(meta.publish_clustering(plan).await?)
}

async fn add_stats_task(meta: &Meta, segment: SegmentId) -> Result<()> {
    let task = StatsTask {
        task_id: TaskId(20),
        collection_id: COLLECTION,
        partition_id: PARTITION,
        insert_channel: CHANNEL.into(),
        segment_id: segment,
        target_segment_id: segment,
        sub_job_type: StatsSubJob::TextIndex,
        ..StatsTask::default()
    };
    Ok(meta.store().commit(|tx| tx.edit::<StatsTaskMeta>()?.add(task)).await?)
}
