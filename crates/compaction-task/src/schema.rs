//! How compaction tasks are stored and indexed.

use segmeta_model::{
    Channel, CollectionId, CompactionTask, CompactionTaskState, CompactionType, PlanId, SegmentId,
    TriggerId, keys,
};
use segmeta_store::{Order, Schema};

use crate::life::may_cluster;

/// The table of compaction tasks.
#[derive(Debug)]
pub(crate) struct CompactionTasks;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    Collection(CollectionId),
    Trigger(TriggerId),
    Channel(Channel),
    State(CompactionTaskState),
    // The rest find unfinished tasks only.
    Unfinished,
    WithoutOutputIds,
    Input(SegmentId),
    Held(SegmentId),
}

impl Schema for CompactionTasks {
    type Row = CompactionTask;
    type Id = PlanId;
    type Lookup = Lookup;

    const KIND: &str = "compaction task";
    const PREFIX: &str = keys::COMPACTION_TASK;
    const ORDER: Order = Order::Conclusion;

    fn id(task: &CompactionTask) -> PlanId {
        task.plan_id
    }

    fn path(task: &CompactionTask) -> String {
        format!("{}/{}/{}", task.r#type, task.trigger_id, task.plan_id)
    }

    fn id_in(path: &str) -> Option<PlanId> {
        split(path).map(|(_, _, plan)| plan)
    }

    fn lookups(task: &CompactionTask) -> Vec<Lookup> {
        let mut lookups = vec![
            Lookup::Collection(task.collection_id),
            Lookup::Trigger(task.trigger_id),
            Lookup::Channel(task.channel.clone()),
            Lookup::State(task.state),
        ];
        if task.state.has_ended() {
            return lookups;
        }
        lookups.push(Lookup::Unfinished);
        if task.r#type != CompactionType::LevelZero && task.pre_allocated_segment_ids.is_none() {
            lookups.push(Lookup::WithoutOutputIds);
        }
        let inputs = task.input_segments.iter();
        lookups.extend(inputs.flat_map(|&id| [Lookup::Input(id), Lookup::Held(id)]));
        if may_cluster(task.r#type) {
            let outputs = task.tmp_segments.iter().chain(&task.result_segments);
            lookups.extend(outputs.copied().map(Lookup::Held));
        }
        lookups
    }

    /// A Milvus spells the type by name if it knows it and by number if not, and it may know more
    /// or fewer types than we do.
    fn tolerates(path: &str, task: &CompactionTask) -> bool {
        split(path).is_some_and(|(spelling, trigger, plan)| {
            let is_known = CompactionType::ALL.iter().any(|known| known.name() == Some(spelling));
            let fits = match spelling.parse() {
                Ok(number) => task.r#type == CompactionType(number),
                Err(_) => task.r#type.name().is_none() && !is_known,
            };
            fits && (trigger, plan) == (task.trigger_id, task.plan_id)
        })
    }
}

fn split(path: &str) -> Option<(&str, TriggerId, PlanId)> {
    let (spelling, ids) = path.split_once('/')?;
    let [trigger, plan] = keys::ids(ids)?;
    Some((spelling, TriggerId(trigger), PlanId(plan)))
}
