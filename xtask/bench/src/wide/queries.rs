//! The queries of a snapshot, and the calls that change only memory.

use std::hint::black_box;

use anyhow::Result;
use segmeta_coordinator::{Meta, MetaSnapshot, descendants, estimate_row_size};
use segmeta_model::{
    CompactionTaskState, DatabaseId, IndexState, JobState, SegmentState, Timestamp, UnixNanos,
};
use segmeta_partition_stats::StatsGroup;
use segmeta_repair::Plan;
use segmeta_segment::{Allocation, Allocations, Claims, Filter, LogKind};

use super::shape::{NODE, Probe, Shape, Tasks, VECTOR, build, definition};
use super::sheet::Job::{self, Constant, Items, Store};
use super::sheet::Sheet;

const SERIES_PER_COLLECTION: usize = 10;

/// Times each expression under its own text. `$job` says what it grows with, or `each` that it is
/// an iterator and grows with its items.
macro_rules! time {
    ($sheet:ident, each: $($query:expr),+ $(,)?) => {$(
        $sheet.repeat(&name(stringify!($query)), &mut || Ok(visit($query)));
    )+};
    ($sheet:ident, $job:expr => $($query:expr),+ $(,)?) => {$(
        let job = $job;
        $sheet.repeat(&name(stringify!($query)), &mut || {
            let _ = black_box($query);
            Ok(job)
        });
    )+};
}

/// An expression's text on one line.
pub(super) fn name(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").replace(" .", ".")
}

fn visit<T>(items: impl IntoIterator<Item = T>) -> Job {
    Items(items.into_iter().map(black_box).fold(0, |count, _| count + 1))
}

#[rustfmt::skip]
pub(super) fn run(meta: &Meta, shape: Shape, sheet: &Sheet) -> Result<()> {
    let (snapshot, store, policy) = (&meta.snapshot(), meta.store(), &meta.config().garbage);
    let MetaSnapshot {
        segments, indexes, analyze_tasks, partition_stats, compactions, stats_tasks, channels,
        collections, ..
    } = snapshot;
    let [flushed, busy] = [Probe::Flushed, Probe::Busy].map(|probe| shape.probe(probe));
    let [parent, child] = [Probe::Parent, Probe::Child].map(|probe| shape.probe(probe).id);
    let (id, collection, partition) = (flushed.id, flushed.collection_id, flushed.partition_id);
    let (segment, channel) = (segments.require(id)?, &flushed.insert_channel);
    let (healthy, dropped) = (segments.healthy(), segments.dropped());
    let files = Items(segment.file_count() as usize);
    let served = Items(segments.by_channel(channel).count());

    time!(sheet, Constant =>
        meta.snapshot(), store.snapshot(), store.role(), store.subscribe(16),
        snapshot.store.is_held(id), segments.get(id), segments.len(),
        segments.count_by_state(SegmentState::Flushed), segments.is_collected(collection, partition),
        segments.usage(), segments.collection_usage(collection),
        segments.partition_usage(collection, partition), segments.orphan_logs_by_key(segment.key()),
        healthy.group(channel, partition), segment.info(),
    );
    time!(sheet, files =>
        segment.logs(), segment.full_info(), segment.files(LogKind::Insert), segment.rows_in_logs(),
        segment.has_log(LogKind::Delta, 1.into()), segment.logs().paths(segment.key()).count(),
    );
    time!(sheet, each:
        segments.iter(), segments.by_collection(collection), segments.by_channel(channel),
        segments.by_channel_and_partition(collection), segments.by_state(SegmentState::Growing),
        segments.by_state(SegmentState::Flushed), segments.children(parent),
        segments.usage_by_collection(), segments.usage_by_partition(), segments.orphan_logs(),
        healthy.collections(), healthy.groups(), healthy.groups_by_channel(channel),
        healthy.by_partition(collection, partition), dropped.iter(),
        segments.select(&Filter::new().ids([id])),
        segments.select(&Filter::new().collection(collection).partition(partition).healthy()),
        segments.select(&Filter::new().collection(collection).states([SegmentState::Growing])),
        descendants(segments, [parent]),
    );

    let (handle, growing) = (meta.segments(), shape.probe(Probe::Growing));
    let (open, open_channel) = (growing.id, &growing.insert_channel);
    let lease = [Allocation { segment: open, rows: 1, expires: Timestamp(1) }];
    time!(sheet, Constant =>
        handle.claim(&[id])?, handle.is_claimed(id)?, handle.set_allocations(&[open], &lease)?,
        handle.activity(open), handle.open_segments(open_channel),
        handle.set_current_rows(&[(open, 1)])?, handle.set_last_written(&[open], UnixNanos(1))?,
        handle.set_last_flushed(&[open], UnixNanos(1))?, handle.assume_allocated_until(Timestamp(1))?,
        handle.add_allocations(&lease)?, handle.expire_allocations(open_channel, Timestamp(1))?,
    );

    let (request, build) = (definition(collection, 0).index_info, build(&flushed, 0).build_id);
    let index = request.index_id;
    time!(sheet, Constant =>
        indexes.definition(index), indexes.is_definition_live(collection, index), indexes.build(build),
        indexes.files_are_settled(build), indexes.collection_file_size(collection), indexes.file_size(),
        indexes.count_builds_by_state(collection, IndexState::Finished), indexes.current_build(id, index),
        indexes.readiness(collection, id, index),
    );
    time!(sheet, Items(shape.indexes) =>
        indexes.definition_by_name(collection, "i0"),
        indexes.definitions_by_field(collection, VECTOR).count(),
        indexes.are_all_on_disk(collection, &[VECTOR]), indexes.find_same(&request),
        indexes.check_request(&request)?, indexes.is_indexed(collection, id, &[VECTOR]),
        indexes.is_fully_indexed(collection, id), indexes.missing_builds(collection, id).count(),
        snapshot.is_ready(segment),
    );
    time!(sheet, each:
        indexes.definitions(), indexes.live_definitions(collection),
        indexes.dropped_definitions(collection), indexes.all_dropped_definitions(), indexes.builds(),
        indexes.builds_by_segment(id), indexes.builds_by_collection(collection),
        indexes.builds_by_index(index), indexes.builds_by_state(IndexState::Unissued),
        indexes.builds_by_node(NODE), indexes.current_builds(collection, id), indexes.file_size_by_collection(),
    );

    let Tasks { compaction, analysis, stats_task, stats } = Tasks::on(&busy);
    let (group, plan) = (&StatsGroup::of(&stats), compaction.plan_id);
    time!(sheet, Constant =>
        compactions.get(plan), analyze_tasks.get(analysis.task_id),
        analyze_tasks.files_are_settled(analysis.task_id), stats_tasks.get(stats_task.task_id),
        stats_tasks.current(busy.id, stats_task.sub_job_type), partition_stats.get(group, plan),
        partition_stats.current(group), partition_stats.current_version(group),
        channels.get(channel), channels.checkpoint(channel), channels.is_live(channel),
        channels.is_dropped(channel),
    );
    time!(sheet, each:
        compactions.iter(), compactions.by_collection(collection), compactions.by_channel(channel),
        compactions.by_trigger(compaction.trigger_id), compactions.by_input(busy.id),
        compactions.by_state(CompactionTaskState::Pipelining), compactions.holders(busy.id),
        compactions.unfinished(), compactions.without_pre_allocated_ids(),
        analyze_tasks.iter(), analyze_tasks.by_collection(collection),
        analyze_tasks.by_state(JobState::Init), stats_tasks.iter(), stats_tasks.by_segment(busy.id),
        stats_tasks.by_collection(collection), stats_tasks.by_state(JobState::Init),
        stats_tasks.recyclable(), stats_tasks.unfinished(),
        partition_stats.iter(), partition_stats.by_collection(collection),
        partition_stats.versions(group), partition_stats.groups(), partition_stats.dangling(),
        partition_stats.groups_by_collection(collection), partition_stats.groups_by_channel(channel),
        channels.iter(), channels.names(), channels.checkpoints(),
    );

    let own = collections.require(collection)?;
    time!(sheet, Constant =>
        collections.get(collection), collections.by_name("default", own.name()),
        collections.by_channel(channel), collections.start_position(channel),
        collections.is_live(collection), collections.is_partition_live(collection, partition),
        collections.database_id("default"), collections.database_name(DatabaseId::DEFAULT),
        own.partition(partition), own.partition_by_name("p2"), own.property("ttl_field"),
    );
    time!(sheet, each:
        collections.iter(), collections.live(), collections.by_name_in_any_database(own.name()),
        collections.by_database(DatabaseId::DEFAULT), collections.databases(), own.live_partitions(),
    );
    time!(sheet, Items(shape.collections) => collections.remnants().count());
    time!(sheet, Items(shape.fields) => estimate_row_size(own.schema()));

    let in_collection = segments.by_collection(collection).count();
    time!(sheet, Constant =>
        snapshot.resume_position(channel), snapshot.could_be_replayed(segment), snapshot.lineage(child)?,
    );
    time!(sheet, served =>
        snapshot.recovery_view(channel)?, snapshot.recovery_view_of(channel, &[partition])?,
    );
    time!(sheet, Items(dropped.by_channel(channel).count()) => snapshot.replay_exclusions(channel).count());
    let builds = Items(in_collection * shape.indexes);
    time!(sheet, builds => snapshot.index_progress(index)?, snapshot.index_progress_by_collection(collection));
    time!(sheet, Items(in_collection * shape.indexes) => snapshot.missing_builds(collection).count());
    time!(sheet, Store =>
        snapshot.check(), snapshot.status(policy), snapshot.plan_garbage(policy), Plan::mend(meta)?,
        segmeta_sort::Plan::of(snapshot),
    );
    time!(sheet, Items(SERIES_PER_COLLECTION * shape.collections + compactions.iter().count()) => store.report_gauges());
    time!(sheet, Constant => Plan::remove_builds(meta, &[build])?, Plan::discard_journal(meta));
    time!(sheet, Items(shape.fields + shape.indexes) => Plan::remove_segments(meta, &[id])?);
    Ok(())
}
