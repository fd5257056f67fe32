//! Compactions, from the plan to the swap of segments.

mod clustering;
mod level_zero;
mod result;
mod rewrite;
mod rollback;
mod schedule;

use std::ops::Range;

use segmeta_model::{Attempt, CompactionTask, CompactionTaskState, PlanId};
use segmeta_partition_stats::StatsGroup;
use segmeta_store::{Error, Record, Result};

pub use result::{
    Assignment, InputVersion, LevelZeroResult, ManifestChange, Output, RewriteResult, Target,
};
pub(crate) use rollback::{abort, owes_rollback, roll_back};

fn task_record(plan: PlanId) -> Record {
    Record::new("compaction task", plan)
}

/// The ids that the task's present attempt may give to segments and logs.
pub(crate) fn reserved_ids(task: &CompactionTask) -> Range<i64> {
    task.pre_allocated_segment_ids.as_ref().map_or(0..0, |ids| ids.begin..ids.end)
}

/// Where the partition stats of a clustering belong.
pub(crate) fn stats_group(task: &CompactionTask) -> StatsGroup {
    StatsGroup::new(task.collection_id, task.partition_id, task.channel.clone())
}

/// Each attempt gets ids of its own, so the first of them names it.
fn attempt_of(task: &CompactionTask) -> Attempt {
    Attempt(reserved_ids(task).start)
}

/// Checks that a result belongs to the task's present attempt, and says whether it is still awaited.
fn awaits_result(task: &CompactionTask, given: Attempt) -> Result<bool> {
    use CompactionTaskState as State;
    let record = task_record(task.plan_id);
    match task.state {
        _ if given != attempt_of(task) => {
            Err(Error::StaleAttempt { record, current: attempt_of(task), given })
        }
        State::Executing => Ok(true),
        State::MetaSaved | State::Statistic | State::Indexing | State::Completed => Ok(false),
        state => Err(record.illegal(state, State::MetaSaved)),
    }
}
