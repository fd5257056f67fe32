//! The coordinator's calls that do work: ids, ingest, compaction, indexing and drops.

#[path = "../common/mod.rs"]
mod common;

mod allocation;
mod clustering;
mod crashes;
mod drops;
mod ids;
mod indexing;
mod level_zero;
mod reports;
mod rewrites;
mod sealing;

/// What nearly every module needs.
mod prelude {
    pub(crate) use std::time::Duration;

    pub(crate) use segmeta_coordinator::*;
    pub(crate) use segmeta_model::CompactionTaskState as State;
    pub(crate) use segmeta_model::CompactionType as Kind;
    pub(crate) use segmeta_model::*;
    pub(crate) use segmeta_segment::{Allocations, Claims, FlushReport, FlushStage, Logs};
    pub(crate) use segmeta_testkit::{Fixture, START, Site, assert_fails, on_each_backend};

    pub(crate) use crate::common::*;
    pub(crate) use crate::{open_fixture, open_shard, open_shard_with, refused};
}

use prelude::*;

/// Asserts that a call fails with the given variant and writes nothing.
#[macro_export]
macro_rules! refused {
    ($world:ident . $($call:ident $arguments:tt).+, $variant:ident) => {
        assert_fails!($world.without_writes($world.meta.$($call $arguments).+).await, $variant)
    };
}

async fn open_shard(site: &Site) -> (World, Shard) {
    open_shard_with(site, IngestPolicy::default()).await
}

async fn open_shard_with(site: &Site, ingest: IngestPolicy) -> (World, Shard) {
    let world = World::open_with(site, Config { ingest, ..Config::default() }).await;
    let shard = world.create_collection("books").await;
    (world, shard)
}

async fn open_fixture(site: &Site, fixture: Fixture) -> World {
    fixture.restore(&*site.kv().await).await;
    World::open(site).await
}

impl World {
    fn task(&self, plan: PlanId) -> CompactionTask {
        self.meta.snapshot().compactions.require(plan).unwrap().clone()
    }

    fn is_claimed(&self, segment: SegmentId) -> bool {
        self.meta.segments().is_claimed(segment).unwrap()
    }

    /// Stores segments as they are, past the coordinator's checks.
    async fn plant(&self, infos: impl IntoIterator<Item = SegmentInfo>) {
        let segments = self.meta.segments();
        segments
            .commit(|segments| infos.into_iter().try_for_each(|info| segments.add(info)))
            .await
            .unwrap();
    }

    /// `count` flushed segments of one row, without files or positions.
    async fn plant_flushed(&self, shard: &Shard, count: usize) -> Vec<SegmentId> {
        let ids: Vec<_> = self.meta.allocate_ids(count).await.unwrap().map(SegmentId).collect();
        self.plant(ids.iter().map(|id| flushed(shard, *id, 1))).await;
        ids
    }
}

fn flushed(shard: &Shard, id: SegmentId, rows: i64) -> SegmentInfo {
    let mut info =
        SegmentInfo { state: SegmentState::Flushed, num_of_rows: rows, ..shard.growing(id) };
    insert_logs(LogId(id.0), 1, rows).put_into(&mut info);
    info
}

#[tokio::test]
async fn every_future_is_send() {
    fn send(_: impl Future + Send) {}
    let (world, shard) = open_shard(&Site::memory()).await;
    let Shard { collection, partition, channel } = shard.clone();
    let (meta, plan) = (&world.meta, PlanId(1));
    let new = segmeta_collection::NewCollection::new(collection, "", vec![], vec![], partition);
    send(Meta::open(world.kv.clone()));
    send(meta.promote());
    send(meta.create_collection(new));
    send(meta.allocate_id::<SegmentId>());
    send(meta.allocate_ids(1));
    send(meta.timestamp());
    send(meta.allocate(&channel, partition, 1));
    send(meta.tick(&channel, Timestamp(1), &[]));
    send(meta.seal_collection(collection));
    send(meta.report_flush(FlushReport::default()));
    send(meta.report_deletes(world.delete_report(&shard, 1).await));
    send(meta.advance_checkpoints(Vec::new()));
    send(meta.plan_compaction(Kind::Mix, &[]));
    send(meta.start_compaction(&CompactionTask::default(), None));
    send(meta.assign_compaction(plan, NODE));
    send(meta.requeue_compaction(plan, Attempt(1)));
    send(meta.complete_compaction(RewriteResult::default()));
    send(meta.complete_level_zero(LevelZeroResult::default()));
    send(meta.publish_clustering(plan));
    send(meta.fail_compaction(plan, ""));
    send(meta.time_out_compaction(plan));
    send(meta.create_index(shard.index_request()));
    send(meta.schedule_builds(collection));
    send(meta.retry_failed_builds(collection));
    send(meta.assign_build(BuildId(1), NODE));
    send(meta.finish_build(BuildId(1), Attempt(1), index::BuildOutput::default()));
    send(meta.requeue_build(BuildId(1), Attempt(1)));
    send(meta.fail_build(BuildId(1), Attempt(1), ""));
    send(meta.assign_analysis(TaskId(1), NODE));
    send(meta.finish_analysis(TaskId(1), Attempt(1), ""));
    send(meta.requeue_analysis(TaskId(1), Attempt(1)));
    send(meta.fail_analysis(TaskId(1), Attempt(1), ""));
    send(meta.drop_channel(&channel));
    send(meta.drop_partition(collection, partition));
    send(meta.drop_collection(collection));
    send(meta.drop_index(IndexId(1)));
    assert!(meta.snapshot().collections.is_live(collection), "a future ran without being polled");
}
