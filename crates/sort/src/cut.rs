//! Cuts the ordered rows into segments and batches, and gives everything its id.

use std::ops::{Range, RangeInclusive};

use segmeta_binlog::Column;
use segmeta_model::{LogId, SegmentId, Timestamp};
use segmeta_segment::SegmentKey;

use crate::layout::Layout;
use crate::{Error, Result};

/// The rows of one file of every group.
pub(crate) struct Batch {
    /// Its place in [`Cuts::segments`].
    pub(crate) segment: usize,
    /// The id of the first group's file, which those of the others follow.
    pub(crate) log: LogId,
    /// Places in [`Cuts::order`].
    pub(crate) places: Range<usize>,
    pub(crate) times: RangeInclusive<Timestamp>,
    /// The bytes of its values of variable width.
    pub(crate) variable_bytes: usize,
}

pub(crate) struct NewSegment {
    pub(crate) key: SegmentKey,
    /// The id of its key statistics, which those of its BM25 statistics follow.
    pub(crate) stats: LogId,
    pub(crate) places: Range<usize>,
}

pub(crate) struct Cuts {
    pub(crate) order: Vec<u32>,
    pub(crate) segments: Vec<NewSegment>,
    pub(crate) batches: Vec<Batch>,
}

pub(crate) struct Cutter {
    pub(crate) ids: Range<i64>,
    pub(crate) batch_bytes: usize,
    pub(crate) segment_bytes: usize,
}

impl Cutter {
    pub(crate) fn cut(
        mut self,
        layout: &Layout,
        order: Vec<u32>,
        sizes: &[u32],
        times: &Column,
    ) -> Result<Cuts> {
        // Log id 1 would mark the statistics as a compound log.
        self.ids.start = self.ids.start.max(2);
        let fixed = layout.schema.fixed_bytes(0..layout.schema.slots.len());
        let size = |row: &u32| sizes[*row as usize] as usize;
        let split = |places: Range<usize>, limit| {
            runs(places.start, order[places].iter().map(|row| fixed + size(row)), limit)
        };
        let mut parts = split(0..order.len(), self.segment_bytes);
        if parts.is_empty() {
            parts.push(0..0);
        }
        let (mut segments, mut batches) = (Vec::new(), Vec::new());
        for places in parts {
            let key = SegmentKey { segment: SegmentId(self.take(1)?), ..layout.inputs[0].key };
            for places in split(places.clone(), self.batch_bytes) {
                let rows = &order[places.clone()];
                let times = rows
                    .iter()
                    .filter_map(|row| times.int64(*row as usize))
                    .map(|time| time as u64);
                let (first, last) = times
                    .fold((u64::MAX, 0), |(first, last), time| (time.min(first), time.max(last)));
                batches.push(Batch {
                    segment: segments.len(),
                    log: LogId(self.take(layout.groups.len())?),
                    times: Timestamp(first)..=Timestamp(last),
                    variable_bytes: rows.iter().map(size).sum(),
                    places,
                });
            }
            segments.push(NewSegment {
                key,
                stats: LogId(self.take(layout.schema.stats_files())?),
                places,
            });
        }
        Ok(Cuts { order, segments, batches })
    }

    /// The first of `count` consecutive ids.
    fn take(&mut self, count: usize) -> Result<i64> {
        let first = self.ids.start;
        self.ids.nth(count - 1).map(|_| first).ok_or(Error::OutOfIds)
    }
}

/// Splits items, numbered from `first`, into runs of one item or of at most `limit` bytes.
pub(crate) fn runs(
    first: usize,
    sizes: impl Iterator<Item = usize>,
    limit: usize,
) -> Vec<Range<usize>> {
    let (mut runs, mut bytes) = (Vec::<Range<usize>>::new(), 0usize);
    for (place, size) in (first..).zip(sizes) {
        bytes = bytes.saturating_add(size);
        match runs.last_mut() {
            Some(run) if bytes <= limit => run.end += 1,
            _ => {
                runs.push(place..place + 1);
                bytes = size;
            }
        }
    }
    runs
}
