//! The updates.

use std::ops::Deref;

use segmeta_model::{AnalyzeTask, JobState, TaskId};
use segmeta_store::{Edit, JobEdit, Result};

use crate::{AnalyzeMeta, AnalyzeTasks, rules};

/// Updates analyze tasks inside a commit. It dereferences to the state as changed so far.
pub struct AnalyzeEditor<'a>(pub(crate) Edit<'a, AnalyzeMeta>);

impl<'a> AnalyzeEditor<'a> {
    /// Stores a new task in state `Init`. Adding it again changes nothing, however far it has got.
    pub fn add(&mut self, task: AnalyzeTask) -> Result<()> {
        rules::check_new(&task)?;
        let task = AnalyzeTask { state: JobState::Init, ..task };
        self.0.insert_row(&task, |stored| rules::is_repeat(stored, &task))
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
