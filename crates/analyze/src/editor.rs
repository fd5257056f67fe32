//! The updates.

use std::ops::Deref;

use segmeta_model::{AnalyzeTask, JobState, TaskId};
use segmeta_store::{Edit, JobEdit, Result, Schema};

use crate::{AnalyzeMeta, AnalyzeTasks};

/// Updates analyze tasks inside a commit. It dereferences to the state as changed so far.
pub struct AnalyzeEditor<'a>(pub(crate) Edit<'a, AnalyzeMeta>);

impl<'a> AnalyzeEditor<'a> {
    /// Stores a new task in state `Init`. Adding it again changes nothing, however far it has got.
    pub fn add(&mut self, task: AnalyzeTask) -> Result<()> {
        if task.task_id.0 <= 0 || task.collection_id.0 <= 0 {
            return Err(AnalyzeTasks::record(&task.task_id)
                .invalid("its id and collection must be positive"));
        }
        let task = AnalyzeTask { state: JobState::Init, ..task };
        let subject = |task: &AnalyzeTask| (task.collection_id, task.partition_id, task.field_id);
        self.0.insert_row(&task, |stored| {
            subject(stored) == subject(&task) && stored.segment_ids == task.segment_ids
        })
    }

    /// Hands out, finishes or fails a task.
    pub fn job(&mut self, id: TaskId) -> JobEdit<'_, 'a, AnalyzeMeta, AnalyzeTasks> {
        self.0.job(id)
    }

    /// Deletes a task in any state, if it exists.
    pub fn remove(&mut self, id: TaskId) -> Result<()> {
        self.0.remove_row(&id)
    }
}

impl Deref for AnalyzeEditor<'_> {
    type Target = AnalyzeMeta;

    fn deref(&self) -> &AnalyzeMeta {
        &self.0
    }
}
