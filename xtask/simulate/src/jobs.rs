//! The workers that build indexes and analyze vectors.

use std::collections::BTreeSet;
use std::rc::Rc;

use segmeta_analyze::AnalyzeMeta;
use segmeta_index::{BuildOutput, IndexMeta};
use segmeta_model::{Attempt, BuildId, JobState, NodeId, SegmentIndex, TaskId};
use segmeta_store::Result;

use crate::outcome::Event;
use crate::world::{World, chance, pause, sorted};

const NODE: NodeId = NodeId(1);
const INDEX_FILE: &str = "graph";

pub(crate) async fn build_indexes(world: Rc<World>) {
    // Where builds are slow, lineages of unindexed segments grow deep.
    let slowest = fastrand::u64(1000..12_000);
    let mut seen = BTreeSet::new();
    loop {
        pause(500..3000).await;
        let (meta, collection) = (world.meta(), world.any_shard().borrow().collection);
        let _ = world.trace("schedule builds", meta.schedule_builds(collection).await);
        for id in sorted(meta.snapshot().indexes.builds().map(|build| build.build_id)) {
            if seen.insert(id) {
                world.spawn(|world| drive_build(world, id, slowest));
            }
        }
    }
}

async fn drive_build(world: Rc<World>, id: BuildId, slowest: u64) {
    loop {
        pause(100..500).await;
        let build = world.newest.borrow().indexes.build(id).cloned();
        let Some(build) = build.filter(|build| !JobState(build.state.0).has_ended()) else {
            return;
        };
        world.tally(Event::IndexBuilt, id, attempt_build(&world, &build, slowest).await);
    }
}

async fn attempt_build(world: &World, build: &SegmentIndex, slowest: u64) -> Result<()> {
    let (id, meta) = (build.build_id, world.meta());
    let assigned = meta.store().commit(|tx| {
        let mut indexes = tx.edit::<IndexMeta>()?;
        let attempt = indexes.job(id).next_attempt()?;
        indexes.job(id).assign(attempt, NODE).map(|()| attempt)
    });
    let attempt = assigned.await?;
    // A straggler keeps its parents while its siblings are compacted and collected.
    pause(if chance(25) { 15_000..40_000 } else { 0..slowest }).await;
    world.bucket.write(index_file(build, attempt), &[]);
    let output = BuildOutput { index_file_keys: vec![INDEX_FILE.into()], ..BuildOutput::default() };
    world.meta().store().commit(|tx| tx.edit::<IndexMeta>()?.job(id).finish(attempt, output)).await
}

pub(crate) fn index_file(build: &SegmentIndex, attempt: Attempt) -> String {
    let SegmentIndex { build_id, partition_id, segment_id, .. } = build;
    format!("index_files/{build_id}/{attempt}/{partition_id}/{segment_id}/{INDEX_FILE}")
}

/// Makes one attempt at an analysis.
pub(crate) async fn analyze(world: &World, id: TaskId) {
    let meta = world.meta();
    let assigned = meta.store().commit(|tx| {
        let mut tasks = tx.edit::<AnalyzeMeta>()?;
        let attempt = tasks.job(id).next_attempt()?;
        tasks.job(id).assign(attempt, NODE).map(|()| attempt)
    });
    let assigned = assigned.await;
    let Ok(attempt) = world.trace(format_args!("analyze {id}"), assigned) else { return };
    pause(0..1000).await;
    let path = format!("analyze_stats/{id}/{attempt}/centroids");
    world.bucket.write(path.clone(), &[]);
    if chance(10) {
        return world.recorder.count(Event::WorkerLost);
    }
    let meta = world.meta();
    let finished =
        meta.store().commit(|tx| tx.edit::<AnalyzeMeta>()?.job(id).finish(attempt, path));
    world.tally(Event::AnalysisFinished, id, finished.await);
}
