//! Handing index builds and analyses to workers, and taking their answers.

use segmeta_analyze::AnalyzeMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_index::{BuildOutput, IndexMeta};
use segmeta_model::{Attempt, BuildId, CompactionTaskState, IndexState, JobState, NodeId, TaskId};
use segmeta_store::{JobEdit, JobSchema, MetaStore, Result, Table};

use crate::Meta;
use crate::compaction::abort;

/// Index builds. A worker's answer names its attempt, so that of a replaced worker fails with
/// [`StaleAttempt`](crate::Error::StaleAttempt).
impl Meta {
    /// Hands a [scheduled](Self::schedule_builds) build to `node`. Asking again for the same node
    /// gives the same attempt; for another, [requeue](Self::requeue_build) it first.
    pub async fn assign_build(&self, id: BuildId, node: NodeId) -> Result<Attempt> {
        self.store()
            .commit(|tx| {
                let mut indexes = tx.edit::<IndexMeta>()?;
                let build = indexes.require_build(id)?;
                let running =
                    (build.state == IndexState::InProgress).then_some(build.index_version);
                assign(indexes.job(id), running, node)
            })
            .await
    }

    /// Ends a build with the files that the worker on `attempt` wrote.
    pub async fn finish_build(
        &self,
        id: BuildId,
        attempt: Attempt,
        output: BuildOutput,
    ) -> Result<()> {
        self.store().commit(|tx| tx.edit::<IndexMeta>()?.job(id).finish(attempt, output)).await
    }

    /// Takes a build back from the worker on `attempt`, which was lost or asked for a retry. If the
    /// build has moved on to a later attempt, nothing changes.
    pub async fn requeue_build(&self, id: BuildId, attempt: Attempt) -> Result<()> {
        self.store().commit(|tx| tx.edit::<IndexMeta>()?.job(id).requeue(attempt)).await
    }

    /// Ends a build as failed. Its index stays failed until you
    /// [retry](Self::retry_failed_builds) or drop it.
    pub async fn fail_build(&self, id: BuildId, attempt: Attempt, reason: &str) -> Result<()> {
        self.store().commit(|tx| tx.edit::<IndexMeta>()?.job(id).fail(attempt, reason)).await
    }
}

/// The analyses that [starting](Self::start_compaction) a clustering adds. They run as builds do.
impl Meta {
    /// Hands an analysis to `node`. Asking again for the same node gives the same attempt; for
    /// another, [requeue](Self::requeue_analysis) it first.
    pub async fn assign_analysis(&self, id: TaskId, node: NodeId) -> Result<Attempt> {
        self.store()
            .commit(|tx| {
                let mut analyses = tx.edit::<AnalyzeMeta>()?;
                let task = analyses.require(id)?;
                let running = (task.state == JobState::InProgress).then_some(task.version);
                assign(analyses.job(id), running, node)
            })
            .await
    }

    /// Ends an analysis with the path of its centroids. Its clustering can then be assigned.
    pub async fn finish_analysis(
        &self,
        id: TaskId,
        attempt: Attempt,
        centroids_file: &str,
    ) -> Result<()> {
        self.store()
            .commit(|tx| tx.edit::<AnalyzeMeta>()?.job(id).finish(attempt, centroids_file.into()))
            .await
    }

    /// Takes an analysis back from the worker on `attempt`, which was lost or asked for a retry. If
    /// the analysis has moved on to a later attempt, nothing changes.
    pub async fn requeue_analysis(&self, id: TaskId, attempt: Attempt) -> Result<()> {
        self.store().commit(|tx| tx.edit::<AnalyzeMeta>()?.job(id).requeue(attempt)).await
    }

    /// Ends an analysis as failed, and with it the clustering that could only wait for it.
    pub async fn fail_analysis(&self, id: TaskId, attempt: Attempt, reason: &str) -> Result<()> {
        self.store()
            .commit(|tx| {
                tx.edit::<AnalyzeMeta>()?.job(id).fail(attempt, reason)?;
                let tasks = tx.get::<CompactionTaskMeta>()?.clone();
                let mut waiting = tasks.unfinished().filter(|task| task.analyze_task_id == id);
                waiting.try_for_each(|task| {
                    abort(tx, task.plan_id, CompactionTaskState::Failed, reason)
                })
            })
            .await
    }
}

/// Starts a new attempt on `node`, unless one is `running`, which must then be that node's.
fn assign<D: MetaStore + AsRef<Table<S>>, S: JobSchema>(
    mut job: JobEdit<'_, '_, D, S>,
    running: Option<Attempt>,
    node: NodeId,
) -> Result<Attempt> {
    let attempt = running.map_or_else(|| job.next_attempt(), Ok)?;
    job.assign(attempt, node)?;
    Ok(attempt)
}
