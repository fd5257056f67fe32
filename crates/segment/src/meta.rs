//! The state and its queries.

use segmeta_model::{Channel, CollectionId, PartitionId, SegmentId, SegmentState};
use segmeta_store::{CowMap, CowMultiMap, Result};

use crate::loader::both;
use crate::packed::PackedLogs;
use crate::usage::Usages;
use crate::{Group, Logs, Segment, SegmentKey, SegmentTree, Usage, record};

/// All segments. Queries return them in no particular order.
///
/// Lookups by owner return *healthy* segments, and dropped ones cost them nothing. For those, see
/// [`dropped`](Self::dropped) or [`select`](Self::select).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SegmentMeta {
    pub(crate) by_id: CowMap<SegmentId, Segment>,
    healthy: SegmentTree,
    dropped: SegmentTree,
    by_state: CowMultiMap<SegmentState, SegmentId>,
    children: CowMultiMap<SegmentId, SegmentId>,
    usages: Usages,
    /// Log keys that have no record.
    pub(crate) orphans: CowMap<SegmentKey, PackedLogs>,
}

impl SegmentMeta {
    /// The segment with this id, in any state.
    #[inline]
    pub fn get(&self, id: SegmentId) -> Option<&Segment> {
        self.by_id.get(&id)
    }

    /// The segment with this id, or an error that names it.
    pub fn require(&self, id: SegmentId) -> Result<&Segment> {
        self.get(id).ok_or_else(|| record(id).not_found())
    }

    /// Every segment, in any state.
    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.healthy.iter().chain(self.dropped.iter())
    }

    /// The number of segments, in any state.
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Whether there is no segment at all.
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// The segments that are growing, sealed, flushing, flushed or importing.
    pub fn healthy(&self) -> &SegmentTree {
        &self.healthy
    }

    /// All other segments: dropped ones, and any whose state this version does not know.
    pub fn dropped(&self) -> &SegmentTree {
        &self.dropped
    }

    /// The healthy segments of a collection.
    pub fn by_collection(&self, collection: CollectionId) -> impl Iterator<Item = &Segment> {
        self.healthy.by_collection(collection)
    }

    /// The healthy segments of a channel.
    pub fn by_channel<'a>(&'a self, channel: &'a Channel) -> impl Iterator<Item = &'a Segment> {
        self.healthy.by_channel(channel)
    }

    /// The healthy segments of a collection, in their groups.
    pub fn by_channel_and_partition(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = Group<'_>> {
        self.healthy.by_channel_and_partition(collection)
    }

    /// The segments in a state.
    pub fn by_state(&self, state: SegmentState) -> impl Iterator<Item = &Segment> {
        self.by_state.get(&state).filter_map(|id| self.get(*id))
    }

    /// How many segments are in a state.
    pub fn count_by_state(&self, state: SegmentState) -> usize {
        self.by_state.count(&state)
    }

    /// The segments that were compacted from `parent`, which need not exist any more.
    pub fn children(&self, parent: SegmentId) -> impl Iterator<Item = &Segment> {
        self.children.get(&parent).filter_map(|id| self.get(*id))
    }

    /// Whether no segment is left, in any state, of a partition or, with [`PartitionId::ALL`], of
    /// a whole collection.
    pub fn is_collected(&self, collection: CollectionId, partition: PartitionId) -> bool {
        [&self.healthy, &self.dropped].into_iter().all(|tree| match partition {
            PartitionId::ALL => tree.by_collection(collection).next().is_none(),
            _ => tree.by_partition(collection, partition).next().is_none(),
        })
    }

    /// The totals of all healthy segments.
    pub fn usage(&self) -> Usage {
        self.usages.total
    }

    /// The totals of a collection's healthy segments.
    pub fn collection_usage(&self, collection: CollectionId) -> Usage {
        self.usages.collections.get(&collection).copied().unwrap_or_default()
    }

    /// The totals of a partition's healthy segments.
    pub fn partition_usage(&self, collection: CollectionId, partition: PartitionId) -> Usage {
        self.usages.partitions.get(&(collection, partition)).copied().unwrap_or_default()
    }

    /// The totals of every collection that has a healthy segment.
    pub fn usage_by_collection(&self) -> impl Iterator<Item = (CollectionId, &Usage)> {
        self.usages.collections.iter().map(|(collection, usage)| (*collection, usage))
    }

    /// The totals of every partition that has a healthy segment.
    pub fn usage_by_partition(&self) -> impl Iterator<Item = (CollectionId, PartitionId, &Usage)> {
        self.usages
            .partitions
            .iter()
            .map(|(&(collection, partition), usage)| (collection, partition, usage))
    }

    /// The log lists that are stored without a record, as a crash of Milvus can leave them.
    pub fn orphan_logs(&self) -> impl Iterator<Item = (SegmentKey, Logs)> {
        self.orphans.iter().map(|(key, logs)| (*key, logs.unpack(key.segment)))
    }

    /// The [orphan logs](Self::orphan_logs) under one key; usually none.
    pub fn orphan_logs_by_key(&self, key: SegmentKey) -> Logs {
        self.orphans.get(&key).map(|logs| logs.unpack(key.segment)).unwrap_or_default()
    }

    /// Builds every index in bulk.
    pub(crate) fn of(segments: Vec<Segment>, orphans: CowMap<SegmentKey, PackedLogs>) -> Self {
        let tree = |healthy| {
            SegmentTree::of(
                segments.iter().filter(|segment| segment.state().is_healthy() == healthy),
            )
        };
        let trees = || {
            let healthy = tree(true);
            let usages = Usages::of(healthy.groups().map(|group| {
                ((group.collection, group.partition), Usage::sum(group.iter().map(Usage::of)))
            }));
            let links = segments
                .iter()
                .flat_map(|child| child.parents().iter().map(|parent| (*parent, child.id())));
            (healthy, tree(false), usages, links.collect())
        };
        let flat = || {
            let by_id = segments.iter().map(|segment| (segment.id(), segment.clone())).collect();
            (by_id, segments.iter().map(|segment| (segment.state(), segment.id())).collect())
        };
        let ((healthy, dropped, usages, children), (by_id, by_state)) =
            both(segments.len(), trees, flat);
        Self { by_id, healthy, dropped, by_state, children, usages, orphans }
    }

    /// Sets or removes a segment in every index. Its collection and partition must stay the same.
    pub(crate) fn set(&mut self, id: SegmentId, new: Option<Segment>) {
        let old = self.by_id.set(id, new.clone());
        let (old, new) = (old.as_ref(), new.as_ref());
        let moves = old.zip(new).is_some_and(|(old, new)| old.channel() != new.channel());
        for (tree, healthy) in [(&mut self.healthy, true), (&mut self.dropped, false)] {
            let [old, new] = [old, new]
                .map(|segment| segment.filter(|segment| segment.state().is_healthy() == healthy));
            if moves {
                tree.replace(old, None);
            }
            tree.replace(old.filter(|_| !moves), new);
        }
        self.by_state.relink(
            &id,
            old.map(Segment::state).as_slice(),
            new.map(Segment::state).as_slice(),
        );
        self.children.relink(
            &id,
            old.map_or(&[], Segment::parents),
            new.map_or(&[], Segment::parents),
        );
        self.usages.replace(old, new);
    }

    /// The copy of a channel's name that its segments share.
    pub(crate) fn intern(&self, channel: &Channel) -> Channel {
        self.by_channel(channel).next().map_or(channel, Segment::channel).clone()
    }
}
