//! What a written task must satisfy. Loaded ones are taken as they are.

use std::collections::HashSet;

use segmeta_model::{CompactionTask, CompactionType, PartitionId, SegmentId};
use segmeta_store::{Error, Result, Schema};

use crate::schema::CompactionTasks;

/// Refuses a task that is wrong whatever else is stored.
pub(crate) fn check_new(task: &CompactionTask) -> Result<()> {
    task.channel.check()?;
    let spans_partitions =
        task.partition_id == PartitionId::ALL && task.r#type == CompactionType::LevelZero;
    let reason = if task.plan_id.0 <= 0 || task.collection_id.0 <= 0 {
        "its id and collection must be positive"
    } else if task.trigger_id.0 < 0 {
        "its trigger cannot be negative"
    } else if task.partition_id.0 <= 0 && !spans_partitions {
        "its partition must be positive, or -1 at level zero"
    } else if task.r#type == CompactionType::Undefined || task.r#type.name().is_none() {
        "it needs a known type"
    } else if task.input_segments.is_empty() {
        "it has no inputs"
    } else {
        return segments(task);
    };
    Err(invalid(task, reason))
}

/// Refuses a change to fields that are settled. The state is not looked at.
pub(crate) fn check_change(old: &CompactionTask, new: &CompactionTask) -> Result<()> {
    if !is_repeat(old, new) {
        return Err(invalid(old, "its ids, type, channel and inputs cannot change"));
    }
    if old.tmp_segments == new.tmp_segments && old.result_segments == new.result_segments {
        return Ok(());
    }
    if old.state.has_ended() {
        let record = CompactionTasks::record(&old.plan_id);
        return Err(record.conflict("it has ended, so its outputs cannot change"));
    }
    segments(new)
}

/// Whether both describe the same work, however far each has got.
pub(crate) fn is_repeat(one: &CompactionTask, other: &CompactionTask) -> bool {
    let ids = |task: &CompactionTask| {
        (task.plan_id, task.trigger_id, task.r#type, task.collection_id, task.partition_id)
    };
    ids(one) == ids(other)
        && one.channel == other.channel
        && one.input_segments == other.input_segments
}

/// Checks the inputs against each list of outputs. Those two lists may overlap: a clustering output
/// that needs no sorting is in both.
fn segments(task: &CompactionTask) -> Result<()> {
    distinct_segments(task, &[&task.input_segments, &task.tmp_segments])?;
    distinct_segments(task, &[&task.input_segments, &task.result_segments])
}

fn distinct_segments(task: &CompactionTask, lists: &[&[SegmentId]]) -> Result<()> {
    let mut seen = HashSet::new();
    for segment in lists.iter().copied().flatten() {
        if segment.0 <= 0 {
            return Err(invalid(task, format!("segment id {segment} is not positive")));
        }
        if !seen.insert(segment) {
            return Err(invalid(task, format!("it names segment {segment} twice")));
        }
    }
    Ok(())
}

fn invalid(task: &CompactionTask, reason: impl Into<String>) -> Error {
    CompactionTasks::record(&task.plan_id).invalid(reason)
}
