//! The updates.

use std::ops::Deref;

use segmeta_model::{JobState, StatsTask, TaskId};
use segmeta_store::{Edit, JobEdit, Result, Schema};

use crate::{StatsTaskMeta, StatsTasks, rules};

/// Updates stats tasks inside a commit. It dereferences to the state as changed so far.
pub struct StatsTaskEditor<'a>(pub(crate) Edit<'a, StatsTaskMeta>);

impl<'a> StatsTaskEditor<'a> {
    /// Stores a new task in state `Init`. Adding it again changes nothing, however far it has got.
    ///
    /// A segment has one task of each kind, so another is a conflict until the first is removed.
    pub fn add(&mut self, task: StatsTask) -> Result<()> {
        rules::check_new(&task)?;
        if self.get(task.task_id).is_none()
            && let Some(other) = self.current(task.segment_id, task.sub_job_type)
        {
            return Err(StatsTasks::record(&task.task_id).conflict(format!(
                "segment {} already has {} task {}",
                other.segment_id, other.sub_job_type, other.task_id
            )));
        }
        let task = StatsTask { state: JobState::Init, ..task };
        self.0.insert_row(&task, |stored| rules::is_repeat(stored, &task))
    }

    /// Hands out, finishes or fails a task.
    pub fn job(&mut self, id: TaskId) -> JobEdit<'_, 'a, StatsTaskMeta, StatsTasks> {
        self.0.job(id)
    }

    /// Makes a task [recyclable](StatsTaskMeta::recyclable) as soon as it has ended.
    pub fn set_recyclable(&mut self, id: TaskId) -> Result<()> {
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

impl Deref for StatsTaskEditor<'_> {
    type Target = StatsTaskMeta;

    fn deref(&self) -> &StatsTaskMeta {
        &self.0
    }
}
