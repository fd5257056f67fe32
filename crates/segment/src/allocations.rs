//! Allocations and row counts of segments that are being written.

use segmeta_model::{
    Channel, PartitionId, SegmentId, SegmentLevel, SegmentState, Timestamp, UnixNanos,
};
use segmeta_store::{Handle, Record, Result, States};

use crate::tree::is_open;
use crate::{Activity, Allocation, Group, Segment, SegmentMemory, SegmentMeta, record};

/// The memory-only calls on segments that are being written.
///
/// Each takes the staging lock once, for any number of segments, and never waits for the store.
/// Each changes all of its segments or none. Do not call them inside a commit.
pub trait Allocations {
    /// Adds allocations. Their segments must be growing, both as stored and as staged.
    fn add_allocations(&self, allocations: &[Allocation]) -> Result<()>;

    /// Replaces the allocations of `segments` by `allocations`, which may name only those.
    fn set_allocations(&self, segments: &[SegmentId], allocations: &[Allocation]) -> Result<()>;

    /// Allocates `rows` to the oldest growing segment of a channel and partition that `has_room`
    /// accepts, given the rows that it already uses. Returns `None` if there is no such segment.
    fn allocate(
        &self,
        channel: &Channel,
        partition: PartitionId,
        rows: i64,
        expires: Timestamp,
        has_room: impl Fn(&Segment, i64) -> bool,
    ) -> Result<Option<Allocation>>;

    /// Removes the allocations of a channel that run out at or before `time`, and returns how many.
    fn expire_allocations(&self, channel: &Channel, time: Timestamp) -> Result<usize>;

    /// Treats every growing segment as allocated until `time`. A new owner calls this, since the
    /// allocations of the last one were never stored.
    fn assume_allocated_until(&self, time: Timestamp) -> Result<()>;

    /// Records how many rows each segment has received, and that they were written just now.
    /// Segments that are flushed or dropped by now are passed over.
    fn set_current_rows(&self, rows: &[(SegmentId, i64)]) -> Result<()>;

    /// Sets when these segments last received rows.
    fn set_last_written(&self, segments: &[SegmentId], time: UnixNanos) -> Result<()>;

    /// Sets when these segments were last handed out to be flushed.
    fn set_last_flushed(&self, segments: &[SegmentId], time: UnixNanos) -> Result<()>;

    /// The activity of a segment, if there is such a segment.
    fn activity(&self, segment: SegmentId) -> Option<Activity>;

    /// The segments of a channel that are still being written, with their activity.
    fn open_segments(&self, channel: &Channel) -> Vec<(Segment, Activity)>;
}

impl Allocations for Handle<SegmentMeta> {
    fn add_allocations(&self, allocations: &[Allocation]) -> Result<()> {
        self.with_memory(|memory, states| {
            for (position, allocation) in admit(memory, &states, allocations)? {
                memory.entries[position].allocate(*allocation);
            }
            Ok(())
        })
    }

    fn set_allocations(&self, segments: &[SegmentId], allocations: &[Allocation]) -> Result<()> {
        let is_parallel =
            segments.iter().copied().eq(allocations.iter().map(|allocation| allocation.segment));
        if !is_parallel {
            let listed: foldhash::HashSet<_> = segments.iter().collect();
            if let Some(stray) =
                allocations.iter().find(|allocation| !listed.contains(&allocation.segment))
            {
                return Err(record(stray.segment)
                    .invalid("it has an allocation but is not among the segments to set"));
            }
        }
        self.with_memory(|memory, states| {
            if !is_parallel {
                segments.iter().try_for_each(|id| states.staged.require(*id).map(drop))?;
            }
            let admitted = admit(memory, &states, allocations)?;
            memory.sets += 1;
            let (set, entries) = (memory.sets, &mut memory.entries);
            for (position, allocation) in admitted {
                let entry = &mut entries[position];
                entry.clear_once(set);
                entry.allocate(*allocation);
            }
            for id in segments.iter().filter(|_| !is_parallel) {
                entries.entry(*id).and_modify(|entry| entry.clear_once(set));
            }
            Ok(())
        })
    }

    fn allocate(
        &self,
        channel: &Channel,
        partition: PartitionId,
        rows: i64,
        expires: Timestamp,
        has_room: impl Fn(&Segment, i64) -> bool,
    ) -> Result<Option<Allocation>> {
        // Answering `None` would have the caller open a segment for nothing.
        check_rows(rows, || Record::new("channel", channel))?;
        self.with_memory(|memory, states| {
            let open = states
                .durable
                .healthy()
                .group(channel, partition)
                .into_iter()
                .flat_map(Group::open);
            let roomy = open.filter(|segment| {
                require_growing(&states, segment.id()).is_ok()
                    && has_room(segment, memory.used_rows(segment))
            });
            let Some(segment) = roomy.map(Segment::id).min() else { return Ok(None) };
            let allocation = Allocation { segment, rows, expires };
            memory.entry(segment).allocate(allocation);
            Ok(Some(allocation))
        })
    }

    fn expire_allocations(&self, channel: &Channel, time: Timestamp) -> Result<usize> {
        self.with_memory(|memory, states| {
            let open = states.durable.healthy().groups_by_channel(channel).flat_map(Group::open);
            let expire = |it: &Segment| Some(memory.entries.get_mut(&it.id())?.expire(time));
            Ok(open.filter_map(expire).sum())
        })
    }

    fn assume_allocated_until(&self, time: Timestamp) -> Result<()> {
        self.with_memory(|memory, states| {
            for id in states
                .durable
                .by_state(SegmentState::Growing)
                .map(Segment::id)
                .filter(|id| stays_open(&states, *id))
            {
                let activity = &mut memory.entry(id).activity;
                activity.last_expire_time = activity.last_expire_time.max(time);
            }
            Ok(())
        })
    }

    fn set_current_rows(&self, rows: &[(SegmentId, i64)]) -> Result<()> {
        if let Some((id, _)) = rows.iter().find(|(_, rows)| *rows < 0) {
            return Err(record(*id).invalid("a row count cannot be negative"));
        }
        note(self, rows.iter().copied(), |activity, rows, now| {
            (activity.current_rows, activity.last_written) = (rows, now)
        })
    }

    fn set_last_written(&self, segments: &[SegmentId], time: UnixNanos) -> Result<()> {
        note(self, segments.iter().map(|id| (*id, time)), |activity, time, _| {
            activity.last_written = time
        })
    }

    fn set_last_flushed(&self, segments: &[SegmentId], time: UnixNanos) -> Result<()> {
        note(self, segments.iter().map(|id| (*id, time)), |activity, time, _| {
            activity.last_flushed = time
        })
    }

    fn activity(&self, segment: SegmentId) -> Option<Activity> {
        self.read_memory(|memory, segments| {
            segments.get(segment).map(|segment| memory.activity_of(segment))
        })
    }

    fn open_segments(&self, channel: &Channel) -> Vec<(Segment, Activity)> {
        self.read_memory(|memory, segments| {
            let open = segments.healthy().groups_by_channel(channel).flat_map(Group::open);
            open.map(|segment| (segment.clone(), memory.activity_of(segment))).collect()
        })
    }
}

fn note<T>(
    segments: &Handle<SegmentMeta>,
    values: impl Iterator<Item = (SegmentId, T)> + Clone,
    set: impl Fn(&mut Activity, T, UnixNanos),
) -> Result<()> {
    segments.with_memory(|memory, states| {
        values.clone().try_for_each(|(id, _)| states.durable.require(id).map(drop))?;
        for (id, value) in values.filter(|(id, _)| stays_open(&states, *id)) {
            set(&mut memory.entry(id).activity, value, states.now);
        }
        Ok(())
    })
}

/// An entry made after its segment's closing commit was staged would never be removed.
fn stays_open(states: &States<'_, SegmentMeta>, id: SegmentId) -> bool {
    states.staged.get(id).is_some_and(is_open)
}

/// Checks all allocations, and pairs each with the position of its entry to spare a second lookup.
fn admit<'a>(
    memory: &mut SegmentMemory,
    states: &States<'_, SegmentMeta>,
    allocations: &'a [Allocation],
) -> Result<impl Iterator<Item = (usize, &'a Allocation)> + use<'a>> {
    let mut positions = Vec::with_capacity(allocations.len());
    for &Allocation { segment, rows, .. } in allocations {
        positions.push(match memory.entries.get_full(&segment) {
            Some((position, _, entry)) if rows > 0 && entry.takes_rows.get() => position,
            _ => {
                check_rows(rows, || record(segment))?;
                require_growing(states, segment)?;
                let entry = memory.entries.entry(segment);
                let position = entry.index();
                entry.or_default();
                position
            }
        });
    }
    Ok(positions.into_iter().zip(allocations))
}

fn check_rows(rows: i64, record: impl FnOnce() -> Record) -> Result<()> {
    if rows <= 0 {
        return Err(record().invalid("an allocation needs at least one row"));
    }
    Ok(())
}

fn require_growing(states: &States<'_, SegmentMeta>, id: SegmentId) -> Result<()> {
    let growing_in = |segments: &SegmentMeta| match segments.require(id)? {
        segment
            if segment.state() == SegmentState::Growing && segment.level() != SegmentLevel::L0 =>
        {
            Ok(())
        }
        segment => Err(record(id).conflict(format!(
            "it takes no rows, being {} at level {}",
            segment.state(),
            segment.level()
        ))),
    };
    growing_in(states.durable)?;
    if std::ptr::eq(states.staged, states.durable) { Ok(()) } else { growing_in(states.staged) }
}
