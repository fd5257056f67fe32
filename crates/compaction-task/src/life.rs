//! The state machines.

use segmeta_model::{
    CompactionTask, CompactionTaskState as State, CompactionType, NodeId, UnixSeconds,
};
use segmeta_store::{Result, Schema};

use crate::schema::CompactionTasks;

/// What Milvus stores for a task that has lost its worker.
const NO_NODE: NodeId = NodeId(-1);

/// Whether tasks of this type can take a clustering's path, and so own their outputs for a while.
pub(crate) fn may_cluster(kind: CompactionType) -> bool {
    matches!(kind, CompactionType::Clustering | CompactionType::ClusteringPartitionKeySort)
        || kind.name().is_none()
}

/// Moves `task` to `state` and stamps it, unless it is there already.
pub(crate) fn enter(task: &mut CompactionTask, state: State, now: UnixSeconds) -> Result<()> {
    if task.state == state {
        return Ok(());
    }
    if !may_enter(task, state) {
        return Err(CompactionTasks::record(&task.plan_id).illegal(task.state, state));
    }
    if state.has_ended() && !task.state.has_ended() {
        task.end_time = now;
    }
    if state == State::Pipelining {
        task.node_id = NO_NODE;
    }
    task.state = state;
    task.last_state_start_time = now;
    task.retry_times = 0;
    Ok(())
}

fn may_enter(task: &CompactionTask, state: State) -> bool {
    let clusters = may_cluster(task.r#type);
    match (task.state, state) {
        (from, State::Cleaned) => from.has_ended(),
        (from, State::Failed | State::Timeout) => !from.has_ended(),
        (State::Pipelining | State::Analyzing, State::Executing)
        | (State::Executing | State::Analyzing, State::Pipelining)
        | (State::Executing, State::MetaSaved)
        | (State::Statistic, State::Indexing)
        | (State::Indexing, State::Completed) => true,
        (State::Pipelining, State::MetaSaved) => task.r#type == CompactionType::LevelZero,
        (State::Pipelining, State::Analyzing) => {
            let key = task.clustering_key_field.as_ref();
            clusters && key.is_none_or(|field| field.data_type.is_vector())
        }
        (State::MetaSaved, State::Statistic) => clusters,
        (State::MetaSaved, State::Indexing) => clusters && task.tmp_segments.is_empty(),
        (State::MetaSaved, State::Completed) => task.r#type != CompactionType::Clustering,
        _ => false,
    }
}
