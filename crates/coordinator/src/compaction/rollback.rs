//! Ending a compaction without its result.

use std::collections::BTreeMap;

use segmeta_analyze::AnalyzeMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_model::{
    CompactionTask, CompactionTaskState as State, CompactionType, PlanId, SegmentId, SegmentLevel,
};
use segmeta_partition_stats::PartitionStatsMeta;
use segmeta_segment::{Filter, Segment, SegmentMeta};
use segmeta_store::{Result, Tx};

use super::{reserved_ids, stats_group, task_record};
use crate::Meta;
use crate::drops::drop_segments;
use crate::lineage::{descendants, is_draft, is_live};

impl Meta {
    /// Ends a task as failed, which is also how to cancel one. Its inputs stay live and are
    /// released, its analysis is failed, and any outputs that it has stored are dropped.
    pub async fn fail_compaction(&self, plan: PlanId, reason: &str) -> Result<()> {
        self.end_compaction(plan, State::Failed, reason).await
    }

    /// As [`fail_compaction`](Self::fail_compaction), for a task that has run too long.
    pub async fn time_out_compaction(&self, plan: PlanId) -> Result<()> {
        self.end_compaction(plan, State::Timeout, "it timed out").await
    }

    async fn end_compaction(&self, plan: PlanId, state: State, reason: &str) -> Result<()> {
        self.store()
            .commit(|tx| {
                abort(tx, plan, state, reason)?;
                // A task that had ended in another way must say so.
                tx.edit::<CompactionTaskMeta>()?.set_state(plan, state)
            })
            .await
    }
}

/// Ends a task in `state` and rolls it back, unless it has ended.
pub(crate) fn abort(tx: &mut Tx<'_>, plan: PlanId, state: State, reason: &str) -> Result<()> {
    let mut tasks = tx.edit::<CompactionTaskMeta>()?;
    let task = tasks.require(plan)?.clone();
    if task.state.has_ended() {
        return Ok(());
    }
    tasks.update(plan, |task| (task.state, task.fail_reason) = (state, reason.into()))?;
    let mut analyses = tx.edit::<AnalyzeMeta>()?;
    if let Some(attempt) = analyses
        .get(task.analyze_task_id)
        .filter(|analysis| !analysis.state.has_ended())
        .map(|analysis| analysis.version)
    {
        analyses.job(task.analyze_task_id).fail(attempt, reason)?;
    }
    roll_back(tx, &task)
}

/// Drops the outputs that Milvus stored without recording them, which another attempt would double.
pub(super) fn discard_attempt(tx: &mut Tx<'_>, task: &CompactionTask) -> Result<()> {
    if live_inputs(tx.get()?, task).len() < task.input_segments.len() {
        return Err(task_record(task.plan_id).conflict("an input is gone, so it cannot run again"));
    }
    roll_back(tx, task)
}

/// The healthy segments among a task's stored outputs and what was made from them, by id.
///
/// Milvus names outputs in the task only after it has stored them, so reserved ids count too.
pub(super) fn live_outputs<'a>(
    segments: &'a SegmentMeta,
    task: &CompactionTask,
) -> Vec<&'a Segment> {
    let named =
        task.tmp_segments.iter().chain(&task.result_segments).filter_map(|id| segments.get(*id));
    let children = task.input_segments.iter().take(1).flat_map(|input| segments.children(*input));
    let mut outputs: Vec<&Segment> =
        named.chain(children.filter(|child| reserved_ids(task).contains(&child.id().0))).collect();
    // The results of a level-zero task are its targets, which are not its to undo.
    outputs.retain(|_| task.r#type != CompactionType::LevelZero);
    outputs.extend(descendants(
        segments,
        outputs.iter().map(|output| output.id()).collect::<Vec<_>>(),
    ));
    let live = outputs.into_iter().filter(|output| output.state().is_healthy());
    live.map(|output| (output.id(), output)).collect::<BTreeMap<_, _>>().into_values().collect()
}

pub(super) fn live_inputs(segments: &SegmentMeta, task: &CompactionTask) -> Vec<SegmentId> {
    task.input_segments.iter().copied().filter(|id| is_live(segments, *id)).collect()
}

/// Whether a failed task, as Milvus may leave one, still has outputs that must go or be published.
pub(crate) fn owes_rollback(segments: &SegmentMeta, task: &CompactionTask) -> bool {
    let is_owed = |output: &&Segment| {
        (is_draft(output) && is_clustered_by(task, output))
            || !live_inputs(segments, task).is_empty()
    };
    matches!(task.state, State::Failed | State::Timeout)
        && live_outputs(segments, task).iter().any(is_owed)
}

/// Whether `segment` is an output of this clustering or the sorted copy of one, and not something
/// that a later compaction made of those.
fn is_clustered_by(task: &CompactionTask, segment: &Segment) -> bool {
    let is_ours =
        |parent| task.input_segments.contains(parent) || task.tmp_segments.contains(parent);
    task.r#type == CompactionType::Clustering && segment.parents().iter().all(is_ours)
}

/// Leaves exactly one copy of a failed task's rows live: its inputs if they are whole.
pub(crate) fn roll_back(tx: &mut Tx<'_>, task: &CompactionTask) -> Result<()> {
    tx.edit::<PartitionStatsMeta>()?.remove(&stats_group(task), task.plan_id)?;

    let mut segments = tx.edit::<SegmentMeta>()?;
    let outputs: Vec<SegmentId> =
        live_outputs(&segments, task).into_iter().map(Segment::id).collect();
    let inputs = live_inputs(&segments, task);
    if outputs.is_empty() {
        return Ok(());
    }
    if inputs.len() == task.input_segments.len() {
        for &id in &outputs {
            segments.update(id, |info| {
                (info.is_invisible, info.created_by_compaction) = (true, true)
            })?;
        }
        return drop_segments(
            tx,
            Filter::new().ids(outputs),
            "the compaction that made its input failed",
        );
    }
    // Only Milvus retires some inputs and stops. The outputs are then the one whole copy.
    for &id in &outputs {
        if is_clustered_by(task, segments.require(id)?) {
            segments.update(id, |info| {
                (info.is_invisible, info.level, info.partition_stats_version) =
                    (false, SegmentLevel::L1, PlanId(0));
            })?;
        }
    }
    drop_segments(tx, Filter::new().ids(inputs), "its input has been replaced")
}
