//! The state and its queries.

use std::sync::Arc;

use segmeta_model::{
    CollectionId, DecodeError, JobState, SegmentId, StatsSubJob, StatsTask, Stored, TaskId, keys,
};
use segmeta_store::{Change, Edit, Gauges, MetaStore, Result, Scope, Table};

use crate::schema::Lookup;
use crate::{StatsTaskEditor, StatsTasks};

/// All stats tasks. Queries return them in no particular order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatsTaskMeta {
    tasks: Table<StatsTasks>,
}

impl StatsTaskMeta {
    /// The task with this id.
    pub fn get(&self, id: TaskId) -> Option<&StatsTask> {
        self.tasks.get(&id)
    }

    /// The task with this id, or an error that names it.
    pub fn require(&self, id: TaskId) -> Result<&StatsTask> {
        self.tasks.require(&id)
    }

    /// Every task.
    pub fn iter(&self) -> impl Iterator<Item = &StatsTask> {
        self.tasks.iter()
    }

    /// The tasks that read a segment.
    pub fn by_segment(&self, segment: SegmentId) -> impl Iterator<Item = &StatsTask> {
        self.tasks.find(Lookup::Segment(segment))
    }

    /// A segment's task of one kind. Should a store hold several, this is the newest.
    pub fn current(&self, segment: SegmentId, kind: StatsSubJob) -> Option<&StatsTask> {
        let of_kind = self.by_segment(segment).filter(|task| task.sub_job_type == kind);
        of_kind.max_by_key(|task| task.task_id)
    }

    /// The tasks of a collection.
    pub fn by_collection(&self, collection: CollectionId) -> impl Iterator<Item = &StatsTask> {
        self.tasks.find(Lookup::Collection(collection))
    }

    /// The tasks in a state.
    pub fn by_state(&self, state: JobState) -> impl Iterator<Item = &StatsTask> {
        self.tasks.find(Lookup::State(state))
    }

    /// The tasks that have not ended, also in states that this version does not know.
    pub fn unfinished(&self) -> impl Iterator<Item = &StatsTask> {
        self.tasks.find(Lookup::Unfinished)
    }

    /// The tasks that may be removed: they have ended, and are
    /// [marked](StatsTaskEditor::set_recyclable).
    pub fn recyclable(&self) -> impl Iterator<Item = &StatsTask> {
        self.tasks.find(Lookup::Recyclable)
    }
}

impl MetaStore for StatsTaskMeta {
    const NAME: &str = "stats-task";
    type Editor<'a> = StatsTaskEditor<'a>;
    type Change = Change<Arc<StatsTask>>;
    type Memory = ();

    fn prefixes(_: Scope) -> Vec<String> {
        vec![keys::STATS_TASK.into()]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        self.tasks.apply(key, value).map(drop)
    }

    fn editor(edit: Edit<'_, Self>) -> StatsTaskEditor<'_> {
        StatsTaskEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.tasks.changes_since(&earlier.tasks)
    }

    fn concerns(collection: CollectionId, _: &str, value: &[u8]) -> bool {
        StatsTask::decode(value).map_or(true, |task| task.collection_id == collection)
    }

    /// Only a sort replaces its input; the other kinds add files to it.
    fn holds(&self, segment: SegmentId) -> bool {
        self.by_segment(segment)
            .any(|task| task.sub_job_type == StatsSubJob::Sort && !task.state.has_ended())
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        for task in self.iter() {
            gauges.add_jobs(task.collection_id, "JobTypeStatsJob", task.state, 1);
        }
    }
}

impl AsRef<Table<StatsTasks>> for StatsTaskMeta {
    fn as_ref(&self) -> &Table<StatsTasks> {
        &self.tasks
    }
}
