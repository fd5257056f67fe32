//! The state and its queries.

use std::collections::BTreeMap;
use std::sync::Arc;

use segmeta_model::{
    Channel, CollectionId, CompactionTask, CompactionTaskState, DecodeError, PlanId, SegmentId,
    Stored, TriggerId, keys,
};
use segmeta_store::{Change, Edit, Gauges, MetaStore, Result, Scope, Table};

use crate::CompactionTaskEditor;
use crate::schema::{CompactionTasks, Lookup};

/// All compaction tasks. Queries return them in no particular order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CompactionTaskMeta {
    tasks: Table<CompactionTasks>,
}

impl CompactionTaskMeta {
    /// The task with this id.
    pub fn get(&self, plan: PlanId) -> Option<&CompactionTask> {
        self.tasks.get(&plan)
    }

    /// The task with this id, or an error that names it.
    pub fn require(&self, plan: PlanId) -> Result<&CompactionTask> {
        self.tasks.require(&plan)
    }

    /// Every task.
    pub fn iter(&self) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.iter()
    }

    /// The tasks of a collection.
    pub fn by_collection(&self, collection: CollectionId) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.find(Lookup::Collection(collection))
    }

    /// The tasks that were planned together. They may belong to several collections.
    pub fn by_trigger(&self, trigger: TriggerId) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.find(Lookup::Trigger(trigger))
    }

    /// The tasks of a channel.
    pub fn by_channel<'a>(
        &'a self,
        channel: &Channel,
    ) -> impl Iterator<Item = &'a CompactionTask> + use<'a> {
        self.tasks.find(Lookup::Channel(channel.clone()))
    }

    /// The tasks in a state.
    pub fn by_state(&self, state: CompactionTaskState) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.find(Lookup::State(state))
    }

    /// The unfinished tasks that read `segment`. Only Milvus can have left more than one.
    pub fn by_input(&self, segment: SegmentId) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.find(Lookup::Input(segment))
    }

    /// The unfinished tasks that read `segment` or, being clusterings, have written it.
    pub fn holders(&self, segment: SegmentId) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.find(Lookup::Held(segment))
    }

    /// The tasks that have not ended, including those in a state that this version does not know.
    pub fn unfinished(&self) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.find(Lookup::Unfinished)
    }

    /// The unfinished tasks that write segments but have no ids set aside for them, as Milvus 2.4
    /// stored them. A later worker cannot run these, so a scheduler should fail them.
    pub fn without_pre_allocated_ids(&self) -> impl Iterator<Item = &CompactionTask> {
        self.tasks.find(Lookup::WithoutOutputIds)
    }
}

/// Groups the result of a query by trigger, with each group in order of plan id.
pub fn group_by_trigger<'a>(
    tasks: impl IntoIterator<Item = &'a CompactionTask>,
) -> BTreeMap<TriggerId, Vec<&'a CompactionTask>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for task in tasks {
        groups.entry(task.trigger_id).or_default().push(task);
    }
    groups.values_mut().for_each(|group| group.sort_unstable_by_key(|task| task.plan_id));
    groups
}

impl MetaStore for CompactionTaskMeta {
    const NAME: &str = "compaction-task";
    type Editor<'a> = CompactionTaskEditor<'a>;
    type Change = Change<Arc<CompactionTask>>;
    type Memory = ();

    fn prefixes(_: Scope) -> Vec<String> {
        vec![keys::COMPACTION_TASK.into()]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        self.tasks.apply(key, value).map(drop)
    }

    fn editor(edit: Edit<'_, Self>) -> CompactionTaskEditor<'_> {
        CompactionTaskEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.tasks.changes_since(&earlier.tasks)
    }

    fn concerns(collection: CollectionId, _: &str, value: &[u8]) -> bool {
        CompactionTask::decode(value).map_or(true, |task| task.collection_id == collection)
    }

    fn holds(&self, segment: SegmentId) -> bool {
        self.tasks.count(Lookup::Held(segment)) > 0
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        for task in self.iter() {
            let status = match task.state {
                CompactionTaskState::Pipelining => "pending",
                state if state.has_ended() => "done",
                _ => "executing",
            };
            gauges.add(
                "milvus_datacoord_compaction_task_num",
                &[
                    ("node_id", &task.node_id),
                    ("compaction_type", &task.r#type),
                    ("status", &status),
                ],
                1.0,
            );
        }
    }
}

impl AsRef<Table<CompactionTasks>> for CompactionTaskMeta {
    fn as_ref(&self) -> &Table<CompactionTasks> {
        &self.tasks
    }
}
