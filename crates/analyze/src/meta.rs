//! The state and its queries.

use std::sync::Arc;

use segmeta_model::{AnalyzeTask, CollectionId, DecodeError, JobState, Stored, TaskId, keys};
use segmeta_store::{Change, Edit, Gauges, MetaStore, Result, Scope, Table};

use crate::schema::Lookup;
use crate::{AnalyzeEditor, AnalyzeTasks};

/// All analyze tasks. Queries return them in no particular order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AnalyzeMeta {
    tasks: Table<AnalyzeTasks>,
}

impl AnalyzeMeta {
    /// The task with this id.
    pub fn get(&self, id: TaskId) -> Option<&AnalyzeTask> {
        self.tasks.get(&id)
    }

    /// The task with this id, or an error that names it.
    pub fn require(&self, id: TaskId) -> Result<&AnalyzeTask> {
        self.tasks.require(&id)
    }

    /// Every task.
    pub fn iter(&self) -> impl Iterator<Item = &AnalyzeTask> {
        self.tasks.iter()
    }

    /// The tasks of a collection.
    pub fn by_collection(&self, collection: CollectionId) -> impl Iterator<Item = &AnalyzeTask> {
        self.tasks.find(Lookup::Collection(collection))
    }

    /// The tasks in a state.
    pub fn by_state(&self, state: JobState) -> impl Iterator<Item = &AnalyzeTask> {
        self.tasks.find(Lookup::State(state))
    }

    /// The tasks that have not ended, also in states that this version does not know.
    pub fn unfinished(&self) -> impl Iterator<Item = &AnalyzeTask> {
        self.tasks.find(Lookup::Unfinished)
    }

    /// Whether no worker can be writing this task's files: it is finished, or there is no such task.
    pub fn files_are_settled(&self, id: TaskId) -> bool {
        self.get(id).is_none_or(|task| task.state == JobState::Finished)
    }
}

impl MetaStore for AnalyzeMeta {
    const NAME: &str = "analyze";
    type Editor<'a> = AnalyzeEditor<'a>;
    type Change = Change<Arc<AnalyzeTask>>;
    type Memory = ();

    fn prefixes(_: Scope) -> Vec<String> {
        vec![keys::ANALYZE_TASK.into()]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        self.tasks.apply(key, value).map(drop)
    }

    fn editor(edit: Edit<'_, Self>) -> AnalyzeEditor<'_> {
        AnalyzeEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.tasks.changes_since(&earlier.tasks)
    }

    fn concerns(collection: CollectionId, _: &str, value: &[u8]) -> bool {
        AnalyzeTask::decode(value).map_or(true, |task| task.collection_id == collection)
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        self.iter().for_each(|task| {
            gauges.add_jobs(task.collection_id, "JobTypeAnalyzeJob", task.state, 1)
        });
    }
}

impl AsRef<Table<AnalyzeTasks>> for AnalyzeMeta {
    fn as_ref(&self) -> &Table<AnalyzeTasks> {
        &self.tasks
    }
}
