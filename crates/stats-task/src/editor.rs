//! The updates.

use std::ops::Deref;

use segmeta_model::{JobState, StatsSubJob, StatsTask, TaskId};
use segmeta_store::{Edit, JobEdit, Result, Schema};

use crate::{StatsTaskMeta, StatsTasks};

/// Updates stats tasks inside a commit. It dereferences to the state as changed so far.
pub struct StatsTaskEditor<'a>(pub(crate) Edit<'a, StatsTaskMeta>);

impl<'a> StatsTaskEditor<'a> {
    /// Stores a new task in state `Init`. Adding it again changes nothing, however far it has got.
    ///
    /// A segment has one task of each kind, so another is a conflict until the first is removed.
    pub fn add(&mut self, task: StatsTask) -> Result<()> {
        check(&task)?;
        if self.get(task.task_id).is_none()
            && let Some(other) = self.for_segment(task.segment_id, task.sub_job_type)
        {
            return Err(StatsTasks::record(&task.task_id).conflict(format!(
                "segment {} already has {} task {}",
                other.segment_id, other.sub_job_type, other.task_id
            )));
        }
        let task = StatsTask { state: JobState::Init, ..task };
        let owner = |task: &StatsTask| (task.collection_id, task.partition_id);
        let work = |task: &StatsTask| (task.sub_job_type, task.segment_id, task.target_segment_id);
        self.0.insert_row(&task, |stored| {
            owner(stored) == owner(&task)
                && work(stored) == work(&task)
                && stored.insert_channel == task.insert_channel
        })
    }

    /// Hands out, finishes or fails a task.
    pub fn job(&mut self, id: TaskId) -> JobEdit<'_, 'a, StatsTaskMeta, StatsTasks> {
        self.0.job(id)
    }

    /// Makes a task [recyclable](StatsTaskMeta::recyclable) as soon as it has ended.
    pub fn mark_recyclable(&mut self, id: TaskId) -> Result<()> {
        self.0.update_row::<StatsTasks, _>(&id, |task| {
            task.can_recycle = true;
            Ok(())
        })
    }

    /// Deletes a task in any state, if it exists.
    pub fn remove(&mut self, id: TaskId) -> Result<()> {
        self.0.remove_row(&id)
    }
}

fn check(task: &StatsTask) -> Result<()> {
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

impl Deref for StatsTaskEditor<'_> {
    type Target = StatsTaskMeta;

    fn deref(&self) -> &StatsTaskMeta {
        &self.0
    }
}
