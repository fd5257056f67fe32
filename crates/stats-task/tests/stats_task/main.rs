//! Stats tasks, through the public API and on every backend.

mod bad_input;
mod gauges;
mod milvus;
mod model;
mod updates;

use std::collections::BTreeSet;

use segmeta_model::{CollectionId, PartitionId, SegmentId, StatsSubJob, StatsTask, TaskId};

type Rig = segmeta_testkit::Rig<segmeta_stats_task::StatsTaskMeta>;

const ID: TaskId = TaskId(1);
const SORT: StatsSubJob = StatsSubJob::Sort;

fn task(id: i64, segment: i64, kind: StatsSubJob) -> StatsTask {
    StatsTask {
        task_id: TaskId(id),
        collection_id: CollectionId(1 + segment % 2),
        partition_id: PartitionId(3),
        insert_channel: "dml_0_1v0".into(),
        segment_id: SegmentId(segment),
        target_segment_id: SegmentId(if kind == SORT { segment + 1000 } else { segment }),
        sub_job_type: kind,
        ..Default::default()
    }
}

fn ids<'a>(tasks: impl Iterator<Item = &'a StatsTask>) -> BTreeSet<i64> {
    tasks.map(|task| task.task_id.0).collect()
}
