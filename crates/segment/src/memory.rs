//! What the owner knows of segments without storing it.

use std::cell::Cell;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::Mutex;
use segmeta_model::{SegmentId, Timestamp, UnixNanos};

use crate::Segment;

/// The memory-only state of all segments. See [`Allocations`](crate::Allocations) and
/// [`Claims`](crate::Claims).
#[derive(Debug, Default)]
pub struct SegmentMemory {
    /// Only for segments that are not yet flushed or dropped.
    pub(crate) entries: IndexMap<SegmentId, Entry, RandomState>,
    /// Counts the calls that have replaced allocations.
    pub(crate) sets: u64,
    /// Under a lock of its own, so that a claim can be dropped anywhere, even inside a commit.
    pub(crate) claimed: Arc<Mutex<HashSet<SegmentId>>>,
}

#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub(crate) activity: Activity,
    /// Set while the segment is known to be growing, as stored and as staged, which spares looking
    /// it up. Staging any other state clears it, whether or not that commit succeeds.
    pub(crate) takes_rows: Cell<bool>,
    cleared_in: u64,
    /// The rows of all allocations, so that making one does not cost a sum of the others.
    allocated_rows: i128,
}

/// A promise that a writer may send rows to a segment until a certain time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// The segment.
    pub segment: SegmentId,
    /// How many rows.
    pub rows: i64,
    /// When the promise runs out.
    pub expires: Timestamp,
}

/// What is going on in a segment that is still being written. It starts afresh with each owner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The allocations that have not been expired yet.
    pub allocations: Vec<Allocation>,
    /// When the latest allocation runs out. The segment's next write stores this.
    pub last_expire_time: Timestamp,
    /// The rows that it has received, flushed or not.
    pub current_rows: i64,
    /// When rows last arrived; zero if none have under this owner.
    pub last_written: UnixNanos,
    /// When it was last handed out to be flushed; zero if it never was under this owner.
    pub last_flushed: UnixNanos,
}

impl Activity {
    /// The rows that it has received or promised to take.
    pub fn used_rows(&self) -> i64 {
        self.allocations
            .iter()
            .map(|allocation| allocation.rows)
            .fold(self.current_rows, i64::saturating_add)
    }
}

impl Entry {
    /// Drops the allocations, unless call number `set` has done so. It may name a segment twice.
    pub(crate) fn clear_once(&mut self, set: u64) {
        if std::mem::replace(&mut self.cleared_in, set) != set {
            self.activity.allocations.clear();
            self.allocated_rows = 0;
        }
    }

    /// The caller has checked that the segment takes rows.
    pub(crate) fn allocate(&mut self, allocation: Allocation) {
        self.takes_rows.set(true);
        self.activity.last_expire_time = self.activity.last_expire_time.max(allocation.expires);
        self.activity.allocations.push(allocation);
        self.allocated_rows += i128::from(allocation.rows);
    }

    /// Drops the allocations that have run out at `time`, and returns how many.
    pub(crate) fn expire(&mut self, time: Timestamp) -> usize {
        let expired = self.activity.allocations.extract_if(.., |it| it.expires <= time);
        expired.inspect(|it| self.allocated_rows -= i128::from(it.rows)).count()
    }
}

impl SegmentMemory {
    /// The activity of `segment`, which is never behind its record.
    pub(crate) fn activity_of(&self, segment: &Segment) -> Activity {
        let mut activity =
            self.entries.get(&segment.id()).map(|entry| entry.activity.clone()).unwrap_or_default();
        activity.current_rows = activity.current_rows.max(segment.rows());
        activity.last_expire_time = activity.last_expire_time.max(segment.last_expire_time());
        activity
    }

    /// [`Activity::used_rows`] of that activity.
    pub(crate) fn used_rows(&self, segment: &Segment) -> i64 {
        self.entries.get(&segment.id()).map_or(segment.rows().max(0), |entry| {
            let received = entry.activity.current_rows.max(segment.rows());
            (entry.allocated_rows + i128::from(received)).try_into().unwrap_or(i64::MAX)
        })
    }

    pub(crate) fn entry(&mut self, id: SegmentId) -> &mut Entry {
        self.entries.entry(id).or_default()
    }
}
