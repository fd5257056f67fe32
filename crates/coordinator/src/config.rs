//! The coordinator's settings. The defaults are Milvus's.

use std::time::Duration;

const MIB: i64 = 1 << 20;
const HOUR: Duration = Duration::from_secs(3600);

/// The settings of a [`Meta`](crate::Meta).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// When segments are opened, sealed and flushed.
    pub ingest: IngestPolicy,
    /// How long garbage is kept.
    pub garbage: GarbagePolicy,
}

/// When segments are opened, sealed and flushed.
#[derive(Clone, Debug, PartialEq)]
pub struct IngestPolicy {
    /// The size from which a segment's capacity in rows is estimated. 1,024 MiB.
    pub segment_bytes: i64,
    /// The share of its capacity past which a segment takes no more rows and is sealed. 0.12.
    pub seal_proportion: f64,
    /// How long an allocation holds. 2 s.
    pub allocation_lease: Duration,
    /// A segment whose first field has this many logs is sealed. 32.
    pub max_logs: usize,
    /// A segment is sealed this long after its last allocation. 24 h.
    pub max_lifetime: Duration,
    /// A segment that gets no rows for this long is sealed, unless it is small. 10 min.
    pub max_idle: Duration,
    /// What counts as small for that. 16 MiB.
    pub min_idle_bytes: i64,
    /// Once a channel's growing segments hold this much, the largest is sealed. 4,096 MiB.
    pub max_growing_bytes: i64,
    /// How long before a sealed segment is handed out to be flushed again. 2 s.
    pub flush_interval: Duration,
}

impl Default for IngestPolicy {
    fn default() -> Self {
        Self {
            segment_bytes: 1024 * MIB,
            seal_proportion: 0.12,
            allocation_lease: Duration::from_secs(2),
            max_logs: 32,
            max_lifetime: 24 * HOUR,
            max_idle: Duration::from_secs(600),
            min_idle_bytes: 16 * MIB,
            max_growing_bytes: 4096 * MIB,
            flush_interval: Duration::from_secs(2),
        }
    }
}

/// How long garbage is kept, and how it is worked off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GarbagePolicy {
    /// How long readers get to let go of a dropped segment, and a disowned worker to stop
    /// writing. 3 h.
    pub grace: Duration,
    /// How long the record of an ended task stays. 24 h.
    pub task_retention: Duration,
    /// How old an unreferenced file must be for a sweep to take it. 24 h.
    pub sweep_age: Duration,
    /// The most records that one commit removes. 1,000.
    pub batch: usize,
}

impl Default for GarbagePolicy {
    fn default() -> Self {
        Self { grace: 3 * HOUR, task_retention: 24 * HOUR, sweep_age: 24 * HOUR, batch: 1000 }
    }
}
