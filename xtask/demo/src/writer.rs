//! One writer: a coordinator's calls for one collection, with the answers of pretended workers.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use segmeta_collection::NewCollection;
use segmeta_coordinator::{Meta, Output};
use segmeta_index::BuildOutput;
use segmeta_model::{
    Binlog, Channel, CollectionId, CompactionType, DataType, FieldBinlog, FieldId, FieldSchema,
    IndexInfo, KeyValuePair, LogId, MsgPosition, NodeId, PartitionId, PlanId, SegmentId, TaskId,
};
use segmeta_segment::{FlushReport, FlushStage, Logs, Segment};

const KEY: FieldId = FieldId(100);
const VECTOR: FieldId = FieldId(101);
const DIMENSION: i64 = 128;
pub(crate) const NODE: NodeId = NodeId(1);
/// Enough for a segment to need an index.
const ROWS_PER_SEGMENT: i64 = 2000;
pub(crate) const ROWS_PER_ROUND: i64 = 2 * ROWS_PER_SEGMENT;

pub(crate) struct Writer {
    meta: Meta,
    pub(crate) collection: CollectionId,
    pub(crate) partition: PartitionId,
    pub(crate) channel: Channel,
}

impl Writer {
    /// Creates a collection that is clustered by its vectors, and an index on them.
    pub(crate) async fn new(meta: Meta, number: usize) -> Result<Self> {
        let (collection, partition) = (meta.allocate_id().await?, meta.allocate_id().await?);
        let channel = Channel::from(format!("by-dev-rootcoord-dml_{number}_{collection}v0"));
        let fields = vec![
            FieldSchema { is_primary_key: true, ..FieldSchema::new(KEY, "id", DataType::Int64) },
            FieldSchema {
                is_clustering_key: true,
                type_params: vec![KeyValuePair::new("dim", DIMENSION.to_string())],
                ..FieldSchema::new(VECTOR, "embedding", DataType::FloatVector)
            },
        ];
        let (name, channels) = (format!("demo_{number}"), vec![channel.clone()]);
        meta.create_collection(NewCollection::new(collection, name, fields, channels, partition))
            .await?;
        meta.create_index(IndexInfo {
            collection_id: collection,
            field_id: VECTOR,
            index_name: "by_embedding".into(),
            index_params: vec![KeyValuePair::new("index_type", "HNSW")],
            ..IndexInfo::default()
        })
        .await?;
        Ok(Self { meta, collection, partition, channel })
    }

    /// Each round flushes two segments, mixes them into one, and clusters that into two.
    pub(crate) async fn run(self, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            let flushed = [self.ingest().await?, self.ingest().await?];
            self.build_indexes().await?;
            let mixed = self.mix(&flushed).await?;
            self.build_indexes().await?;
            self.cluster(&mixed).await?;
        }
        Ok(())
    }

    pub(crate) async fn ingest(&self) -> Result<SegmentId> {
        let report = self.fill_segment().await?;
        let (segment, end) = (report.segment, report.position.clone());
        let tick = self.meta.tick(&self.channel, end.timestamp, &[(segment, report.rows)]).await?;
        ensure!(tick.flushable == [segment], "segment {segment} is not flushable: {tick:?}");
        self.meta.report_flush(report).await?;
        self.meta.advance_checkpoints(vec![end]).await?;
        Ok(segment)
    }

    /// Allocates rows and seals their segment. Returns what a worker would report of it.
    pub(crate) async fn fill_segment(&self) -> Result<FlushReport> {
        let start = self.position().await?;
        let allocations =
            self.meta.allocate(&self.channel, self.partition, ROWS_PER_SEGMENT).await?;
        self.meta.seal_collection(self.collection).await?;
        Ok(FlushReport {
            segment: allocations.first().context("no room was allocated")?.segment,
            logs: logs(self.meta.allocate_ids(LOGS_PER_SEGMENT).await?.start, ROWS_PER_SEGMENT),
            rows: ROWS_PER_SEGMENT,
            start_position: Some(start),
            position: self.position().await?,
            stage: FlushStage::Final,
        })
    }

    async fn build_indexes(&self) -> Result<()> {
        for build in self.meta.schedule_builds(self.collection).await? {
            let attempt = self.meta.assign_build(build, NODE).await?;
            let output = BuildOutput {
                index_file_keys: vec!["HNSW".into()],
                serialize_size: 1 << 20,
                ..BuildOutput::default()
            };
            self.meta.finish_build(build, attempt, output).await?;
        }
        Ok(())
    }

    async fn mix(&self, inputs: &[SegmentId]) -> Result<Vec<SegmentId>> {
        let task = self.meta.plan_compaction(CompactionType::Mix, inputs).await?;
        self.meta.start_compaction(&task, None).await?;
        self.rewrite(task.plan_id, 1).await
    }

    async fn cluster(&self, inputs: &[SegmentId]) -> Result<()> {
        let task = self.meta.plan_compaction(CompactionType::Clustering, inputs).await?;
        self.meta.start_compaction(&task, None).await?;
        self.analyze(task.analyze_task_id).await?;
        self.rewrite(task.plan_id, 2).await?;
        self.build_indexes().await?;
        Ok(self.meta.publish_clustering(task.plan_id).await?)
    }

    async fn analyze(&self, task: TaskId) -> Result<()> {
        let attempt = self.meta.assign_analysis(task, NODE).await?;
        let centroids = format!("analyze_stats/{task}/{attempt}/centroids");
        Ok(self.meta.finish_analysis(task, attempt, &centroids).await?)
    }

    /// Plays a compaction's worker, which spreads the rows evenly over `count` outputs.
    async fn rewrite(&self, plan: PlanId, count: usize) -> Result<Vec<SegmentId>> {
        let assignment = self.meta.assign_compaction(plan, NODE).await?;
        let rows = assignment.inputs.iter().map(Segment::rows).sum::<i64>() / count as i64;
        let outputs = outputs(assignment.ids.clone(), count, rows);
        Ok(self.meta.complete_compaction(assignment.rewritten(outputs)).await?)
    }

    /// The present end of the pretended queue.
    pub(crate) async fn position(&self) -> Result<MsgPosition> {
        let time = self.meta.timestamp().await?;
        Ok(MsgPosition::new(self.channel.clone(), time.0.to_le_bytes(), time))
    }
}

/// Sorted segments of `rows` rows each. Each takes one of `ids`, and its logs take the next ones.
pub(crate) fn outputs(ids: Range<i64>, count: usize, rows: i64) -> Vec<Output> {
    let output = |id| Output {
        id: SegmentId(id),
        rows,
        logs: logs(id + 1, rows),
        is_sorted: true,
        ..Output::default()
    };
    ids.step_by(1 + LOGS_PER_SEGMENT).take(count).map(output).collect()
}

/// Each field with its bytes per row. The first two are the row id and the timestamp.
const COLUMNS: [(FieldId, i64); 4] =
    [(FieldId(0), 8), (FieldId(1), 8), (KEY, 8), (VECTOR, 4 * DIMENSION)];
const LOGS_PER_SEGMENT: usize = COLUMNS.len() + 1;

/// The statistics of the keys and one insert log for each field, numbered from `first_id`.
fn logs(first_id: i64, rows: i64) -> Logs {
    let list =
        |id, (field, width)| FieldBinlog::new(field, [Binlog::new(LogId(id), rows, rows * width)]);
    Logs {
        stats: vec![list(first_id, (KEY, 2))],
        insert: (first_id + 1..).zip(COLUMNS).map(|(id, column)| list(id, column)).collect(),
        ..Logs::default()
    }
}
