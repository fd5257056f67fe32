//! How stats tasks are stored and indexed.

use segmeta_model::{CollectionId, JobState, SegmentId, StatsTask, TaskId, keys};
use segmeta_store::{JobSchema, Life, Order, Schema};

/// The table of stats tasks. A task keeps no output: what a worker produces goes into a segment.
#[derive(Debug)]
pub struct StatsTasks;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lookup {
    Segment(SegmentId),
    Collection(CollectionId),
    State(JobState),
    Recyclable,
    Unfinished,
}

impl Schema for StatsTasks {
    type Row = StatsTask;
    type Id = TaskId;
    type Lookup = Lookup;

    const KIND: &str = "stats task";
    const PREFIX: &str = keys::STATS_TASK;
    const ORDER: Order = Order::Conclusion;

    fn id(task: &StatsTask) -> TaskId {
        task.task_id
    }

    fn path(task: &StatsTask) -> String {
        task.task_id.to_string()
    }

    fn id_in(path: &str) -> Option<TaskId> {
        path.parse().ok()
    }

    fn lookups(task: &StatsTask) -> Vec<Lookup> {
        let always = [
            Lookup::Segment(task.segment_id),
            Lookup::Collection(task.collection_id),
            Lookup::State(task.state),
        ];
        let stage = match task.state.has_ended() {
            true => task.can_recycle.then_some(Lookup::Recyclable),
            false => Some(Lookup::Unfinished),
        };
        always.into_iter().chain(stage).collect()
    }
}

impl JobSchema for StatsTasks {
    type Output = ();

    fn life(task: &mut StatsTask) -> Life<'_> {
        let StatsTask { state, version, node_id, fail_reason, .. } = task;
        Life { state: &mut state.0, attempt: version, node: node_id, fail_reason }
    }

    fn record_output(_: &mut StatsTask, (): ()) {}
}
