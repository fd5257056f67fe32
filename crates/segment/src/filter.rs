//! Selecting segments by several conditions at once.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use segmeta_model::{Channel, CollectionId, PartitionId, SegmentId, SegmentLevel, SegmentState};

use crate::tree::is_open_state;
use crate::{Group, Segment, SegmentMeta};

/// Conditions that a segment must all meet. The empty filter accepts every segment, dropped ones too.
///
/// ```
/// use segmeta_model::{CollectionId, SegmentLevel};
/// use segmeta_segment::{Filter, SegmentMeta};
///
/// let small = Filter::new().collection(CollectionId(1)).flush_state().level(SegmentLevel::L1).matching(|segment| segment.rows() < 1024);
/// assert_eq!(SegmentMeta::default().select(&small).count(), 0);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Filter(Vec<Condition>);

#[derive(Clone)]
enum Condition {
    Ids(BTreeSet<SegmentId>),
    Parent(SegmentId),
    Channel(Channel),
    Collection(CollectionId),
    Partition(PartitionId),
    States(BTreeSet<SegmentState>),
    Level(SegmentLevel),
    Custom(Arc<dyn Fn(&Segment) -> bool + Send + Sync>),
}

impl Filter {
    /// No condition yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Its id is one of these. An empty list accepts nothing.
    pub fn ids(self, ids: impl IntoIterator<Item = SegmentId>) -> Self {
        self.and(Condition::Ids(ids.into_iter().collect()))
    }

    /// It was compacted from `parent`.
    pub fn child_of(self, parent: SegmentId) -> Self {
        self.and(Condition::Parent(parent))
    }

    /// It belongs to this channel.
    pub fn channel(self, channel: impl Into<Channel>) -> Self {
        self.and(Condition::Channel(channel.into()))
    }

    /// It belongs to this collection.
    pub fn collection(self, collection: CollectionId) -> Self {
        self.and(Condition::Collection(collection))
    }

    /// It belongs to exactly this partition.
    pub fn partition(self, partition: PartitionId) -> Self {
        self.and(Condition::Partition(partition))
    }

    /// It is in one of these states.
    pub fn states(self, states: impl IntoIterator<Item = SegmentState>) -> Self {
        self.and(Condition::States(states.into_iter().collect()))
    }

    /// It is growing, sealed, flushing, flushed or importing.
    pub fn healthy(self) -> Self {
        self.states(SegmentState::ALL.iter().copied().filter(|state| state.is_healthy()))
    }

    /// It is flushing or flushed.
    pub fn flush_state(self) -> Self {
        self.states(SegmentState::ALL.iter().copied().filter(|state| state.is_flush_state()))
    }

    /// It has this level. [`SegmentLevel::L1`] also accepts the legacy level, as in Milvus.
    pub fn level(self, level: SegmentLevel) -> Self {
        self.and(Condition::Level(level))
    }

    /// `test` accepts it.
    pub fn matching(self, test: impl Fn(&Segment) -> bool + Send + Sync + 'static) -> Self {
        self.and(Condition::Custom(Arc::new(test)))
    }

    /// Whether `segment` meets every condition.
    pub fn accepts(&self, segment: &Segment) -> bool {
        self.0.iter().all(|condition| match condition {
            Condition::Ids(ids) => ids.contains(&segment.id()),
            Condition::Parent(parent) => segment.parents().contains(parent),
            Condition::Channel(channel) => segment.channel() == channel,
            Condition::Collection(collection) => segment.collection() == *collection,
            Condition::Partition(partition) => segment.partition() == *partition,
            Condition::States(states) => states.contains(&segment.state()),
            Condition::Level(level) => {
                segment.level() == *level
                    || (segment.level(), *level) == (SegmentLevel::Legacy, SegmentLevel::L1)
            }
            Condition::Custom(test) => test(segment),
        })
    }

    fn and(mut self, condition: Condition) -> Self {
        self.0.push(condition);
        self
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Filter({} conditions)", self.0.len())
    }
}

impl SegmentMeta {
    /// The segments that `filter` accepts, found through the narrowest index that it allows.
    pub fn select<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = &'a Segment> {
        self.candidates(filter).filter(|segment| filter.accepts(segment))
    }

    fn candidates<'a>(&'a self, filter: &'a Filter) -> Box<dyn Iterator<Item = &'a Segment> + 'a> {
        let (mut channel, mut collection, mut partition) = (None, None, None);
        let mut states: Option<BTreeSet<SegmentState>> = None;
        for condition in &filter.0 {
            match condition {
                Condition::Ids(ids) => return Box::new(ids.iter().filter_map(|id| self.get(*id))),
                Condition::Parent(parent) => return Box::new(self.children(*parent)),
                Condition::Channel(name) => channel = Some(name),
                Condition::Collection(id) => collection = Some(*id),
                Condition::Partition(id) => partition = Some(*id),
                Condition::States(listed) => {
                    states = Some(listed & states.as_ref().unwrap_or(listed))
                }
                Condition::Level(_) | Condition::Custom(_) => {}
            }
        }
        let may_be = |test: fn(SegmentState) -> bool| {
            states.as_ref().is_none_or(|states| states.iter().copied().any(test))
        };
        let only_open = !may_be(|state| !is_open_state(state));
        let trees = [
            may_be(|state| state.is_healthy()).then_some(self.healthy()),
            may_be(|state| !state.is_healthy()).then_some(self.dropped()),
        ];
        let trees = trees.into_iter().flatten();
        let groups: Box<dyn Iterator<Item = Group<'a>>> = match (channel, collection, states) {
            (Some(channel), ..) => Box::new(trees.flat_map(|tree| tree.groups_by_channel(channel))),
            (_, Some(id), _) => {
                Box::new(trees.flat_map(move |tree| tree.by_channel_and_partition(id)))
            }
            (.., Some(states)) if partition.is_none() => {
                return Box::new(states.into_iter().flat_map(|state| self.by_state(state)));
            }
            _ => Box::new(trees.flat_map(|tree| tree.groups())),
        };
        let groups = groups.filter(move |group| partition.is_none_or(|id| group.partition == id));
        if only_open {
            Box::new(groups.flat_map(Group::open))
        } else {
            Box::new(groups.flat_map(Group::iter))
        }
    }
}
