//! Ids and timestamps that never repeat, across restarts and Milvus's turns.
//!
//! Both are cut from windows of time. A window is stored as its end before anything in it is
//! handed out, and whoever comes next, segmeta or Milvus, starts after that.

use std::ops::Range;

use segmeta_model::{Timestamp, UnixNanos};
use segmeta_segment::{LogKind, Segment};
use segmeta_store::{Order, Record, Result};

use crate::marks::{ID_MARK, Marks, TIMESTAMP_MARK, Windows};
use crate::{Meta, MetaSnapshot};

/// Milvus's window too. It holds 786,432,000 values.
const WINDOW_MILLIS: u64 = 3000;
pub(crate) const MAX_IDS_AT_ONCE: usize = 1 << 29;

#[derive(Clone, Copy)]
enum Sequence {
    Ids,
    Timestamps,
}

impl Meta {
    /// A new id of any kind. All kinds share one sequence.
    pub async fn allocate_id<Id: From<i64>>(&self) -> Result<Id> {
        Ok(self.allocate_ids(1).await?.start.into())
    }

    /// A run of `count` new ids, at most 2^29. It waits for the store only when its window is used up.
    pub async fn allocate_ids(&self, count: usize) -> Result<Range<i64>> {
        if count > MAX_IDS_AT_ONCE {
            return Err(Record::new("id count", count)
                .invalid(format!("at most {MAX_IDS_AT_ONCE} are handed out at once")));
        }
        let start = self.take(Sequence::Ids, count as u64).await?.0 as i64;
        Ok(start..start + count as i64)
    }

    /// A timestamp later than every earlier one, and no earlier than the clock. It waits for the
    /// store at most once in three seconds.
    pub async fn timestamp(&self) -> Result<Timestamp> {
        self.take(Sequence::Timestamps, 1).await
    }

    async fn take(&self, sequence: Sequence, count: u64) -> Result<Timestamp> {
        let from_window = || {
            self.marks.with_memory(|windows, states| {
                let window = sequence.window(windows);
                let start = match sequence {
                    Sequence::Ids => window.start,
                    Sequence::Timestamps => window.start.max(states.now.timestamp()),
                };
                let end = Timestamp(start.0.saturating_add(count));
                Ok((end < window.end).then(|| {
                    window.start = end;
                    start
                }))
            })
        };
        if let Some(start) = from_window()? {
            return Ok(start);
        }
        let _alone = self.renewing.lock().await;
        loop {
            match from_window()? {
                Some(start) => return Ok(start),
                None => self.renew(sequence).await?,
            }
        }
    }

    async fn renew(&self, sequence: Sequence) -> Result<()> {
        // Milvus never renews its id mark, so its ids can pass it. A mark may also be missing.
        let is_first = self
            .marks
            .with_memory(|windows, _| Ok(sequence.window(windows).end == Timestamp(0)))?;
        let seen = if is_first { sequence.largest_in(&self.snapshot()) } else { Timestamp(0) };
        self.marks
            .commit(|marks| {
                let (key, mark) = sequence.mark(marks);
                let start =
                    marks.now().timestamp().millis().max(mark.timestamp().max(seen).millis() + 1);
                let end = start + WINDOW_MILLIS;
                // Milvus reads the mark as a signed number.
                let nanos = (end as i64).checked_mul(1_000_000).ok_or_else(|| {
                    Record::new("key", key)
                        .conflict("a stored id or time is too large to go on from")
                })?;
                marks.when_durable(move |windows| {
                    *sequence.window(windows) =
                        Timestamp::from_millis(start)..Timestamp::from_millis(end)
                });
                marks.write(Order::Dependency, key.into(), Some(nanos.to_be_bytes().into()))
            })
            .await
    }
}

impl Sequence {
    fn window(self, windows: &mut Windows) -> &mut Range<Timestamp> {
        match self {
            Self::Ids => &mut windows.ids,
            Self::Timestamps => &mut windows.timestamps,
        }
    }

    fn mark(self, marks: &Marks) -> (&'static str, UnixNanos) {
        match self {
            Self::Ids => (ID_MARK, marks.ids()),
            Self::Timestamps => (TIMESTAMP_MARK, marks.timestamps()),
        }
    }

    fn largest_in(self, meta: &MetaSnapshot) -> Timestamp {
        match self {
            Self::Ids => Timestamp(largest_id(meta).max(0) as u64),
            Self::Timestamps => {
                let positions = meta.segments.iter().filter_map(Segment::dml_time);
                let times =
                    positions.chain(meta.channels.checkpoints().map(|position| position.timestamp));
                times.filter(|time| *time != Timestamp::MAX).max().unwrap_or_default()
            }
        }
    }
}

fn largest_id(meta: &MetaSnapshot) -> i64 {
    let logs = |segment: &Segment| {
        LogKind::ALL
            .map(|kind| segment.files(kind).iter().map(|log| log.log_id.0).max().unwrap_or(0))
    };
    let segments =
        meta.segments.iter().flat_map(|segment| logs(segment).into_iter().chain([segment.id().0]));
    let compactions = meta.compactions.iter().flat_map(|task| {
        let reserved = task.pre_allocated_segment_ids.as_ref().map_or(0, |ids| ids.end);
        [task.plan_id.0, task.trigger_id.0, task.analyze_task_id.0, reserved]
    });
    let collections = meta.collections.iter().flat_map(|collection| {
        collection.partitions().map(|partition| partition.partition_id.0).chain([collection.id().0])
    });
    segments
        .chain(compactions)
        .chain(collections)
        .chain(meta.segments.orphan_logs().map(|(key, _)| key.segment.0))
        .chain(meta.collections.databases().map(|database| database.id.0))
        .chain(meta.indexes.definitions().map(|definition| definition.index_info.index_id.0))
        .chain(meta.indexes.builds().map(|build| build.build_id.0))
        .chain(meta.analyze_tasks.iter().map(|task| task.task_id.0))
        .chain(meta.stats_tasks.iter().flat_map(|task| [task.task_id.0, task.target_segment_id.0]))
        .chain(meta.partition_stats.iter().map(|stats| stats.version.0))
        .max()
        .unwrap_or(0)
}
