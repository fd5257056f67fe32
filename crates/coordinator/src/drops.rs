//! Dropping a channel, partition, collection or index, each in one commit of any size.
//!
//! A drop only marks records and ends their work. Garbage collection removes them.

use std::collections::BTreeSet;

use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_collection::CollectionMeta;
use segmeta_index::IndexMeta;
use segmeta_model::{
    Channel, CollectionId, CompactionTask, CompactionTaskState, IndexId, PartitionId, SegmentId,
    SegmentIndex,
};
use segmeta_segment::{Filter, SegmentMeta};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{Record, Result, Tx};

use crate::{Meta, MetaSnapshot, compaction};

impl Meta {
    /// Drops every segment of a channel, ends the work on them, and marks the channel as dropped,
    /// so that no late report or checkpoint revives it.
    pub async fn drop_channel(&self, channel: &Channel) -> Result<()> {
        self.store()
            .commit(|tx| {
                channel.check()?;
                let (meta, reason) = (MetaSnapshot::within(tx)?, "its channel was dropped");
                meta.require_channel(channel)?;
                drop_segments(tx, Filter::new().channel(channel.clone()), reason)?;
                fail_compactions(tx, meta.compactions.by_channel(channel), reason)?;
                tx.edit::<ChannelMeta>()?.drop_channel(channel)
            })
            .await
    }

    /// Drops a partition and its segments, and ends the work on them.
    pub async fn drop_partition(
        &self,
        collection: CollectionId,
        partition: PartitionId,
    ) -> Result<()> {
        self.store()
            .commit(|tx| {
                let (meta, reason) = (MetaSnapshot::within(tx)?, "its partition was dropped");
                tx.edit::<CollectionMeta>()?.drop_partition(collection, partition)?;
                drop_segments(
                    tx,
                    Filter::new().collection(collection).partition(partition),
                    reason,
                )?;
                let place = (collection, partition);
                let builds = meta.indexes.unfinished_builds(collection);
                cancel_builds(tx, builds.filter(|it| it.partition_id == partition))?;
                let tasks = meta.compactions.unfinished();
                fail_compactions(
                    tx,
                    tasks.filter(|it| (it.collection_id, it.partition_id) == place),
                    reason,
                )
            })
            .await
    }

    /// Drops a collection with its channels, segments and indexes, and ends the work on them.
    pub async fn drop_collection(&self, collection: CollectionId) -> Result<()> {
        self.store()
            .commit(|tx| {
                let (meta, reason) = (MetaSnapshot::within(tx)?, "its collection was dropped");
                let channels = meta.collections.require(collection)?.channels();
                tx.edit::<CollectionMeta>()?.drop_collection(collection)?;
                tx.edit::<IndexMeta>()?.drop_definitions(collection)?;
                drop_segments(tx, Filter::new().collection(collection), reason)?;
                cancel_builds(tx, meta.indexes.unfinished_builds(collection))?;
                fail_compactions(tx, meta.compactions.by_collection(collection), reason)?;
                channels
                    .iter()
                    .try_for_each(|channel| tx.edit::<ChannelMeta>()?.drop_channel(channel))
            })
            .await
    }

    /// Drops an index, and cancels its builds that have not ended.
    pub async fn drop_index(&self, index: IndexId) -> Result<()> {
        self.store()
            .commit(|tx| {
                let before = tx.get::<IndexMeta>()?.clone();
                tx.edit::<IndexMeta>()?.drop_definition(index)?;
                cancel_builds(tx, before.builds_by_index(index))
            })
            .await
    }
}

impl MetaSnapshot {
    /// Refuses a channel that no domain knows.
    pub(crate) fn require_channel(&self, channel: &Channel) -> Result<()> {
        let is_known = self.collections.by_channel(channel).is_some()
            || self.channels.get(channel).is_some()
            || self.segments.by_channel(channel).next().is_some();
        if is_known { Ok(()) } else { Err(Record::new("channel", channel).not_found()) }
    }
}

/// Drops the healthy segments that `filter` accepts, and fails or cancels all work on them.
pub(crate) fn drop_segments(tx: &mut Tx<'_>, filter: Filter, reason: &str) -> Result<()> {
    let dropped = tx.edit::<SegmentMeta>()?.drop_where(filter)?;
    end_work_on(tx, &dropped, reason)
}

/// Fails or cancels all work on segments that have just been dropped.
pub(crate) fn end_work_on(tx: &mut Tx<'_>, dropped: &[SegmentId], reason: &str) -> Result<()> {
    let meta = MetaSnapshot::within(tx)?;
    for &id in dropped {
        cancel_builds(tx, meta.indexes.builds_by_segment(id))?;
        for task in meta.stats_tasks.by_segment(id).filter(|task| !task.state.has_ended()) {
            tx.edit::<StatsTaskMeta>()?.job(task.task_id).fail(task.version, reason)?;
        }
    }
    fail_compactions(tx, dropped.iter().flat_map(|id| meta.compactions.by_input(*id)), reason)?;

    let dropped: foldhash::HashSet<_> = dropped.iter().collect();
    let analyses = tx.get::<AnalyzeMeta>()?.clone();
    for task in
        analyses.unfinished().filter(|task| task.segment_ids.iter().any(|id| dropped.contains(id)))
    {
        tx.edit::<AnalyzeMeta>()?.job(task.task_id).fail(task.version, reason)?;
    }
    Ok(())
}

fn fail_compactions<'a>(
    tx: &mut Tx<'_>,
    tasks: impl Iterator<Item = &'a CompactionTask>,
    reason: &str,
) -> Result<()> {
    let plans: BTreeSet<_> =
        tasks.filter(|task| !task.state.has_ended()).map(|task| task.plan_id).collect();
    plans
        .into_iter()
        .try_for_each(|plan| compaction::abort(tx, plan, CompactionTaskState::Failed, reason))
}

fn cancel_builds<'a>(
    tx: &mut Tx<'_>,
    builds: impl Iterator<Item = &'a SegmentIndex>,
) -> Result<()> {
    let mut running = builds.filter(|build| !build.state.has_ended());
    running.try_for_each(|build| tx.edit::<IndexMeta>()?.cancel_build(build.build_id))
}
