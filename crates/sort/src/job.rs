//! What a rewrite is given and what it gives back.

use std::num::NonZero;
use std::ops::Range;
use std::time::Duration;

use segmeta_binlog::Codec;
use segmeta_coordinator::Output;
use segmeta_model::{CollectionSchema, SegmentInfo, Timestamp};

use crate::Phase;

/// How a [`Sorter`](crate::Sorter) works. None of it changes which rows come out.
#[derive(Clone, Debug)]
pub struct Options {
    /// The bytes that one job may hold, judged by the sizes in the metadata. With less than the
    /// inputs' uncompressed size, it takes several passes.
    ///
    /// The default is 1.2 times that size plus 128 MiB, or the least that will do if that is more,
    /// as it is when most of a large segment is in one version 1 file.
    pub memory: Option<usize>,
    /// How many threads decode, sort and encode for one job. The default is one for each core.
    pub threads: NonZero<usize>,
    /// The uncompressed size of a batch, over all fields. A wider row gets a batch to itself. The
    /// default is 64 MiB. Column groups are read in spans of a quarter of this.
    pub batch_bytes: usize,
    /// Whether to compress the insert logs.
    pub codec: Codec,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory: None,
            threads: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            batch_bytes: 64 << 20,
            codec: Codec::Auto,
        }
    }
}

/// One rewrite of files.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The fields to write. Its `properties` may name a `ttl_field`.
    pub schema: CollectionSchema,
    /// Segments of one partition, with their logs. Each one's deletes apply to its own rows.
    pub inputs: Vec<SegmentInfo>,
    /// Ids for the new segments and logs, which nothing else may use.
    pub ids: Range<i64>,
    /// Rows older than this are dropped. Zero turns that off, as it does in Milvus.
    pub ttl: Option<Duration>,
    /// The time by which rows expire.
    pub now: Timestamp,
    /// The most uncompressed bytes in an output. Without it there is exactly one.
    pub max_output_bytes: Option<usize>,
}

/// A finished rewrite.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The new segments, in key order. If no row is left, there is one, without rows or files.
    pub outputs: Vec<Output>,
    /// What it took.
    pub report: Report,
}

/// What a rewrite did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The inputs' rows.
    pub rows_in: u64,
    /// The outputs' rows.
    pub rows_out: u64,
    /// Rows that a delete removed.
    pub rows_deleted: u64,
    /// Other rows that had expired.
    pub rows_expired: u64,
    /// Stored bytes that were downloaded.
    pub bytes_read: u64,
    /// Stored bytes that were uploaded.
    pub bytes_written: u64,
    /// How often the most-read insert log was read: 1 if all fitted in memory.
    pub passes: usize,
    /// The time in each phase, which adds up to the whole.
    pub phases: Vec<(Phase, Duration)>,
}

impl Report {
    /// The time from start to finish.
    pub fn elapsed(&self) -> Duration {
        self.phases.iter().map(|(_, time)| *time).sum()
    }

    pub(crate) fn add_time(&mut self, phase: Phase, time: Duration) {
        match self.phases.iter_mut().find(|(known, _)| *known == phase) {
            Some((_, total)) => *total += time,
            None => self.phases.push((phase, time)),
        }
    }
}
