//! The state and its queries.

use std::collections::BTreeMap;

use segmeta_model::{Channel, CollectionId, PartitionId, SegmentId, SegmentState};
use segmeta_store::{Change, CowMap, CowMultiMap, Result};

use crate::loader::both;
use crate::packed::PackedLogs;
use crate::tree::{is_open, is_open_state};
use crate::usage::Usages;
use crate::{Group, Logs, Segment, SegmentKey, SegmentTree, Usage, record};

/// All segments. Queries return them in no particular order.
///
/// Lookups by owner return *healthy* segments, and dropped ones cost them nothing. For those, see
/// [`dropped`](Self::dropped) or [`select`](Self::select).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SegmentMeta {
    /// Without the open ones, which `healthy` finds by id.
    settled: CowMap<SegmentId, Segment>,
    healthy: SegmentTree,
    dropped: SegmentTree,
    counts: CowMap<SegmentState, usize>,
    children: CowMultiMap<SegmentId, SegmentId>,
    usages: Usages,
    /// Log keys that have no record.
    pub(crate) orphans: CowMap<SegmentKey, PackedLogs>,
}

impl SegmentMeta {
    /// The segment with this id, in any state.
    #[inline]
    pub fn get(&self, id: SegmentId) -> Option<&Segment> {
        self.healthy.open.get(&id).or_else(|| self.settled.get(&id))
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
        self.healthy.open.len() + self.settled.len()
    }

    /// Whether there is no segment at all.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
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

    /// The segments in a state. It looks through those that are open (growing, sealed, flushing or
    /// importing), flushed or dropped, whichever the state is.
    pub fn by_state(&self, state: SegmentState) -> impl Iterator<Item = &Segment> {
        let tree = if state.is_healthy() { &self.healthy } else { &self.dropped };
        let open = is_open_state(state).then(|| tree.open.values());
        let settled = open.is_none().then(|| tree.settled());
        let alike = open.into_iter().flatten().chain(settled.into_iter().flatten());
        alike.filter(move |segment| segment.state() == state).take(self.count_by_state(state))
    }

    /// How many segments are in a state.
    pub fn count_by_state(&self, state: SegmentState) -> usize {
        self.counts.get(&state).copied().unwrap_or(0)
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
            let settled = segments.iter().filter(|segment| !is_open(segment));
            let mut counts = BTreeMap::new();
            segments.iter().for_each(|segment| *counts.entry(segment.state()).or_default() += 1);
            (settled.map(|it| (it.id(), it.clone())).collect(), counts.into_iter().collect())
        };
        let ((healthy, dropped, usages, children), (settled, counts)) =
            both(segments.len(), trees, flat);
        Self { settled, healthy, dropped, counts, children, usages, orphans }
    }

    /// The differences from `earlier`. A segment that is no longer open shows in both maps.
    pub(crate) fn changes(&self, earlier: &Self) -> Vec<Change<Segment>> {
        let open = self.healthy.open.changes_since(&earlier.healthy.open, |id, change| {
            match (change, earlier.settled.get(id), self.settled.get(id)) {
                (Change::Added(after), Some(before), _)
                | (Change::Removed(before), _, Some(after)) => Change::Updated { before, after },
                (change, ..) => change,
            }
        });
        let is_told = |id| [self, earlier].iter().any(|it| it.healthy.open.contains_key(id));
        let settled = self
            .settled
            .changes_since(&earlier.settled, |id, change| (!is_told(id)).then_some(change));
        open.into_iter().chain(settled.into_iter().flatten()).map(Change::cloned).collect()
    }

    /// Sets or removes a segment in every index. Its collection and partition must stay the same.
    pub(crate) fn set(&mut self, id: SegmentId, new: Option<Segment>) {
        let settled = new.clone().filter(|segment| !is_open(segment));
        let old = match self.healthy.open.get(&id) {
            Some(open) if settled.is_none() => Some(open.clone()),
            open => self.settled.set(id, settled).or(open.cloned()),
        };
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
        let states = [old, new].map(|version| version.map(Segment::state));
        for (state, step) in states.into_iter().zip([-1, 1]).filter(|_| states[0] != states[1]) {
            let Some(state) = state else { continue };
            self.counts.modify(state, |count| {
                *count = count.wrapping_add_signed(step);
                *count > 0
            });
        }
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
