//! The results that replace segments by new ones: mix, sort and clustering.

use std::collections::BTreeSet;

use segmeta_collection::CollectionMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_model::{
    CompactionTask, CompactionTaskState as State, CompactionType, MsgPosition, SegmentId,
    SegmentInfo, SegmentLevel, SegmentState, Timestamp,
};
use segmeta_segment::{Segment, SegmentMeta};
use segmeta_store::{Result, Tx};

use super::result::unchanged_inputs;
use super::rollback::live_outputs;
use super::{Output, RewriteResult, awaits_result, clustering, reserved_ids, task_record};
use crate::lineage::is_draft;
use crate::recovery::may_have_deletes;
use crate::{Meta, segment_record};

impl Meta {
    /// Stores the outputs of a mix or a sort, retires its inputs and completes its task. The outputs
    /// of a clustering are stored invisibly, until it is [published](Self::publish_clustering).
    /// Returns the outputs that hold rows; the others are stored as dropped.
    ///
    /// It is refused with [`Conflict`](segmeta_store::Error::Conflict) if an input has gained deletes
    /// that the worker did not read; [requeue](Self::requeue_compaction) the task then.
    pub async fn complete_compaction(&self, result: RewriteResult) -> Result<Vec<SegmentId>> {
        let with_rows = result.outputs.iter().filter(|output| output.rows > 0);
        let ids = with_rows.map(|output| output.id).collect();
        self.store().commit(|tx| complete(tx, result)).await?;
        Ok(ids)
    }
}

fn complete(tx: &mut Tx<'_>, result: RewriteResult) -> Result<()> {
    let RewriteResult { plan, attempt, read, outputs } = result;
    let task = tx.get::<CompactionTaskMeta>()?.require(plan)?.clone();
    let ids: Vec<SegmentId> = outputs.iter().map(|output| output.id).collect();
    match task.r#type {
        CompactionType::Sort if ids.len() != 1 => {
            return Err(task_record(plan).invalid("a sort has one output"));
        }
        CompactionType::Mix | CompactionType::Sort | CompactionType::Clustering => {}
        other => {
            return Err(
                task_record(plan).invalid(format!("a {other} does not take this kind of result"))
            );
        }
    }
    if !awaits_result(&task, attempt)? {
        return repeat(tx, &task, &outputs);
    }
    let inputs = unchanged_inputs(tx.get()?, &task, &read)?;
    if let Some(copy) = live_outputs(tx.get()?, &task).first() {
        return Err(segment_record(copy.id()).conflict("it is left from an interrupted result"));
    }
    check_row_total(tx, &task, &inputs, &outputs)?;

    let are_sorted = outputs.iter().all(|output| output.is_sorted || output.rows == 0);
    let mut segments = tx.edit::<SegmentMeta>()?;
    let template = template(&task, &inputs)?;
    for output in outputs {
        let (id, rows) = (output.id, output.rows);
        let is_reserved =
            task.pre_allocated_segment_ids.is_none() || reserved_ids(&task).contains(&id.0);
        if !is_reserved || segments.get(id).is_some() {
            return Err(segment_record(id)
                .invalid("an output needs an unused id that its attempt reserved"));
        }
        segments.add(describe(template.clone(), output))?;
        let stored = segments.require(id)?;
        if stored.lists_logs() && stored.rows_in_logs().unwrap_or(0) != rows {
            return Err(
                segment_record(id).invalid(format!("its insert logs do not hold its {rows} rows"))
            );
        }
    }
    if task.r#type == CompactionType::Clustering {
        return clustering::await_publication(tx, plan, ids, are_sorted);
    }
    segments.retire(&task.input_segments)?;
    let mut tasks = tx.edit::<CompactionTaskMeta>()?;
    tasks.update(plan, |task| (task.result_segments, task.state) = (ids, State::MetaSaved))?;
    tasks.set_state(plan, State::Completed)
}

/// Accepts the result that is stored already. Milvus may have stopped short of completing its task.
fn repeat(tx: &mut Tx<'_>, task: &CompactionTask, outputs: &[Output]) -> Result<()> {
    let stored =
        if task.tmp_segments.is_empty() { &task.result_segments } else { &task.tmp_segments };
    let stored: BTreeSet<SegmentId> = stored.iter().copied().collect();
    // A published clustering no longer names its empty outputs.
    let named = outputs.iter().filter(|output| output.rows != 0 || stored.contains(&output.id));
    if stored != named.map(|output| output.id).collect() {
        return Err(task_record(task.plan_id).conflict("another result was stored first"));
    }
    if task.state == State::MetaSaved && task.r#type != CompactionType::Clustering {
        return tx.edit::<CompactionTaskMeta>()?.set_state(task.plan_id, State::Completed);
    }
    Ok(())
}

/// Rows cannot appear, and can only go through a delete or an expiry.
fn check_row_total(
    tx: &Tx<'_>,
    task: &CompactionTask,
    inputs: &[Segment],
    outputs: &[Output],
) -> Result<()> {
    let before: i128 = inputs.iter().map(|input| i128::from(input.rows())).sum();
    let after: i128 = outputs.iter().map(|output| i128::from(output.rows)).sum();
    let has_ttl_field = tx
        .get::<CollectionMeta>()?
        .get(task.collection_id)
        .is_some_and(|collection| collection.property("ttl_field").is_some());
    let may_shrink =
        task.collection_ttl > 0 || has_ttl_field || inputs.iter().any(may_have_deletes);
    if after > before || (after < before && !may_shrink) {
        return Err(task_record(task.plan_id)
            .invalid(format!("its inputs hold {before} rows and its outputs {after}")));
    }
    Ok(())
}

/// The rows of an import take the time of its commit, which its copy no longer records.
fn end_position(input: &Segment) -> Option<MsgPosition> {
    let SegmentInfo { dml_position, commit_timestamp, .. } = input.info();
    dml_position.map(|end| MsgPosition { timestamp: end.timestamp.max(commit_timestamp), ..end })
}

/// What all outputs of a task have in common.
fn template(task: &CompactionTask, inputs: &[Segment]) -> Result<SegmentInfo> {
    let first =
        inputs.first().ok_or_else(|| task_record(task.plan_id).invalid("it has no inputs"))?;
    let common = SegmentInfo {
        state: SegmentState::Flushed,
        max_row_num: first.max_rows(),
        // The widest span, so that deletes and replays find every row. An unknown start stays so.
        start_position: inputs
            .iter()
            .min_by_key(|input| input.start_time())
            .and_then(|input| input.info().start_position),
        dml_position: inputs.iter().filter_map(end_position).max_by_key(|end| end.timestamp),
        compaction_from: task.input_segments.clone(),
        schema_version: task.schema.as_ref().map_or(0, |schema| schema.version),
        ..SegmentInfo::growing(
            SegmentId(0),
            first.collection(),
            first.partition(),
            first.channel().clone(),
        )
    };
    if task.r#type != CompactionType::Sort {
        let is_clustering = task.r#type == CompactionType::Clustering;
        return Ok(SegmentInfo {
            created_by_compaction: true,
            last_expire_time: Timestamp::from_millis(
                (task.start_time.0.max(0) as u64).saturating_mul(1000),
            ),
            level: if is_clustering { SegmentLevel::L2 } else { SegmentLevel::L1 },
            is_invisible: is_clustering,
            ..common
        });
    }
    let input = first.info();
    Ok(SegmentInfo {
        is_sorted: true,
        is_invisible: is_draft(first),
        created_by_compaction: input.created_by_compaction,
        last_expire_time: input.last_expire_time,
        is_importing: input.is_importing,
        level: input.level,
        last_level: input.last_level,
        partition_stats_version: input.partition_stats_version,
        last_partition_stats_version: input.last_partition_stats_version,
        ..common
    })
}

fn describe(template: SegmentInfo, output: Output) -> SegmentInfo {
    let Output {
        id,
        rows,
        logs,
        is_sorted,
        storage_version,
        manifest_path,
        stats,
        text_stats_logs,
    } = output;
    let mut info = SegmentInfo {
        id,
        num_of_rows: rows,
        state: if rows == 0 { SegmentState::Dropped } else { SegmentState::Flushed },
        is_sorted: is_sorted || template.is_sorted,
        storage_version,
        // Without a manifest the newest Milvus builds these itself, and older ones let them go stale.
        stats: stats.filter(|_| !manifest_path.is_empty()),
        manifest_path,
        text_stats_logs,
        ..template
    };
    logs.put_into(&mut info);
    info
}
