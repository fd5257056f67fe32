//! Segments by collection, channel and partition.

use std::fmt;

use segmeta_model::{Channel, CollectionId, PartitionId, SegmentId, SegmentLevel, SegmentState};
use segmeta_store::{CowMap, CowMultiMap};

use crate::{Segment, Usage};

/// A set of segments, arranged so that a lookup by any of their owners costs what it returns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SegmentTree {
    collections: CowMap<CollectionId, CollectionNode>,
    /// A channel has one collection in Milvus, but nothing here relies on it.
    channels: CowMultiMap<Channel, CollectionId>,
    /// The few segments that still take rows get nearly all the writes. So everything else knows
    /// them only by id, and such a write copies one short path.
    pub(crate) open: CowMap<SegmentId, Segment>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct CollectionNode {
    channels: CowMap<Channel, CowMap<PartitionId, Members>>,
    /// Without the open segments.
    tallies: CowMap<Class, Tally>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Members {
    open: CowMap<SegmentId, ()>,
    settled: CowMap<Segment, ()>,
}

/// What gauges tell segments apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub(crate) state: SegmentState,
    pub(crate) level: SegmentLevel,
    pub(crate) is_sorted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub(crate) usage: Usage,
    pub(crate) files: i64,
}

/// The segments of one channel and partition, which are what can be compacted together.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    /// Their collection.
    pub collection: CollectionId,
    /// Their channel.
    pub channel: &'a Channel,
    /// Their partition.
    pub partition: PartitionId,
    members: &'a Members,
    tree: &'a SegmentTree,
}

impl<'a> Group<'a> {
    /// All of them. There is at least one.
    pub fn iter(self) -> impl Iterator<Item = &'a Segment> {
        self.members.settled.keys().chain(self.open())
    }

    /// Those that are growing, sealed, flushing or importing, without visiting the others.
    pub fn open(self) -> impl Iterator<Item = &'a Segment> {
        self.members.open.keys().filter_map(|id| self.tree.open.get(id))
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl SegmentTree {
    /// Every segment, group by group.
    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.groups().flat_map(Group::iter)
    }

    /// The collections that have a segment here.
    pub fn collections(&self) -> impl Iterator<Item = CollectionId> {
        self.collections.keys().copied()
    }

    /// The segments of a collection.
    pub fn by_collection(&self, collection: CollectionId) -> impl Iterator<Item = &Segment> {
        self.by_channel_and_partition(collection).flat_map(Group::iter)
    }

    /// The segments of a partition, in all channels.
    pub fn by_partition(
        &self,
        collection: CollectionId,
        partition: PartitionId,
    ) -> impl Iterator<Item = &Segment> {
        let channels =
            self.collections.get(&collection).into_iter().flat_map(|node| node.channels.iter());
        let groups = channels.filter_map(move |(channel, partitions)| {
            let members = partitions.get(&partition)?;
            Some(Group { collection, channel, partition, members, tree: self })
        });
        groups.flat_map(Group::iter)
    }

    /// The segments of a channel.
    pub fn by_channel<'a>(&'a self, channel: &'a Channel) -> impl Iterator<Item = &'a Segment> {
        self.groups_by_channel(channel).flat_map(Group::iter)
    }

    /// The groups of a collection.
    pub fn by_channel_and_partition(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = Group<'_>> {
        let node = self.collections.get(&collection).inspect(|node| node.prefetch());
        let channels = node.into_iter().flat_map(|node| node.channels.iter());
        channels
            .flat_map(move |(channel, partitions)| self.groups_in(collection, channel, partitions))
    }

    /// The groups of every collection.
    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.collections().flat_map(|collection| self.by_channel_and_partition(collection))
    }

    /// The groups of a channel.
    pub fn groups_by_channel<'a>(
        &'a self,
        channel: &'a Channel,
    ) -> impl Iterator<Item = Group<'a>> {
        self.partitions_of(channel)
            .flat_map(|(collection, partitions)| self.groups_in(collection, channel, partitions))
    }

    /// The group of one channel and partition, unless it is empty.
    pub fn group<'a>(&'a self, channel: &'a Channel, partition: PartitionId) -> Option<Group<'a>> {
        self.partitions_of(channel).find_map(|(collection, partitions)| {
            let members = partitions.get(&partition)?;
            Some(Group { collection, channel, partition, members, tree: self })
        })
    }

    fn groups_in<'a>(
        &'a self,
        collection: CollectionId,
        channel: &'a Channel,
        partitions: &'a CowMap<PartitionId, Members>,
    ) -> impl Iterator<Item = Group<'a>> {
        let group = move |(&partition, members)| Group {
            collection,
            channel,
            partition,
            members,
            tree: self,
        };
        partitions.iter().map(group)
    }

    fn partitions_of<'a>(
        &'a self,
        channel: &'a Channel,
    ) -> impl Iterator<Item = (CollectionId, &'a CowMap<PartitionId, Members>)> {
        self.channels.get(channel).filter_map(|collection| {
            Some((*collection, self.collections.get(collection)?.channels.get(channel)?))
        })
    }

    /// Every segment that is not open.
    pub(crate) fn settled(&self) -> impl Iterator<Item = &Segment> {
        self.groups().flat_map(|group| group.members.settled.keys())
    }

    /// A collection and class may come several times.
    pub(crate) fn tallies(&self) -> impl Iterator<Item = (CollectionId, Class, Tally)> {
        let settled = self.collections.iter().flat_map(|(collection, node)| {
            node.tallies.iter().map(|(class, tally)| (*collection, *class, *tally))
        });
        let open = self.open.values();
        settled
            .chain(open.map(|it| (it.collection(), Class::of(it), Tally::default().shifted(it, 1))))
    }

    /// Replaces one version of a segment by another with the same owners.
    pub(crate) fn replace(&mut self, old: Option<&Segment>, new: Option<&Segment>) {
        let Some(segment) = new.or(old) else { return };
        let [was_open, open] = [old, new].map(|version| version.filter(|it| is_open(it)));
        self.open.set(segment.id(), open.cloned());
        if was_open.is_some() && open.is_some() {
            return;
        }
        let (collection, channel) = (segment.collection(), segment.channel());
        self.collections.modify(collection, |node| {
            let channels = node.channels.len();
            node.channels.modify(channel.clone(), |partitions| {
                partitions.modify(segment.partition(), |members| members.replace(old, new));
                !partitions.is_empty()
            });
            if node.channels.len() > channels {
                self.channels.insert(channel.clone(), collection);
            } else if node.channels.len() < channels {
                self.channels.remove(channel.clone(), &collection);
            }
            for (segment, sign) in [(new, 1), (old, -1)] {
                if let Some(segment) = segment.filter(|it| !is_open(it)) {
                    node.tallies.modify(Class::of(segment), |tally| {
                        *tally = tally.shifted(segment, sign);
                        tally.usage.segments != 0
                    });
                }
            }
            !node.channels.is_empty()
        });
    }

    /// Builds a tree in bulk. It is fastest if each collection's segments are adjacent.
    pub(crate) fn of<'a>(segments: impl Iterator<Item = &'a Segment>) -> Self {
        let mut segments: Vec<&Segment> = segments.collect();
        segments.sort_by_cached_key(|segment| segment.collection());
        let runs = segments.chunk_by(|left, right| left.collection() == right.collection());
        let collections: CowMap<_, _> =
            runs.map(|run| (run[0].collection(), CollectionNode::of(run))).collect();
        let channels = collections
            .iter()
            .flat_map(|(id, node)| node.channels.keys().map(|channel| (channel.clone(), *id)));
        let open = segments.iter().filter(|it| is_open(it)).map(|&it| (it.id(), it.clone()));
        Self { channels: channels.collect(), open: open.collect(), collections }
    }
}

impl CollectionNode {
    /// Lets the cache misses of a walk over its first groups overlap.
    fn prefetch(&self) {
        const CHANNELS: usize = 4;
        const PARTITIONS: usize = 8;
        let channels = || self.channels.values().take(CHANNELS);
        channels().for_each(CowMap::prefetch);
        for partitions in channels() {
            partitions.values().take(PARTITIONS).for_each(|members| members.settled.prefetch());
        }
    }

    fn of(segments: &[&Segment]) -> Self {
        let by_channel = segments
            .iter()
            .map(|&segment| (segment.channel().clone(), (segment.partition(), segment)));
        let by_class =
            segments.iter().filter(|it| !is_open(it)).map(|&segment| (Class::of(segment), segment));
        Self {
            channels: CowMap::from_groups(by_channel, |channel| {
                CowMap::from_groups(channel, |group| Members::of(group.as_slice()))
            }),
            tallies: CowMap::from_groups(by_class, |class| {
                class.fold(Tally::default(), |tally, segment| tally.shifted(segment, 1))
            }),
        }
    }
}

impl Members {
    fn of(segments: &[&Segment]) -> Self {
        let side = |open| segments.iter().filter(move |segment| is_open(segment) == open);
        Self {
            open: side(true).map(|segment| (segment.id(), ())).collect(),
            settled: side(false).map(|&segment| (segment.clone(), ())).collect(),
        }
    }

    /// Returns whether any member is left.
    fn replace(&mut self, old: Option<&Segment>, new: Option<&Segment>) -> bool {
        for (version, presence) in [(old, None), (new, Some(()))] {
            match version {
                Some(segment) if is_open(segment) => self.open.set(segment.id(), presence),
                Some(segment) => self.settled.set(segment.clone(), presence),
                None => None,
            };
        }
        !(self.open.is_empty() && self.settled.is_empty())
    }
}

/// Whether a segment's rows are still being written.
pub(crate) fn is_open(segment: &Segment) -> bool {
    is_open_state(segment.state())
}

pub(crate) fn is_open_state(state: SegmentState) -> bool {
    state.is_healthy() && state != SegmentState::Flushed
}

impl Class {
    fn of(segment: &Segment) -> Self {
        Self { state: segment.state(), level: segment.level(), is_sorted: segment.is_sorted() }
    }
}

impl Tally {
    fn shifted(self, segment: &Segment, sign: i64) -> Self {
        let files = self.files.wrapping_add(segment.file_count().wrapping_mul(sign));
        Self { usage: self.usage.shifted(Usage::of(segment), sign), files }
    }
}
