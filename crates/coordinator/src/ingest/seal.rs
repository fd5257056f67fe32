//! Closing segments to new rows, and handing them out to be flushed.

use std::hash::BuildHasher;

use segmeta_collection::CollectionMeta;
use segmeta_model::{
    Channel, CollectionId, SegmentId, SegmentLevel, SegmentState, Timestamp, UnixNanos,
};
use segmeta_segment::{Activity, Allocations, Filter, Group, Segment, SegmentEditor, SegmentMeta};
use segmeta_store::{Record, Result};

use crate::{IngestPolicy, Meta, segment_record};

/// What a [`Meta::tick`] decided. Each list is in the order of the ids.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tick {
    /// The segments that a seal policy has just closed.
    pub sealed: Vec<SegmentId>,
    /// The sealed segments that have all their rows: the worker should flush them for good.
    pub flushable: Vec<SegmentId>,
    /// The sealed segments that never got a row, and are now dropped.
    pub dropped: Vec<SegmentId>,
}

impl Meta {
    /// Takes a worker's word that it has read `channel` up to `time`, and that `rows` counts the
    /// rows of **every** unflushed segment for which it has seen any. A segment counts until its
    /// final report has been acknowledged.
    ///
    /// This expires allocations, applies the seal policies, and says what to flush. The counts come
    /// with the time because a sealed segment without rows is dropped. It waits for the store only
    /// if it seals or drops.
    pub async fn tick(
        &self,
        channel: &Channel,
        time: Timestamp,
        rows: &[(SegmentId, i64)],
    ) -> Result<Tick> {
        if self.collections.snapshot().by_channel(channel).is_none() {
            return Err(Record::new("channel", channel).not_found());
        }
        self.note_rows(channel, rows)?;
        self.segments.expire_allocations(channel, time)?;

        let (policy, now) = (&self.config.ingest, self.store().now());
        let mut open = self.takers_of_rows(channel);
        let mut tick = Tick { sealed: policy.due_for_sealing(&open, time, now), ..Tick::default() };
        let is_empty = |segment: &Segment, activity: &Activity| {
            has_all_rows(segment, activity, time) && activity.current_rows == 0
        };
        let is_flushing = |segment: &Segment| segment.state() == SegmentState::Flushing;
        if !tick.sealed.is_empty()
            || open
                .iter()
                .any(|(segment, activity)| is_flushing(segment) || is_empty(segment, activity))
        {
            let close = |segments: &mut SegmentEditor<'_>| {
                tick.sealed.retain(|id| {
                    segments
                        .get(*id)
                        .is_some_and(|segment| segment.state() == SegmentState::Growing)
                });
                tick.sealed.iter().try_for_each(|id| segments.seal(*id))?;
                for segment in open.iter().filter_map(|(segment, _)| segments.get(segment.id())) {
                    if is_empty(segment, &segments.activity(segment.id())?) {
                        tick.dropped.push(segment.id());
                    }
                }
                // Milvus passes through this state after the final report, and may have stopped in it.
                let flushing =
                    Filter::new().channel(channel.clone()).states([SegmentState::Flushing]);
                segments.update_where(&flushing, |info| info.state = SegmentState::Flushed)?;
                segments.drop_segments(&tick.dropped)
            };
            self.segments.commit(close).await?;
            open = self.takers_of_rows(channel);
        }
        let is_due = |activity: &Activity| {
            activity.current_rows > 0 && now.since(activity.last_flushed) >= policy.flush_interval
        };
        let flushable = open.iter().filter(|(segment, activity)| {
            has_all_rows(segment, activity, time) && is_due(activity)
        });
        tick.flushable = flushable.map(|(segment, _)| segment.id()).collect();
        self.segments.set_last_flushed(&tick.flushable, now)?;
        Ok(tick)
    }

    /// Seals every growing segment of a collection, as a user's flush does. Returns all its
    /// segments that are sealed and still to be flushed, in the order of their ids.
    pub async fn seal_collection(&self, collection: CollectionId) -> Result<Vec<SegmentId>> {
        self.store()
            .commit(|tx| {
                tx.get::<CollectionMeta>()?.require(collection)?;
                let mut segments = tx.edit::<SegmentMeta>()?;
                let open = segments.by_channel_and_partition(collection).flat_map(Group::open);
                let unflushed = open.filter(|segment| {
                    matches!(segment.state(), SegmentState::Growing | SegmentState::Sealed)
                        && takes_rows(segment)
                });
                let mut ids: Vec<SegmentId> = unflushed.map(Segment::id).collect();
                ids.sort();
                ids.iter().try_for_each(|id| segments.seal(*id))?;
                Ok(ids)
            })
            .await
    }

    /// Records the counts that have risen, so that a repeated one does not end a segment's idleness.
    fn note_rows(&self, channel: &Channel, rows: &[(SegmentId, i64)]) -> Result<()> {
        let segments = self.segments.snapshot();
        let mut risen = Vec::new();
        for &(id, count) in rows {
            if segments.require(id)?.channel() != channel || count < 0 {
                return Err(segment_record(id)
                    .invalid("it is on another channel, or its row count is negative"));
            }
            if self.segments.activity(id).is_some_and(|activity| count > activity.current_rows) {
                risen.push((id, count));
            }
        }
        self.segments.set_current_rows(&risen)
    }

    fn takers_of_rows(&self, channel: &Channel) -> Vec<(Segment, Activity)> {
        let mut open = self.segments.open_segments(channel);
        open.retain(|(segment, _)| takes_rows(segment));
        open.sort_by_key(|(segment, _)| segment.id());
        open
    }
}

fn takes_rows(segment: &Segment) -> bool {
    segment.level() != SegmentLevel::L0 && !segment.is_importing()
}

fn has_all_rows(segment: &Segment, activity: &Activity, time: Timestamp) -> bool {
    segment.state() == SegmentState::Sealed && activity.last_expire_time <= time
}

impl IngestPolicy {
    fn due_for_sealing(
        &self,
        open: &[(Segment, Activity)],
        time: Timestamp,
        now: UnixNanos,
    ) -> Vec<SegmentId> {
        let growing =
            || open.iter().filter(|(segment, _)| segment.state() == SegmentState::Growing);
        let total = growing().map(|(segment, _)| segment.size()).fold(0, i64::saturating_add);
        let largest = growing()
            .map(|(segment, _)| (segment.size(), segment.id()))
            .max()
            .filter(|_| total >= self.max_growing_bytes);
        let due = growing().filter(|(segment, activity)| {
            largest.is_some_and(|(_, id)| id == segment.id())
                || self.is_due(segment, activity, time, now)
        });
        due.map(|(segment, _)| segment.id()).collect()
    }

    fn is_due(
        &self,
        segment: &Segment,
        activity: &Activity,
        time: Timestamp,
        now: UnixNanos,
    ) -> bool {
        // A segment that was opened a moment ago has no expiry yet, but its id tells its age.
        let last_allocated = activity.last_expire_time.max(Timestamp(segment.id().0 as u64));
        let is_old = time >= last_allocated.plus(self.max_lifetime);
        // A streaming node sizes its own segments, and leaves their capacity at zero.
        let filled = if segment.max_rows() > 0 {
            activity.current_rows as f64 / segment.max_rows() as f64
        } else {
            0.0
        };
        // Between 0.9 and 1, so that shards which fill alike do not all flush at once.
        let jitter = 1.0
            - (foldhash::quality::FixedState::default().hash_one(segment.id()) % 100) as f64
                / 1000.0;
        let is_full = filled > 0.0 && filled >= self.seal_proportion * jitter;
        let is_idle = now.since(activity.last_written) > self.max_idle
            && filled > self.min_idle_bytes as f64 / self.segment_bytes as f64;
        let has_many_logs = || {
            segment.file_count() as usize >= self.max_logs
                && segment
                    .logs()
                    .insert
                    .first()
                    .is_some_and(|list| list.binlogs.len() >= self.max_logs)
        };
        is_old || is_full || is_idle || has_many_logs()
    }
}
