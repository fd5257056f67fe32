//! Compaction tasks, through the public API and on every backend.

mod bad_input;
mod gauges;
mod milvus;
mod model;
mod updates;

use segmeta_model::{
    CollectionId, CompactionTask, CompactionType, PartitionId, PlanId, SegmentId, TriggerId,
};

type Rig = segmeta_testkit::Rig<segmeta_compaction_task::CompactionTaskMeta>;

const PLAN: PlanId = PlanId(1);

fn segments(ids: &[i64]) -> Vec<SegmentId> {
    ids.iter().copied().map(SegmentId).collect()
}

/// Odd plans belong to collection 2, and even ones to collection 1.
fn task(plan: i64, kind: CompactionType, inputs: &[i64]) -> CompactionTask {
    let collection = 1 + plan.rem_euclid(2);
    CompactionTask {
        plan_id: PlanId(plan),
        trigger_id: TriggerId(5),
        collection_id: CollectionId(collection),
        partition_id: PartitionId(3),
        channel: format!("dml_{collection}v0").into(),
        r#type: kind,
        input_segments: segments(inputs),
        ..Default::default()
    }
}

fn plans<'a>(tasks: impl IntoIterator<Item = &'a CompactionTask>) -> Vec<i64> {
    let mut plans: Vec<_> = tasks.into_iter().map(|task| task.plan_id.0).collect();
    plans.sort_unstable();
    plans
}
