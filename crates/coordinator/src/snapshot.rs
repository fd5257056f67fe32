//! Every domain at one commit.

use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_collection::CollectionMeta;
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_index::IndexMeta;
use segmeta_model::UnixNanos;
use segmeta_partition_stats::PartitionStatsMeta;
use segmeta_segment::SegmentMeta;
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{Result, Snapshot, Tx};

use crate::GarbageMeta;

/// Every domain at one commit, with the queries that span them. It never changes.
///
/// Two are equal if the domains named here hold the same records, whenever and from whichever store
/// they were taken. Domains of your own are not compared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MetaSnapshot {
    /// Segments.
    pub segments: SegmentMeta,
    /// Index definitions and builds.
    pub indexes: IndexMeta,
    /// Analyze tasks.
    pub analyze_tasks: AnalyzeMeta,
    /// Partition stats.
    pub partition_stats: PartitionStatsMeta,
    /// Compaction tasks.
    pub compactions: CompactionTaskMeta,
    /// Stats tasks.
    pub stats_tasks: StatsTaskMeta,
    /// Channels.
    pub channels: ChannelMeta,
    /// Databases, collections and partitions.
    pub collections: CollectionMeta,
    /// Files that wait to be deleted.
    pub garbage: GarbageMeta,
    /// When it was taken, by the store's clock.
    pub taken_at: UnixNanos,
    /// The store's own snapshot: the commit number, what did not load, and other domains.
    pub store: Snapshot,
}

impl MetaSnapshot {
    /// From a snapshot of a store with every domain, such as one that a feed delivers.
    pub fn of(store: &Snapshot, taken_at: UnixNanos) -> Result<Self> {
        Ok(Self {
            segments: store.get().cloned()?,
            indexes: store.get().cloned()?,
            analyze_tasks: store.get().cloned()?,
            partition_stats: store.get().cloned()?,
            compactions: store.get().cloned()?,
            stats_tasks: store.get().cloned()?,
            channels: store.get().cloned()?,
            collections: store.get().cloned()?,
            garbage: store.get().cloned()?,
            taken_at,
            store: store.clone(),
        })
    }

    /// What a commit sees at this point.
    pub(crate) fn within(tx: &Tx<'_>) -> Result<Self> {
        Self::of(&tx.snapshot(), tx.now())
    }

    /// Whether everything that is stored was loaded, and no commit is half applied.
    pub fn is_complete(&self) -> bool {
        self.store.undecodable().len() == 0 && self.store.conflicting_journal().is_empty()
    }
}

impl PartialEq for MetaSnapshot {
    fn eq(&self, other: &Self) -> bool {
        // No `..`, so that a new domain cannot be forgotten.
        let Self {
            segments,
            indexes,
            analyze_tasks,
            partition_stats,
            compactions,
            stats_tasks,
            channels,
            collections,
            garbage,
            taken_at: _,
            store: _,
        } = self;
        *segments == other.segments
            && *indexes == other.indexes
            && *analyze_tasks == other.analyze_tasks
            && *partition_stats == other.partition_stats
            && *compactions == other.compactions
            && *stats_tasks == other.stats_tasks
            && *channels == other.channels
            && *collections == other.collections
            && *garbage == other.garbage
    }
}
