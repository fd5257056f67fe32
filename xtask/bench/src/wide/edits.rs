//! The calls of the eight editors. Each is a dry run, which stages the change and stores nothing.

use anyhow::{Result, ensure};
use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_collection::CollectionMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_coordinator::Meta;
use segmeta_index::{BuildOutput, IndexMeta};
use segmeta_model::{
    Attempt, Binlog, Channel, CollectionId, CompactionTask, CompactionTaskState, DatabaseId,
    KeyValuePair, LogId, MsgPosition, PartitionId, PlanId, SegmentId, SegmentInfo, SegmentLevel,
    SegmentState,
};
use segmeta_partition_stats::{PartitionStatsMeta, StatsGroup};
use segmeta_segment::{Filter, FlushReport, FlushStage, Logs, SegmentMeta};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{MetaStore, Tx};

use super::queries::name;
use super::shape::{NODE, Probe, Shape, Tasks, build, definition, logs};
use super::sheet::{Job, Sheet};

/// About one record.
const BYTES_PER_ITEM: usize = 256;

type Step<'a> = &'a dyn Fn(&mut Tx<'_>) -> segmeta_store::Result<()>;

/// Times each chain of calls on a domain's editor. Its job is what it writes. A chain after `;`
/// comes first in the same commit, where the call needs that.
macro_rules! time {
    ($run:ident, $domain:ty: $($($call:ident $arguments:tt).+ $(; $first:ident $with:tt)?),+ $(,)?) => {$(
        let text = name(stringify!($($call $arguments).+));
        $run(&format!("edit {}: {text}", <$domain>::NAME), &|tx| {
            $(tx.edit::<$domain>()?.$first $with?;)?
            tx.edit::<$domain>()?$(.$call $arguments)+.map(drop)
        });
    )+};
}

/// Stores the unfinished tasks that the queries and the edits work on.
pub(super) async fn prepare(meta: &Meta, shape: Shape) -> Result<()> {
    let busy = shape.probe(Probe::Busy);
    let Tasks { compaction, analysis, stats_task, stats } = Tasks::on(&busy);
    let (group, version) = (StatsGroup::of(&stats), stats.version);
    let added = meta.store().commit(|tx| {
        tx.edit::<IndexMeta>()?.add_build(build(&busy, 0))?;
        tx.edit::<CompactionTaskMeta>()?.add(compaction)?;
        tx.edit::<AnalyzeMeta>()?.add(analysis)?;
        tx.edit::<StatsTaskMeta>()?.add(stats_task)?;
        tx.edit::<PartitionStatsMeta>()?.add(stats)?;
        tx.edit::<PartitionStatsMeta>()?.set_current(&group, version)
    });
    Ok(added.await?)
}

#[rustfmt::skip]
pub(super) async fn run(meta: &Meta, shape: Shape, sheet: &Sheet) -> Result<()> {
    let (snapshot, now) = (meta.snapshot(), meta.timestamp().await?);
    let run = |name: &str, step: Step<'_>| sheet.repeat(name, &mut || {
        let ((), writes) = meta.store().dry_run(&snapshot.store, step)?;
        ensure!(!writes.is_empty(), "it changes nothing");
        Ok(Job::Items(writes.iter().map(|(_, it)| it.size().div_ceil(BYTES_PER_ITEM)).sum()))
    });
    let [flushed, growing, unbuilt, busy] =
        [Probe::Flushed, Probe::Growing, Probe::Unbuilt, Probe::Busy].map(|probe| shape.probe(probe));
    let (id, open, collection) = (flushed.id, growing.id, flushed.collection_id);
    let (partition, channel) = (flushed.partition_id, &flushed.insert_channel);
    let fresh = meta.allocate_ids(1_000).await?.start;
    let at = |channel: &Channel| MsgPosition::new(channel.clone(), [1], now);
    let (position, rows) = (|| at(&growing.insert_channel), growing.num_of_rows);
    let more = || logs(fresh, shape.fields, 1, 1);
    let deletes = || Logs::deltas([Binlog::new(LogId(fresh), 1, 8)]);
    let report = |stage| FlushReport {
        segment: open, logs: more(), rows: rows + 1, start_position: None, position: position(), stage,
    };
    let in_collection = || Filter::new().collection(collection);

    time!(run, SegmentMeta:
        add(SegmentInfo { id: SegmentId(fresh), ..flushed.clone() }),
        add_level_zero(SegmentId(fresh), collection, partition, channel.clone()),
        update(id, |info| info.is_sorted = true), seal(open), set_state(open, SegmentState::Flushed),
        update_where(&in_collection(), |info| info.is_sorted = true), drop_segments(&[id]),
        drop_where(in_collection()), retire(&[id]), set_level(id, SegmentLevel::L2),
        set_stats_version(id, PlanId(1)), revert_stats_version(id); set_stats_version(id, PlanId(1)),
        set_imported_rows(id, 1), set_start_positions(&[(open, position())]),
        advance(open, position(), rows), add_logs(id, deletes()), replace_logs(id, more()),
        report_flush(report(FlushStage::Partial)), report_flush(report(FlushStage::Final)), remove(id),
    );

    let (index, job, attempt) = (build(&busy, 0).index_id, build(&busy, 0).build_id, Attempt(1));
    time!(run, IndexMeta:
        add_definition(definition(collection, 50)), update_definition(index, |info| info.index_params.clear()),
        drop_definition(index), drop_definitions(collection), remove_definition(index),
        add_build(build(&unbuilt, 0)), job(job).next_attempt(), job(job).assign(attempt, NODE),
        job(job).requeue(attempt), job(job).finish(attempt, BuildOutput::default()),
        job(job).fail(attempt, "why"), cancel_build(job), remove_build(job),
    );

    let (new, old) = (Tasks::on(&unbuilt), Tasks::on(&busy));
    let (plan, group) = (old.compaction.plan_id, &StatsGroup::of(&old.stats));
    let (analysis, task) = (old.analysis.task_id, old.stats_task.task_id);
    let in_group = snapshot.segments.healthy().group(channel, partition).into_iter();
    let free = in_group.flat_map(|group| group.iter()).map(|it| it.id()).filter(|id| *id != busy.id);
    let of_group = CompactionTask { input_segments: free.collect(), ..new.compaction.clone() };
    time!(run, CompactionTaskMeta:
        add(new.compaction.clone()), assign(plan, NODE), set_state(plan, CompactionTaskState::Executing),
        requeue(plan); assign(plan, NODE), fail(plan, "why"), update(plan, |task| task.max_size = 1),
        remove(plan), add(of_group.clone()), assign(of_group.plan_id, NODE); add(of_group.clone()),
    );
    time!(run, AnalyzeMeta:
        add(new.analysis.clone()), job(analysis).assign(attempt, NODE),
        job(analysis).finish(attempt, "centroids".into()), remove(analysis),
    );
    time!(run, StatsTaskMeta:
        add(new.stats_task.clone()), job(task).assign(attempt, NODE), job(task).finish(attempt, ()),
        set_recyclable(task), remove(task),
    );
    time!(run, PartitionStatsMeta:
        add(new.stats.clone()), set_current(group, new.stats.version); add(new.stats.clone()),
        clear_current(group), remove(group, plan), remove_group(group),
    );

    let unused = Channel::from(format!("dml_0_{fresh}v0"));
    let all_channels = || snapshot.channels.names().map(at);
    time!(run, ChannelMeta:
        add(&unused), advance_checkpoint(position()), advance_checkpoints(all_channels()),
        drop_channel(channel), remove(channel),
    );
    let (second, ttl) = (PartitionId(partition.0 + 1), || [KeyValuePair::new("ttl", "1")]);
    time!(run, CollectionMeta:
        add_database(DatabaseId(fresh), "other"),
        add(shape.collection(CollectionId(fresh), vec![unused.clone()])),
        add_partition(collection, PartitionId(fresh), "other"), set_properties(collection, ttl()),
        remove_properties(collection, &["ttl"]); set_properties(collection, ttl()),
        drop_partition(collection, second), drop_collection(collection),
        remove_partition(collection, second); drop_partition(collection, second),
        remove(collection); drop_collection(collection),
    );
    Ok(())
}
