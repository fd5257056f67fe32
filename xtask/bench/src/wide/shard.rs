//! A coordinator's calls for one channel and partition, with the answers of pretended workers.

use std::time::Duration;

use anyhow::{Context, Result};
use segmeta_coordinator::{Assignment, Config, DeleteReport, Meta, Output, Target};
use segmeta_index::BuildOutput;
use segmeta_model::{
    Binlog, BuildId, Channel, CollectionId, CompactionTask, CompactionType, LogId, MsgPosition,
    PartitionId, SegmentId,
};
use segmeta_segment::{FlushReport, FlushStage, Segment};

use super::shape::{NODE, Shape, definition, logs};
use super::sheet::Job::{self, Constant, Items};
use super::sheet::Sheet;

/// Enough for a segment to need an index.
const ROWS: i64 = 2_000;

/// The settings under which a sealed segment can be flushed at once.
pub(crate) fn config() -> Config {
    let mut config = Config::default();
    config.ingest.allocation_lease = Duration::ZERO;
    config
}

pub(crate) struct Shard<'a> {
    pub(crate) meta: &'a Meta,
    pub(crate) sheet: &'a Sheet,
    pub(crate) shape: Shape,
    pub(crate) collection: CollectionId,
    pub(crate) partition: PartitionId,
    pub(crate) channel: Channel,
}

impl<'a> Shard<'a> {
    /// In a new collection, with an index.
    pub(crate) async fn create(meta: &'a Meta, sheet: &'a Sheet, shape: Shape) -> Result<Self> {
        let collection = CollectionId(meta.allocate_ids(8).await?.start);
        let channel = Channel::from(format!("dml_0_{collection}v0"));
        let new = shape.collection(collection, vec![channel.clone()]);
        let partition = new.partitions[1].0;
        sheet.call("create_collection", Items(shape.fields), meta.create_collection(new)).await?;
        let index = definition(collection, 0).index_info;
        sheet.call("create_index", Constant, meta.create_index(index)).await?;
        Ok(Self { meta, sheet, shape, collection, partition, channel })
    }

    /// Flushes two segments and puts them through every kind of compaction. Returns what is left.
    pub(crate) async fn round(&self) -> Result<SegmentId> {
        let flushed = [self.ingest().await?, self.ingest().await?];
        self.fail_builds(flushed[0]).await?;
        self.build_indexes(&flushed).await?;
        let (meta, sheet) = (self.meta, self.sheet);

        let task = self.start(CompactionType::Mix, &flushed).await?;
        let (plan, attempt) = (task.plan_id, self.assign(&task).await?.attempt);
        sheet
            .call("requeue_compaction", self.wide(), meta.requeue_compaction(plan, attempt))
            .await?;
        sheet.call("fail_compaction", self.wide(), meta.fail_compaction(plan, "why")).await?;
        let plan = self.start(CompactionType::Mix, &flushed).await?.plan_id;
        sheet.call("time_out_compaction", self.wide(), meta.time_out_compaction(plan)).await?;

        let mixed = self.rewrite(CompactionType::Mix, &flushed).await?;
        let sorted = self.rewrite(CompactionType::Sort, &[mixed]).await?;
        let clustered = self.rewrite(CompactionType::Clustering, &[sorted]).await?;
        self.delete_from(clustered).await?;
        Ok(clustered)
    }

    pub(crate) async fn ingest(&self) -> Result<SegmentId> {
        let Self { meta, sheet, channel, .. } = self;
        let start = self.position().await?;
        let room = meta.allocate(channel, self.partition, ROWS);
        let segment = sheet.call("allocate in a new segment", Constant, room).await?[0].segment;
        sheet.call("seal_collection", Constant, meta.seal_collection(self.collection)).await?;
        let ids = meta.allocate_ids(self.shape.fields + 1);
        let first_log = sheet.call("allocate_ids", Constant, ids).await?.start;
        let end = self.position().await?;
        sheet.call("tick", Constant, meta.tick(channel, end.timestamp, &[(segment, ROWS)])).await?;
        let report = FlushReport {
            segment,
            logs: logs(first_log, self.shape.fields, 1, ROWS),
            rows: ROWS,
            start_position: Some(start),
            position: end.clone(),
            stage: FlushStage::Final,
        };
        sheet.call("report_flush", self.wide(), meta.report_flush(report)).await?;
        sheet.call("advance_checkpoints", Constant, meta.advance_checkpoints(vec![end])).await?;
        Ok(segment)
    }

    /// Drops the collection in every way that there is, from the smallest step to the largest.
    pub(crate) async fn drop_all(self, label: &str) -> Result<()> {
        let Self { meta, sheet, collection, channel, .. } = self;
        let name = |call| format!("{call}, {label}");
        let size = || {
            let (snapshot, shape) = (meta.snapshot(), self.shape);
            Items(snapshot.segments.by_collection(collection).count() * shape.indexes)
        };
        let (empty, snapshot) = (PartitionId(collection.0 + 7), meta.snapshot());
        let created = meta.create_partition(collection, empty, "empty");
        sheet.call(&name("create_partition"), Constant, created).await?;
        let dropped = meta.drop_partition(collection, empty);
        sheet.call(&name("drop_partition that is empty"), Constant, dropped).await?;
        let dropped = meta.drop_partition(collection, PartitionId(collection.0 + 2));
        sheet.call(&name("drop_partition"), size(), dropped).await?;
        let index = snapshot.indexes.live_definitions(collection).next().context("no index")?;
        sheet.call(&name("drop_index"), size(), meta.drop_index(index.index_info.index_id)).await?;
        sheet.call(&name("drop_channel"), size(), meta.drop_channel(&channel)).await?;
        sheet.call(&name("drop_collection"), size(), meta.drop_collection(collection)).await
    }

    /// The job of a call that writes the schema, or a list for each field.
    fn wide(&self) -> Job {
        Items(self.shape.fields)
    }

    /// Loses and then fails each build of a segment, and has it tried again.
    async fn fail_builds(&self, segment: SegmentId) -> Result<()> {
        let Self { meta, sheet, .. } = self;
        for id in meta.schedule_builds_for(&[segment]).await? {
            let lost = meta.assign_build(id, NODE).await?;
            sheet.call("requeue_build", Constant, meta.requeue_build(id, lost)).await?;
            let attempt = meta.assign_build(id, NODE).await?;
            sheet.call("fail_build", Constant, meta.fail_build(id, attempt, "why")).await?;
        }
        let (job, retried) = (Items(self.shape.indexes), meta.retry_failed_builds(self.collection));
        self.finish_builds(sheet.call("retry_failed_builds", job, retried).await?).await
    }

    async fn build_indexes(&self, segments: &[SegmentId]) -> Result<()> {
        let Self { meta, sheet, .. } = self;
        let scheduled = meta.schedule_builds_for(segments);
        let builds = sheet.counted("schedule_builds_for", |it: &Vec<_>| Items(it.len()), scheduled);
        self.finish_builds(builds.await?).await
    }

    async fn finish_builds(&self, builds: Vec<BuildId>) -> Result<()> {
        let Self { meta, sheet, .. } = self;
        let output = BuildOutput { index_file_keys: vec!["index".into()], ..Default::default() };
        for id in builds {
            let attempt = sheet.call("assign_build", Constant, meta.assign_build(id, NODE)).await?;
            sheet
                .call("finish_build", Constant, meta.finish_build(id, attempt, output.clone()))
                .await?;
        }
        Ok(())
    }

    async fn start(&self, kind: CompactionType, inputs: &[SegmentId]) -> Result<CompactionTask> {
        let Self { meta, sheet, .. } = self;
        let planned = meta.plan_compaction(kind, inputs);
        let task = sheet.call(&format!("plan_compaction, {kind}"), self.wide(), planned).await?;
        let started = meta.start_compaction(&task, None);
        sheet.call(&format!("start_compaction, {kind}"), self.wide(), started).await?;
        if kind == CompactionType::Clustering {
            let id = task.analyze_task_id;
            let lost = meta.assign_analysis(id, NODE).await?;
            sheet.call("requeue_analysis", Constant, meta.requeue_analysis(id, lost)).await?;
            let attempt =
                sheet.call("assign_analysis", Constant, meta.assign_analysis(id, NODE)).await?;
            sheet
                .call("finish_analysis", Constant, meta.finish_analysis(id, attempt, "centroids"))
                .await?;
        }
        Ok(task)
    }

    async fn assign(&self, task: &CompactionTask) -> Result<Assignment> {
        let name = format!("assign_compaction, {}", task.r#type);
        let job = |it: &Assignment| Items(self.shape.fields + it.targets.len());
        self.sheet.counted(&name, job, self.meta.assign_compaction(task.plan_id, NODE)).await
    }

    async fn rewrite(&self, kind: CompactionType, inputs: &[SegmentId]) -> Result<SegmentId> {
        let Self { meta, sheet, .. } = self;
        let task = self.start(kind, inputs).await?;
        let assignment = self.assign(&task).await?;
        let (id, rows) = (assignment.ids.start, assignment.inputs.iter().map(Segment::rows).sum());
        let logs = logs(id + 1, self.shape.fields, 1, rows);
        let output = Output { id: SegmentId(id), rows, logs, is_sorted: true, ..Output::default() };
        let completed = meta.complete_compaction(assignment.rewritten(vec![output]));
        sheet.call(&format!("complete_compaction, {kind}"), self.wide(), completed).await?;
        self.build_indexes(&[SegmentId(id)]).await?;
        if kind == CompactionType::Clustering {
            let published = meta.publish_clustering(task.plan_id);
            sheet.call("publish_clustering", self.wide(), published).await?;
        }
        Ok(SegmentId(id))
    }

    /// Reports deletes, and applies them at level zero. They match rows of `hit` only.
    async fn delete_from(&self, hit: SegmentId) -> Result<()> {
        let Self { meta, sheet, .. } = self;
        let segment: SegmentId = sheet.call("allocate_id", Constant, meta.allocate_id()).await?;
        let (start_position, end) = (self.position().await?, self.position().await?);
        let report = DeleteReport {
            segment,
            channel: self.channel.clone(),
            partition: self.partition,
            logs: vec![Binlog::new(LogId(segment.0), 1, 8)],
            start_position,
            position: end.clone(),
        };
        sheet.call("report_deletes", Constant, meta.report_deletes(report)).await?;
        meta.advance_checkpoints(vec![end]).await?;
        let task = self.start(CompactionType::LevelZero, &[segment]).await?;
        let assignment = self.assign(&task).await?;
        let delta = Binlog::new(LogId(assignment.ids.start), 1, 8);
        let targets = assignment.targets.iter().map(|target| Target {
            segment: target.id(),
            deltas: Vec::from_iter((target.id() == hit).then(|| delta.clone())),
            manifest: None,
        });
        let job = Items(self.shape.fields + assignment.targets.len());
        let completed = meta.complete_level_zero(assignment.applied(targets.collect()));
        sheet.call("complete_level_zero", job, completed).await
    }

    /// The present end of the pretended queue.
    async fn position(&self) -> Result<MsgPosition> {
        let time = self.sheet.call("timestamp", Constant, self.meta.timestamp()).await?;
        Ok(MsgPosition::new(self.channel.clone(), time.0.to_le_bytes(), time))
    }
}
