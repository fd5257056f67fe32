//! A rewrite as a compaction task: stored first, and completed once its files are durable.

use std::time::{Duration, Instant};

use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_coordinator::{Assignment, InputVersion, Meta};
use segmeta_model::{
    CollectionSchema, CompactionTask, CompactionTaskState as State, CompactionType, NodeId, PlanId,
    SegmentId,
};
use segmeta_segment::{Claims, Segment};

use crate::plan::rewritable;
use crate::{Error, Job, Monitor, Outcome, Phase, Refusal, Result, Sorter};

/// Milvus numbers its nodes from 1 upwards.
const NODE: NodeId = NodeId(i64::MAX);
/// Marks a task as ours in every state, also while no node has it. Milvus's own last minutes.
const NO_TIMEOUT: i32 = i32::MAX;
/// The reason of a failed task whose files are all noted as garbage, so that its record can go.
const RELEASED: &str = "it was given up, and its files are in the trash";
/// Deletes that keep arriving must not keep a sort running forever.
const MAX_ATTEMPTS: usize = 4;

pub(crate) fn is_ours(task: &CompactionTask) -> bool {
    task.timeout_in_seconds == NO_TIMEOUT
}

impl Sorter {
    /// Replaces a flushed segment by a sorted one, in one commit once every file is durable. If the
    /// segment gains deletes meanwhile, it runs again.
    ///
    /// It leaves no task record, as Milvus before 2.6 does not know sort compactions. After an error
    /// the input is live, unless the commit's outcome is unknown, and garbage collection finds what
    /// was written. After a crash, or if the future is dropped, the task holds the input until it is
    /// sorted again or [`recover`](Self::recover) runs.
    pub async fn sort(
        &self,
        meta: &Meta,
        segment: SegmentId,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.rewrite(meta, CompactionType::Sort, &[segment], monitor).await
    }

    /// As [`sort`](Self::sort), for segments of one partition and channel, sorted or not. No output
    /// is larger than the coordinator's segment size.
    pub async fn merge(
        &self,
        meta: &Meta,
        segments: &[SegmentId],
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.rewrite(meta, CompactionType::Mix, segments, monitor).await
    }

    /// Clears the tasks of sorters that this one is not running, and returns their ids. Their inputs
    /// are released and their files become garbage. Milvus's own tasks are left alone.
    pub async fn recover(&self, meta: &Meta) -> Result<Vec<PlanId>> {
        self.clear_abandoned(meta, |_| true).await
    }

    async fn clear_abandoned(
        &self,
        meta: &Meta,
        is_chosen: impl Fn(&CompactionTask) -> bool,
    ) -> Result<Vec<PlanId>> {
        let snapshot = meta.snapshot();
        let ours = snapshot.compactions.iter().filter(|task| is_ours(task) && is_chosen(task));
        let mut plans: Vec<PlanId> = ours
            .filter(|task| !task.state.has_ended() || is_spent(task))
            .map(|task| task.plan_id)
            .collect();
        plans.retain(|plan| !self.running.lock().contains(plan));
        for &plan in &plans {
            clear(meta, plan).await?;
        }
        Ok(plans)
    }

    async fn rewrite(
        &self,
        meta: &Meta,
        kind: CompactionType,
        inputs: &[SegmentId],
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.clear_abandoned(meta, |task| {
            task.input_segments.iter().any(|input| inputs.contains(input))
        })
        .await?;
        let schema = admit(meta, kind, inputs)?;
        let claim = meta.segments().claim(inputs)?;
        let task = CompactionTask {
            timeout_in_seconds: NO_TIMEOUT,
            ..meta.plan_compaction(kind, inputs).await?
        };
        let _running = Running::new(self, task.plan_id);
        let result = match meta.start_compaction(&task, Some(claim)).await {
            Ok(()) => self.attempt(meta, task.plan_id, &schema, monitor).await,
            Err(error) => Err(error.into()),
        };
        if let Err(error) = clear(meta, task.plan_id).await {
            tracing::warn!(plan = %task.plan_id, %error, "the task's record is left for recovery");
        }
        result.inspect(|_| monitor.enter(Phase::Done))
    }

    async fn attempt(
        &self,
        meta: &Meta,
        plan: PlanId,
        schema: &CollectionSchema,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let mut attempts = 1;
        loop {
            let work = meta.assign_compaction(plan, NODE).await?;
            let mut outcome =
                self.run_until(job(meta, &work, schema), monitor, Phase::Commit).await?;
            let start = Instant::now();
            match meta.complete_compaction(work.rewritten(outcome.outputs.clone())).await {
                Ok(_) => {
                    outcome.report.add_time(Phase::Commit, start.elapsed());
                    return Ok(outcome);
                }
                Err(segmeta_store::Error::Conflict { .. })
                    if attempts < MAX_ATTEMPTS && has_new_deletes(meta, &work) =>
                {
                    meta.requeue_compaction(plan, work.attempt).await?;
                    attempts += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn admit(meta: &Meta, kind: CompactionType, inputs: &[SegmentId]) -> Result<CollectionSchema> {
    let (snapshot, mut schema) = (meta.snapshot(), None);
    for &id in inputs {
        let input = snapshot.segments.require(id)?;
        schema = Some(rewritable(&snapshot, input).map_err(|reason| reason.of(id))?);
        if kind == CompactionType::Sort && input.is_sorted() {
            return Err(Refusal::AlreadySorted.of(id));
        }
    }
    schema.ok_or(Error::InvalidJob("it has no inputs"))
}

fn job(meta: &Meta, work: &Assignment, schema: &CollectionSchema) -> Job {
    let positive = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
    let max_size = positive(work.task.max_size).filter(|_| work.task.r#type == CompactionType::Mix);
    Job {
        schema: schema.clone(),
        inputs: work.inputs.iter().map(Segment::full_info).collect(),
        ids: work.ids.clone(),
        ttl: positive(work.task.collection_ttl).map(Duration::from_nanos),
        now: meta.store().now().timestamp(),
        max_output_bytes: max_size.and_then(|bytes| bytes.try_into().ok()),
    }
}

fn has_new_deletes(meta: &Meta, work: &Assignment) -> bool {
    let segments = meta.snapshot().segments;
    work.inputs.iter().any(|read| {
        segments.get(read.id()).is_some_and(|now| InputVersion::of(now) != InputVersion::of(read))
    })
}

/// Whether a task has ended, and no file depends on its record for being found.
fn is_spent(task: &CompactionTask) -> bool {
    task.state == State::Completed || (task.state == State::Failed && task.fail_reason == RELEASED)
}

/// Ends a task and removes its record. Each step can be the last before a crash.
///
/// The record stays, for garbage collection to remove with the files, if the task lost an input or
/// was failed by someone else.
async fn clear(meta: &Meta, plan: PlanId) -> Result<()> {
    let stored = || meta.snapshot().compactions.get(plan).cloned();
    if let Some(task) = stored().filter(|task| task.state == State::Executing) {
        // Taking an attempt back is what notes its files as garbage.
        let work = meta.assign_compaction(plan, task.node_id).await?;
        match meta.requeue_compaction(plan, work.attempt).await {
            Err(segmeta_store::Error::Conflict { reason, .. }) => {
                meta.fail_compaction(plan, &reason).await?
            }
            other => other?,
        }
    }
    if stored().is_some_and(|task| task.state == State::Pipelining) {
        meta.fail_compaction(plan, RELEASED).await?;
    }
    if stored().is_some_and(|task| is_spent(&task)) {
        meta.store().commit(|tx| tx.edit::<CompactionTaskMeta>()?.remove(plan)).await?;
    }
    Ok(())
}

/// Keeps recovery away from a task while its future lives.
struct Running<'a>(&'a Sorter, PlanId);

impl<'a> Running<'a> {
    fn new(sorter: &'a Sorter, plan: PlanId) -> Self {
        sorter.running.lock().insert(plan);
        Self(sorter, plan)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.lock().remove(&self.1);
    }
}
