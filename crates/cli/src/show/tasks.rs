//! Tasks, and the partition stats that clusterings leave.

use std::convert::identity;

use anyhow::Result;
use segmeta_model::{CompactionTaskState, JobState};
use segmeta_partition_stats::StatsGroup;

use super::Listing;
use crate::output::{Cell, Output};

pub(super) fn compactions(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let state = wanted.states(CompactionTaskState::ALL)?;
    let found = meta.compactions.iter().filter(|task| {
        wanted.id(task.plan_id.0)
            && state(task.state)
            && wanted.place(task.collection_id, task.partition_id)
            && wanted.channel([&task.channel])
    });
    let columns = [
        "plan_id",
        "collection_id",
        "type",
        "state",
        "inputs",
        "results",
        "started",
        "ended",
        "fail_reason",
    ];
    listing.print(
        out,
        found,
        columns,
        |task| task.plan_id,
        identity,
        |task| {
            [
                Cell::id(task.plan_id),
                Cell::id(task.collection_id),
                Cell::text(task.r#type),
                Cell::text(task.state),
                Cell::ids(&task.input_segments),
                Cell::ids(&task.result_segments),
                Cell::seconds(task.start_time),
                Cell::seconds(task.end_time),
                Cell::text(&task.fail_reason),
            ]
        },
    )
}

pub(super) fn analyze_tasks(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let state = wanted.states(JobState::ALL)?;
    let found = meta.analyze_tasks.iter().filter(|task| {
        let segments = task.segment_ids.iter().filter_map(|id| meta.segments.get(*id));
        wanted.id(task.task_id.0)
            && state(task.state)
            && wanted.place(task.collection_id, task.partition_id)
            && wanted.channel(segments.map(|segment| segment.channel()))
    });
    let columns = [
        "task_id",
        "collection_id",
        "partition_id",
        "field",
        "state",
        "attempt",
        "segments",
        "fail_reason",
    ];
    listing.print(
        out,
        found,
        columns,
        |task| task.task_id,
        identity,
        |task| {
            [
                Cell::id(task.task_id),
                Cell::id(task.collection_id),
                Cell::id(task.partition_id),
                Cell::text(&task.field_name),
                Cell::text(task.state),
                Cell::count(task.version.0),
                Cell::ids(&task.segment_ids),
                Cell::text(&task.fail_reason),
            ]
        },
    )
}

pub(super) fn partition_stats(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let found = meta.partition_stats.iter().filter(|stats| {
        wanted.id(stats.version.0)
            && wanted.place(stats.collection_id, stats.partition_id)
            && wanted.channel([&stats.vchannel])
    });
    let columns =
        ["version", "collection_id", "partition_id", "current", "segments", "committed", "channel"];
    listing.print(
        out,
        found,
        columns,
        |stats| (stats.version, stats.partition_id, stats.vchannel.to_string()),
        identity,
        |stats| {
            [
                Cell::id(stats.version),
                Cell::id(stats.collection_id),
                Cell::id(stats.partition_id),
                Cell::Flag(
                    meta.partition_stats.current_version(&StatsGroup::of(stats))
                        == Some(stats.version),
                ),
                Cell::ids(&stats.segment_ids),
                Cell::seconds(stats.commit_time),
                Cell::text(&stats.vchannel),
            ]
        },
    )
}

pub(super) fn stats_tasks(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let state = wanted.states(JobState::ALL)?;
    let found = meta.stats_tasks.iter().filter(|task| {
        wanted.id(task.task_id.0)
            && state(task.state)
            && wanted.place(task.collection_id, task.partition_id)
            && wanted.channel([&task.insert_channel])
    });
    let columns = [
        "task_id",
        "collection_id",
        "segment_id",
        "target_segment_id",
        "type",
        "state",
        "attempt",
        "fail_reason",
    ];
    listing.print(
        out,
        found,
        columns,
        |task| task.task_id,
        identity,
        |task| {
            [
                Cell::id(task.task_id),
                Cell::id(task.collection_id),
                Cell::id(task.segment_id),
                Cell::id(task.target_segment_id),
                Cell::text(task.sub_job_type),
                Cell::text(task.state),
                Cell::count(task.version.0),
                Cell::text(&task.fail_reason),
            ]
        },
    )
}
