//! The result that moves deletes from level-zero segments into the segments that they apply to.

use std::collections::BTreeSet;

use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_model::{
    CompactionTask, CompactionTaskState as State, CompactionType, PartitionId, SegmentLevel,
    Timestamp,
};
use segmeta_segment::{Group, Logs, Segment, SegmentMeta};
use segmeta_store::{Result, Tx};

use super::result::unchanged_inputs;
use super::{LevelZeroResult, Target, awaits_result, task_record};
use crate::{Meta, MetaSnapshot, segment_record};

impl Meta {
    /// Appends each target's delta logs, retires the level-zero inputs and completes the task.
    ///
    /// It is refused with [`Conflict`](crate::Error::Conflict) if a segment that the deletes may
    /// apply to was not examined, such as one that a compaction has made meanwhile;
    /// [requeue](Self::requeue_compaction) the task then. While such a segment is unflushed, it is
    /// [`NotReady`](crate::Error::NotReady).
    pub async fn complete_level_zero(&self, result: LevelZeroResult) -> Result<()> {
        self.store().commit(|tx| complete(tx, result)).await
    }
}

fn complete(tx: &mut Tx<'_>, result: LevelZeroResult) -> Result<()> {
    let LevelZeroResult { plan, attempt, read, targets: examined } = result;
    let meta = MetaSnapshot::within(tx)?;
    let task = meta.compactions.require(plan)?;
    if task.r#type != CompactionType::LevelZero {
        return Err(task_record(plan)
            .invalid(format!("a {} does not take this kind of result", task.r#type)));
    }
    if awaits_result(task, attempt)? {
        unchanged_inputs(&meta.segments, task, &read)?;
        check_cut_off(&meta, task)?;
        let named: BTreeSet<_> = examined.iter().map(|target| target.segment).collect();
        let eligible: BTreeSet<_> = targets(&meta.segments, task).map(Segment::id).collect();
        if let Some(missed) = eligible.difference(&named).next() {
            return Err(segment_record(*missed)
                .conflict("the deletes may apply to it, and the result did not examine it"));
        }
        for target in examined {
            match meta.segments.get(target.segment) {
                Some(_) if eligible.contains(&target.segment) => append(tx, target)?,
                Some(stray)
                    if stray.state().is_healthy()
                        && (!target.deltas.is_empty() || target.manifest.is_some()) =>
                {
                    return Err(segment_record(stray.id())
                        .invalid("this task's deletes cannot apply to it"));
                }
                // What replaced a dropped target is eligible, and so was examined too.
                _ => {}
            }
        }
        tx.edit::<SegmentMeta>()?.retire(&task.input_segments)?;
        tx.edit::<CompactionTaskMeta>()?.set_state(plan, State::MetaSaved)?;
    }
    tx.edit::<CompactionTaskMeta>()?.set_state(plan, State::Completed)
}

fn append(tx: &mut Tx<'_>, Target { segment, deltas, manifest }: Target) -> Result<()> {
    let mut segments = tx.edit::<SegmentMeta>()?;
    if let Some(change) = manifest {
        if change.base.is_empty()
            || change.path.is_empty()
            || segments.require(segment)?.info().manifest_path != change.base
        {
            return Err(segment_record(segment)
                .conflict("its manifest is not the one that the result builds on"));
        }
        segments.update(segment, |info| {
            (info.manifest_path, info.stats) = (change.path, Some(change.stats))
        })?;
    }
    segments.add_logs(segment, Logs::deltas(deltas))
}

/// Without a position, a segment's deletes may be of any time.
pub(super) fn last_delete(segment: &Segment) -> Timestamp {
    segment.dml_time().unwrap_or(Timestamp::MAX)
}

fn cut_off(task: &CompactionTask) -> Timestamp {
    task.pos.as_ref().map_or(Timestamp::MAX, |position| position.timestamp)
}

/// The segments with rows that may be older than the task's deletes. For other tasks, none.
fn affected<'a>(
    segments: &'a SegmentMeta,
    task: &'a CompactionTask,
) -> impl Iterator<Item = &'a Segment> {
    let groups = segments
        .healthy()
        .groups_by_channel(&task.channel)
        .filter(|_| task.r#type == CompactionType::LevelZero);
    let groups =
        groups.filter(|group| [PartitionId::ALL, group.partition].contains(&task.partition_id));
    let holds_rows =
        |segment: &Segment| segment.level() != SegmentLevel::L0 && !segment.is_importing();
    groups
        .flat_map(Group::iter)
        .filter(move |segment| holds_rows(segment) && segment.start_time() < Some(cut_off(task)))
}

/// The segments that a level-zero task must examine.
pub(super) fn targets<'a>(
    segments: &'a SegmentMeta,
    task: &'a CompactionTask,
) -> impl Iterator<Item = &'a Segment> {
    affected(segments, task).filter(|segment| segment.state().is_flush_state())
}

/// Checks that every row which the task's deletes may hit is in a flushed segment.
pub(super) fn check_cut_off(meta: &MetaSnapshot, task: &CompactionTask) -> Result<()> {
    let mut inputs = task.input_segments.iter().filter_map(|id| meta.segments.get(*id));
    if let Some(late) = inputs.find(|input| last_delete(input) > cut_off(task)) {
        return Err(segment_record(late.id()).conflict("it has deletes after the task's position"));
    }
    // Once the checkpoint has passed, a segment that has reported nothing holds only later rows.
    let is_all_reported = meta
        .channels
        .checkpoint(&task.channel)
        .is_some_and(|checkpoint| checkpoint.timestamp >= cut_off(task));
    let mut unflushed =
        affected(&meta.segments, task).filter(|segment| !segment.state().is_flush_state());
    match unflushed
        .find(|segment| segment.start_time().or(segment.dml_time()).is_some() || !is_all_reported)
    {
        Some(open) => Err(segment_record(open.id())
            .not_ready("the deletes may apply to it, and it is not flushed yet")),
        None => Ok(()),
    }
}
