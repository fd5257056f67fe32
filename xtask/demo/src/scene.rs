//! What the manual's samples run on, so that each needs only one line of scaffolding.

use std::fmt::Debug;
use std::path::Path;

use anyhow::Result;
use segmeta_coordinator::{Assignment, DeleteReport, Meta, Output};
use segmeta_model::{Binlog, BuildId, Channel, CompactionType, SegmentId};
use segmeta_segment::FlushReport;

use crate::writer::{NODE, ROWS_PER_ROUND, Writer, outputs};

/// A store with one collection, in which each kind of work is waiting.
#[derive(Debug)]
pub struct Scene {
    /// The coordinator.
    pub meta: Meta,
    /// Its RocksDB folder.
    pub folder: String,
    /// The collection's one channel.
    pub channel: Channel,
    /// Two flushed segments.
    pub flushed: [SegmentId; 2],
    /// A build that waits for a worker.
    pub build: BuildId,
    /// A batch of deletes that is not reported yet.
    pub deletes: DeleteReport,
    /// The report that would flush a sealed segment.
    pub report: FlushReport,
}

impl Scene {
    /// Runs `sample` on a new scene. Panics if it fails, or leaves errors for the checker.
    #[tokio::main(flavor = "current_thread")]
    pub async fn play<E: Debug>(sample: impl AsyncFnOnce(&Self) -> Result<(), E>) {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let scene = Self::new(folder.path()).await.expect("setting the scene");
        sample(&scene).await.expect("the sample");
        crate::verify::no_errors(&scene.meta.snapshot()).expect("the check");
        scene.meta.close().await;
    }

    async fn new(folder: &Path) -> Result<Self> {
        let meta = crate::open(folder).await?;
        let writer = Writer::new(meta.clone(), 0).await?;
        let flushed = [writer.ingest().await?, writer.ingest().await?];
        let build = meta.schedule_builds(writer.collection).await?[0];
        let deletes = DeleteReport {
            segment: meta.allocate_id().await?,
            channel: writer.channel.clone(),
            partition: writer.partition,
            logs: vec![Binlog::new(meta.allocate_id().await?, 10, 160)],
            start_position: writer.position().await?,
            position: writer.position().await?,
        };
        let report = writer.fill_segment().await?;
        let (folder, channel) = (folder.display().to_string(), writer.channel);
        Ok(Self { meta, folder, channel, flushed, build, deletes, report })
    }

    /// What a worker makes of a mix of the [flushed](Self::flushed) segments.
    pub fn mixed(assignment: &Assignment) -> Vec<Output> {
        outputs(assignment.ids.clone(), 1, ROWS_PER_ROUND)
    }

    /// Reports the [deletes](Self::deletes), and assigns a level-zero compaction of them.
    pub async fn level_zero(&self) -> segmeta_store::Result<Assignment> {
        let Self { meta, deletes, .. } = self;
        meta.report_deletes(deletes.clone()).await?;
        meta.advance_checkpoints(vec![deletes.position.clone()]).await?;
        let task = meta.plan_compaction(CompactionType::LevelZero, &[deletes.segment]).await?;
        meta.start_compaction(&task, None).await?;
        meta.assign_compaction(task.plan_id, NODE).await
    }
}
