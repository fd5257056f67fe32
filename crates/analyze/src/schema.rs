//! How analyze tasks are stored and indexed.

use segmeta_model::{AnalyzeTask, CollectionId, JobState, TaskId, keys};
use segmeta_store::{JobSchema, Life, Order, Schema};

/// The table of analyze tasks. A worker's output is the path of its centroids file.
#[derive(Debug)]
pub struct AnalyzeTasks;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lookup {
    Collection(CollectionId),
    State(JobState),
    Unfinished,
}

impl Schema for AnalyzeTasks {
    type Row = AnalyzeTask;
    type Id = TaskId;
    type Lookup = Lookup;

    const KIND: &str = "analyze task";
    const PREFIX: &str = keys::ANALYZE_TASK;
    const ORDER: Order = Order::Conclusion;

    fn id(task: &AnalyzeTask) -> TaskId {
        task.task_id
    }

    fn path(task: &AnalyzeTask) -> String {
        task.task_id.to_string()
    }

    fn id_in(path: &str) -> Option<TaskId> {
        path.parse().ok()
    }

    fn lookups(task: &AnalyzeTask) -> Vec<Lookup> {
        let always = [Lookup::Collection(task.collection_id), Lookup::State(task.state)];
        always.into_iter().chain((!task.state.has_ended()).then_some(Lookup::Unfinished)).collect()
    }
}

impl JobSchema for AnalyzeTasks {
    type Output = String;

    fn life(task: &mut AnalyzeTask) -> Life<'_> {
        let AnalyzeTask { state, version, node_id, fail_reason, .. } = task;
        Life { state: &mut state.0, attempt: version, node: node_id, fail_reason }
    }

    fn record_output(task: &mut AnalyzeTask, centroids_file: String) {
        task.centroids_file = centroids_file;
    }
}
