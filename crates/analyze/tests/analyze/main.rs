//! Analyze tasks and the life cycle that all jobs share, through the public API and on every backend.

mod bad_input;
mod gauges;
mod milvus;
mod model;
mod updates;

use segmeta_model::{AnalyzeTask, CollectionId, TaskId};

type Rig = segmeta_testkit::Rig<segmeta_analyze::AnalyzeMeta>;

const ID: TaskId = TaskId(1);

fn task(id: i64) -> AnalyzeTask {
    AnalyzeTask {
        task_id: TaskId(id),
        collection_id: CollectionId(1 + id % 2),
        ..Default::default()
    }
}
