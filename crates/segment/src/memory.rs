//! What the owner knows of segments without storing it.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use segmeta_model::{SegmentId, Timestamp, UnixNanos};

use crate::Segment;

/// The memory-only state of all segments. See [`Allocations`](crate::Allocations) and
/// [`Claims`](crate::Claims).
#[derive(Debug, Default)]
pub struct SegmentMemory {
    /// Only for segments that are not yet flushed or dropped.
    pub(crate) activity: HashMap<SegmentId, Activity>,
    /// Under a lock of its own, so that a claim can be dropped anywhere, even inside a commit.
    pub(crate) claimed: Arc<Mutex<HashSet<SegmentId>>>,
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

    pub(crate) fn allocate(&mut self, allocation: Allocation) {
        self.last_expire_time = self.last_expire_time.max(allocation.expires);
        self.allocations.push(allocation);
    }
}

impl SegmentMemory {
    /// The activity of `segment`, which is never behind its record.
    pub(crate) fn activity_of(&self, segment: &Segment) -> Activity {
        let mut activity = self.activity.get(&segment.id()).cloned().unwrap_or_default();
        activity.current_rows = activity.current_rows.max(segment.rows());
        activity.last_expire_time = activity.last_expire_time.max(segment.last_expire_time());
        activity
    }

    pub(crate) fn entry(&mut self, id: SegmentId) -> &mut Activity {
        self.activity.entry(id).or_default()
    }
}
