//! What a written task must satisfy. Loaded ones are taken as they are.

use segmeta_model::AnalyzeTask;
use segmeta_store::{Result, Schema};

use crate::AnalyzeTasks;

pub(crate) fn check_new(task: &AnalyzeTask) -> Result<()> {
    if task.task_id.0 > 0 && task.collection_id.0 > 0 {
        return Ok(());
    }
    Err(AnalyzeTasks::record(&task.task_id).invalid("its id and collection must be positive"))
}

/// Whether both describe the same work, however far each has got.
pub(crate) fn is_repeat(stored: &AnalyzeTask, new: &AnalyzeTask) -> bool {
    let subject = |task: &AnalyzeTask| (task.collection_id, task.partition_id, task.field_id);
    subject(stored) == subject(new) && stored.segment_ids == new.segment_ids
}
