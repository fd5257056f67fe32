//! What only a clustering has: an analysis before it, and a publication after it.

use segmeta_analyze::AnalyzeMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_model::{
    AnalyzeTask, CompactionTask, CompactionTaskState as State, CompactionType, KeyValuePair,
    PartitionStatsInfo, PlanId, SegmentId,
};
use segmeta_partition_stats::{PartitionStatsMeta, StatsGroup};
use segmeta_segment::{Segment, SegmentMeta};
use segmeta_store::{Result, Tx};

use super::rollback::{live_inputs, live_outputs};
use super::task_record;
use crate::lineage::descendants;
use crate::{Meta, MetaSnapshot, segment_record};

impl Meta {
    /// Swaps a clustering's outputs in for its inputs, stores its partition stats as the current
    /// ones, and completes its task. Write the stats file first.
    ///
    /// It is refused with [`NotReady`](crate::Error::NotReady) until each output is sorted,
    /// by the worker or by a sort compaction, and is [ready](MetaSnapshot::is_ready). After a
    /// [`Conflict`](crate::Error::Conflict), it can only be [failed](Self::fail_compaction).
    pub async fn publish_clustering(&self, plan: PlanId) -> Result<()> {
        self.store().commit(|tx| publish(tx, plan)).await
    }
}

pub(super) fn start_analysis(tx: &mut Tx<'_>, task: &CompactionTask) -> Result<()> {
    let key = task
        .clustering_key_field
        .as_ref()
        .filter(|key| task.r#type == CompactionType::Clustering && key.data_type.is_vector());
    let Some(key) = key else { return Ok(()) };
    tx.edit::<AnalyzeMeta>()?.add(AnalyzeTask {
        task_id: task.analyze_task_id,
        collection_id: task.collection_id,
        partition_id: task.partition_id,
        field_id: key.field_id,
        field_name: key.name.clone(),
        field_type: key.data_type,
        segment_ids: task.input_segments.clone(),
        dim: KeyValuePair::find(&key.type_params, "dim")
            .and_then(|dim| dim.parse().ok())
            .unwrap_or(0),
        ..AnalyzeTask::default()
    })?;
    tx.edit::<CompactionTaskMeta>()?.set_state(task.plan_id, State::Analyzing)
}

/// Records the stored outputs in the task, which then waits for their sorts or their indexes.
pub(super) fn await_publication(
    tx: &mut Tx<'_>,
    plan: PlanId,
    outputs: Vec<SegmentId>,
    are_sorted: bool,
) -> Result<()> {
    let mut tasks = tx.edit::<CompactionTaskMeta>()?;
    tasks.update(plan, |task| {
        task.state = State::MetaSaved;
        *if are_sorted { &mut task.result_segments } else { &mut task.tmp_segments } = outputs;
    })?;
    tasks.set_state(plan, if are_sorted { State::Indexing } else { State::Statistic })
}

fn publish(tx: &mut Tx<'_>, plan: PlanId) -> Result<()> {
    let meta = MetaSnapshot::within(tx)?;
    let task = meta.compactions.require(plan)?;
    match task.state {
        _ if task.r#type != CompactionType::Clustering => {
            return Err(task_record(plan).invalid("it is not a clustering"));
        }
        State::Completed => return Ok(()),
        State::MetaSaved | State::Statistic | State::Indexing => {}
        state => return Err(task_record(plan).illegal(state, State::Completed)),
    }
    let outputs = live_outputs(&meta.segments, task);
    check_outputs(&meta, task, &outputs)?;
    let outputs: Vec<SegmentId> = outputs.into_iter().map(Segment::id).collect();

    let mut segments = tx.edit::<SegmentMeta>()?;
    for &id in &outputs {
        segments.update(id, |info| info.is_invisible = false)?;
        segments.set_stats_version(id, plan)?;
    }
    // Milvus 2.4 dropped them early.
    segments.retire(&live_inputs(&meta.segments, task))?;

    let stats = PartitionStatsInfo {
        collection_id: task.collection_id,
        partition_id: task.partition_id,
        vchannel: task.channel.clone(),
        version: plan,
        segment_ids: outputs.clone(),
        analyze_task_id: meta
            .analyze_tasks
            .get(task.analyze_task_id)
            .map(|analysis| analysis.task_id)
            .unwrap_or_default(),
        ..PartitionStatsInfo::default()
    };
    let group = StatsGroup::of(&stats);
    let mut all_stats = tx.edit::<PartitionStatsMeta>()?;
    if all_stats.get(&group, plan).is_none() {
        all_stats.add(stats)?;
    }
    all_stats.set_current(&group, plan)?;

    let mut tasks = tx.edit::<CompactionTaskMeta>()?;
    if task.state == State::MetaSaved {
        tasks.set_state(plan, State::Statistic)?;
    }
    tasks.update(plan, |task| (task.result_segments, task.state) = (outputs, State::Indexing))?;
    tasks.set_state(plan, State::Completed)
}

fn check_outputs(meta: &MetaSnapshot, task: &CompactionTask, live: &[&Segment]) -> Result<()> {
    let named = task.tmp_segments.iter().chain(&task.result_segments).copied();
    let sorted = descendants(&meta.segments, named.clone());
    for id in named.chain(sorted.into_iter().map(Segment::id)) {
        let output = meta.segments.require(id)?;
        if !output.state().is_healthy()
            && output.rows() > 0
            && meta.segments.children(id).next().is_none()
        {
            return Err(segment_record(id)
                .conflict("this output was dropped, so the clustering can only fail"));
        }
    }
    for output in live {
        let obstacle = if !output.is_sorted() && task.tmp_segments.contains(&output.id()) {
            "it is not sorted yet"
        } else if meta.compactions.by_input(output.id()).next().is_some() {
            "it is being sorted"
        } else if !meta.is_ready(output) {
            "it is not indexed yet"
        } else {
            continue;
        };
        return Err(segment_record(output.id()).not_ready(obstacle));
    }
    Ok(())
}
