//! The ids under which unfinished tasks may be writing files.

use std::ops::Range;

use foldhash::HashMap;
use segmeta_model::CollectionId;

use crate::MetaSnapshot;
use crate::compaction::reserved_ids;

/// Each collection's ranges are sorted, and each end is the highest so far.
type Ranges = HashMap<CollectionId, Vec<Range<i64>>>;

/// Gathered when they are first asked about.
pub(super) struct Reservations<'a> {
    meta: &'a MetaSnapshot,
    ranges: Option<Ranges>,
}

impl<'a> Reservations<'a> {
    pub(super) fn new(meta: &'a MetaSnapshot) -> Self {
        Self { meta, ranges: None }
    }

    /// Whether an unfinished task of `collection` may use `id` for a segment or a log.
    pub(super) fn contains(&mut self, collection: CollectionId, id: i64) -> bool {
        let ranges = self.ranges.get_or_insert_with(|| gather(self.meta));
        let Some(ranges) = ranges.get(&collection) else { return false };
        let started = &ranges[..ranges.partition_point(|ids| ids.start <= id)];
        started.last().is_some_and(|ids| id < ids.end)
    }
}

fn gather(meta: &MetaSnapshot) -> Ranges {
    let mut gathered = Ranges::default();
    for task in meta.compactions.unfinished() {
        // A task without reserved ids takes any that it likes.
        let ids = Some(reserved_ids(task)).filter(|ids| !ids.is_empty());
        gathered.entry(task.collection_id).or_default().push(ids.unwrap_or(i64::MIN..i64::MAX));
    }
    for task in meta.stats_tasks.unfinished() {
        let id = task.target_segment_id.0;
        gathered.entry(task.collection_id).or_default().push(id..id.saturating_add(1));
    }
    for ranges in gathered.values_mut() {
        ranges.sort_unstable_by_key(|ids| ids.start);
        let mut highest = i64::MIN;
        for ids in ranges {
            highest = highest.max(ids.end);
            ids.end = highest;
        }
    }
    gathered
}
