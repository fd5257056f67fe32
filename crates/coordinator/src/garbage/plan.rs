//! What garbage there is.

use std::fmt;

use segmeta_model::{
    BuildId, Channel, CollectionId, CollectionState, IndexId, PartitionId, PartitionState, PlanId,
    SegmentId, TaskId,
};
use segmeta_partition_stats::StatsGroup;
use segmeta_segment::{Segment, SegmentKey};

use super::judge::{Judge, Superseded};
use crate::{GarbagePolicy, Meta, MetaSnapshot};

/// A record that is no longer in use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Garbage {
    /// A dropped segment.
    Segment(SegmentId),
    /// Log keys without a segment. In a live collection their files stay until a sweep.
    OrphanLogs(SegmentKey),
    /// A cancelled build, or one whose segment or index is gone.
    Build(BuildId),
    /// A dropped index definition.
    Index(IndexId),
    /// The outputs of a compaction that failed under Milvus and was never rolled back.
    Rollback(PlanId),
    /// An ended compaction task, and whatever it wrote that no record lists.
    Compaction(PlanId),
    /// An ended analyze task that no compaction or partition stats refer to.
    AnalyzeTask(TaskId),
    /// A stats task that is recyclable, or whose segment is gone.
    StatsTask(TaskId),
    /// A version of partition stats that is old, or whose partition is dropped.
    PartitionStats(Box<StatsGroup>, PlanId),
    /// A current-version key that names no stats.
    StatsPointer(Box<StatsGroup>),
    /// The flag and checkpoint of a channel whose collection is gone.
    Channel(Channel),
    /// A dropped partition.
    Partition(CollectionId, PartitionId),
    /// A dropped collection.
    Collection(CollectionId),
}

/// Why a piece of garbage stays for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Keep {
    /// Its grace period or retention has not passed.
    TooRecent,
    /// It may be served until what was made from it is indexed.
    ChildNotIndexed,
    /// A parent stays, and only this record links it to the rows' present place.
    ParentRemains,
    /// A reader that resumes at the checkpoint would take its rows for new ones.
    AheadOfCheckpoint,
    /// An unfinished task holds it or reserved its id.
    InUse,
    /// Records that belong to it must go first.
    NotEmpty,
    /// Its collection is not known, so the metadata may be incomplete.
    UnknownCollection,
    /// Its files cannot be told from the metadata: it has a manifest, or a state or layout that this
    /// version does not know.
    UnknownFiles,
    /// A snapshot of Milvus's may need it.
    Pinned,
    /// Some metadata did not load.
    Incomplete,
}

impl fmt::Display for Keep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::TooRecent => "it is too recent",
            Self::ChildNotIndexed => "a segment made from it is not indexed yet",
            Self::ParentRemains => "one of its parents stays",
            Self::AheadOfCheckpoint => "it is ahead of its channel's checkpoint",
            Self::InUse => "an unfinished task uses it",
            Self::NotEmpty => "it still has records",
            Self::UnknownCollection => "its collection is not known",
            Self::UnknownFiles => "its files cannot be told from the metadata",
            Self::Pinned => "a Milvus snapshot may need it",
            Self::Incomplete => "some metadata did not load",
        })
    }
}

/// The garbage in one snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GarbagePlan {
    /// What can go, in an order in which it may.
    pub due: Vec<Garbage>,
    /// What stays for now, and why.
    pub kept: Vec<(Garbage, Keep)>,
}

impl Meta {
    /// [`MetaSnapshot::plan_garbage`] for the latest snapshot.
    pub fn plan_garbage(&self) -> GarbagePlan {
        self.snapshot().plan_garbage(&self.config.garbage)
    }
}

impl MetaSnapshot {
    /// Lists the garbage. It changes nothing, and works on a read-only store too.
    pub fn plan_garbage(&self, policy: &GarbagePolicy) -> GarbagePlan {
        let stats = self
            .partition_stats
            .iter()
            .map(|stats| Garbage::PartitionStats(StatsGroup::of(stats).into(), stats.version));
        let partitions = self.collections.iter().flat_map(|collection| {
            let dropped =
                collection.partitions().filter(|partition| is_partition_dropped(partition.state));
            dropped.map(|partition| Garbage::Partition(collection.id(), partition.partition_id))
        });
        let others = (self.segments.orphan_logs().map(|(key, _)| Garbage::OrphanLogs(key)))
            .chain(self.indexes.builds().map(|build| Garbage::Build(build.build_id)))
            .chain(
                self.indexes
                    .all_dropped_definitions()
                    .map(|definition| Garbage::Index(definition.index_info.index_id)),
            )
            .chain(self.compactions.iter().flat_map(|task| {
                [Garbage::Rollback(task.plan_id), Garbage::Compaction(task.plan_id)]
            }))
            .chain(stats)
            .chain(
                self.partition_stats
                    .dangling()
                    .map(|(group, _)| Garbage::StatsPointer(group.clone().into())),
            )
            .chain(self.analyze_tasks.iter().map(|task| Garbage::AnalyzeTask(task.task_id)))
            .chain(self.stats_tasks.iter().map(|task| Garbage::StatsTask(task.task_id)))
            .chain(self.channels.names().cloned().map(Garbage::Channel))
            .chain(partitions)
            .chain(self.collections.iter().map(|collection| Garbage::Collection(collection.id())));
        Judge::new(self, policy, &mut Superseded::default())
            .plan(self.segments.dropped().iter().map(Segment::id), others)
    }
}

pub(super) fn is_partition_dropped(state: PartitionState) -> bool {
    matches!(state, PartitionState::Dropping | PartitionState::Dropped)
}

pub(super) fn is_collection_dropped(state: CollectionState) -> bool {
    matches!(state, CollectionState::Dropping | CollectionState::Dropped)
}
