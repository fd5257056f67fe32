//! What a written task must satisfy. Loaded ones are taken as they are.

use segmeta_model::{StatsSubJob, StatsTask};
use segmeta_store::{Result, Schema};

use crate::StatsTasks;

pub(crate) fn check_new(task: &StatsTask) -> Result<()> {
    let ids = [task.task_id.0, task.collection_id.0, task.partition_id.0, task.segment_id.0];
    let target = task.target_segment_id;
    let reason = match task.sub_job_type {
        _ if ids.iter().any(|id| *id <= 0) => {
            "its id, collection, partition and segment must be positive"
        }
        _ if target.0 < 0 => "its target segment cannot be negative",
        StatsSubJob::None => "it must say what it produces",
        StatsSubJob::Sort if target.0 == 0 || target == task.segment_id => {
            "a sort needs a new segment as its target"
        }
        _ => return Ok(task.insert_channel.check()?),
    };
    Err(StatsTasks::record(&task.task_id).invalid(reason))
}

/// Whether both describe the same work, however far each has got.
pub(crate) fn is_repeat(stored: &StatsTask, new: &StatsTask) -> bool {
    let owner = |task: &StatsTask| (task.collection_id, task.partition_id);
    let work = |task: &StatsTask| (task.sub_job_type, task.segment_id, task.target_segment_id);
    owner(stored) == owner(new)
        && work(stored) == work(new)
        && stored.insert_channel == new.insert_channel
}
