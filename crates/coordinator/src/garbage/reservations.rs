//! The ids under which unfinished tasks may be writing files.

use std::ops::Range;

use foldhash::HashMap;
use segmeta_model::CollectionId;

use crate::MetaSnapshot;
use crate::compaction::reserved_ids;

/// Gathered once for each collection that is asked about.
pub(super) struct Reservations<'a> {
    meta: &'a MetaSnapshot,
    /// Sorted, and each end is the highest so far.
    ranges: HashMap<CollectionId, Vec<Range<i64>>>,
}

impl<'a> Reservations<'a> {
    pub(super) fn new(meta: &'a MetaSnapshot) -> Self {
        Self { meta, ranges: HashMap::default() }
    }

    /// Whether an unfinished task of `collection` may use `id` for a segment or a log.
    pub(super) fn contains(&mut self, collection: CollectionId, id: i64) -> bool {
        let ranges = self.ranges.entry(collection).or_insert_with(|| gather(self.meta, collection));
        let started = &ranges[..ranges.partition_point(|ids| ids.start <= id)];
        started.last().is_some_and(|ids| id < ids.end)
    }
}

fn gather(meta: &MetaSnapshot, collection: CollectionId) -> Vec<Range<i64>> {
    let compactions =
        meta.compactions.by_collection(collection).filter(|task| !task.state.has_ended());
    let stats_tasks =
        meta.stats_tasks.by_collection(collection).filter(|task| !task.state.has_ended());
    let mut ranges: Vec<_> = compactions
        .map(reserved_ids)
        // A task without reserved ids takes any that it likes.
        .map(|ids| if ids.is_empty() { i64::MIN..i64::MAX } else { ids })
        .chain(stats_tasks.map(|task| task.target_segment_id.0).map(|id| id..id.saturating_add(1)))
        .collect();
    ranges.sort_unstable_by_key(|ids| ids.start);
    let mut highest = i64::MIN;
    for ids in &mut ranges {
        highest = highest.max(ids.end);
        ids.end = highest;
    }
    ranges
}
