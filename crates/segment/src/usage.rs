//! Row counts, sizes and quota totals, kept up to date with every change.

use std::hash::Hash;

use segmeta_model::{CollectionId, PartitionId, SegmentLevel};
use segmeta_store::CowMap;

use crate::Segment;

/// Totals over a set of segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// How many there are.
    pub segments: i64,
    /// Their rows, those of importing and invisible segments included.
    pub rows: i64,
    /// Their bytes in memory, as quotas count them: without importing segments.
    pub size: i64,
    /// The deletes that wait in level-zero segments, again without importing ones.
    pub level_zero_deletes: i64,
}

impl Usage {
    pub(crate) fn of(segment: &Segment) -> Self {
        let counts = !segment.is_importing();
        Self {
            segments: 1,
            rows: segment.rows(),
            size: if counts { segment.size() } else { 0 },
            level_zero_deletes: if counts && segment.level() == SegmentLevel::L0 {
                segment.deletes()
            } else {
                0
            },
        }
    }

    /// Adds `other` with a `sign` of 1, or takes it away with -1. Wrapping keeps the two exact
    /// opposites whatever is stored.
    pub(crate) fn shifted(self, other: Self, sign: i64) -> Self {
        let shift = |total: i64, part: i64| total.wrapping_add(part.wrapping_mul(sign));
        Self {
            segments: shift(self.segments, other.segments),
            rows: shift(self.rows, other.rows),
            size: shift(self.size, other.size),
            level_zero_deletes: shift(self.level_zero_deletes, other.level_zero_deletes),
        }
    }

    pub(crate) fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::default(), |total, part| total.shifted(part, 1))
    }
}

/// The usage of the healthy segments. The maps are flat so that a quota check reads them fast.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Usages {
    pub(crate) total: Usage,
    pub(crate) collections: CowMap<CollectionId, Usage>,
    pub(crate) partitions: CowMap<(CollectionId, PartitionId), Usage>,
}

impl Usages {
    /// From the usage of groups of segments; a partition may have several.
    pub(crate) fn of(groups: impl Iterator<Item = ((CollectionId, PartitionId), Usage)>) -> Self {
        let partitions = CowMap::from_groups(groups, |parts| Usage::sum(parts));
        let by_collection = partitions.iter().map(|((collection, _), usage)| (*collection, *usage));
        let collections = CowMap::from_groups(by_collection, |parts| Usage::sum(parts));
        Self { total: Usage::sum(collections.values().copied()), collections, partitions }
    }

    /// Replaces one version of a segment by another.
    pub(crate) fn replace(&mut self, old: Option<&Segment>, new: Option<&Segment>) {
        let usage = |segment: Option<&Segment>| {
            segment
                .filter(|segment| segment.state().is_healthy())
                .map(Usage::of)
                .unwrap_or_default()
        };
        let step = usage(new).shifted(usage(old), -1);
        if let Some(segment) = new.or(old).filter(|_| step != Usage::default()) {
            self.total = self.total.shifted(step, 1);
            shift(&mut self.collections, segment.collection(), step);
            shift(&mut self.partitions, (segment.collection(), segment.partition()), step);
        }
    }
}

fn shift<K: Hash + Eq + Clone>(usages: &mut CowMap<K, Usage>, key: K, step: Usage) {
    usages.modify(key, |usage| {
        *usage = usage.shifted(step, 1);
        usage.segments != 0
    });
}
