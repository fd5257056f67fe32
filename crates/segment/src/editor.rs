//! The updates.

mod flush;
mod rules;
mod save;

use std::ops::Deref;

use segmeta_model::{
    Channel, CollectionId, MsgPosition, PartitionId, PlanId, SegmentId, SegmentInfo, SegmentLevel,
    SegmentState,
};
use segmeta_store::{Edit, Result};

pub use flush::{FlushReport, FlushStage};

use crate::{Activity, Filter, Logs, Segment, SegmentKey, SegmentMeta, record};

/// Updates segments inside a commit. It dereferences to the state as changed so far.
///
/// A call that fails changes nothing. A call that changes nothing writes nothing.
pub struct SegmentEditor<'a>(pub(crate) Edit<'a, SegmentMeta>);

impl SegmentEditor<'_> {
    /// Stores a new segment with the log lists in `info`. Adding it again changes nothing,
    /// however far it has got.
    pub fn add(&mut self, mut info: SegmentInfo) -> Result<()> {
        if let Some(stored) = self.get(info.id) {
            let is_repeat = stored.key() == SegmentKey::of(&info)
                && *stored.channel() == info.insert_channel
                && stored.parents() == info.compaction_from;
            return if is_repeat {
                Ok(())
            } else {
                Err(record(info.id).conflict("its id is in use for another segment"))
            };
        }
        let logs = checked(info.id, Logs::take_from(&mut info))?.not_in(&Logs::default());
        rules::check_new(self, &info)?;
        info.insert_channel = self.intern(&info.insert_channel);
        self.save(None, info, Some(logs))
    }

    /// Stores an empty, flushed level-zero segment, unless it exists.
    pub fn add_level_zero(
        &mut self,
        id: SegmentId,
        collection: CollectionId,
        partition: PartitionId,
        channel: impl Into<Channel>,
    ) -> Result<()> {
        if self.get(id).is_some_and(|segment| segment.level() != SegmentLevel::L0) {
            return Err(record(id).conflict("it is not at level zero"));
        }
        let info = SegmentInfo::growing(id, collection, partition, channel);
        self.add(SegmentInfo { state: SegmentState::Flushed, level: SegmentLevel::L0, ..info })
    }

    /// Changes any fields of a segment's record, which `change` gets without log lists.
    ///
    /// The ids, channel and parents must stay, the state must take a legal step, and the dml
    /// position must not go back. As in Milvus, insert logs overrule the row count.
    pub fn update(&mut self, id: SegmentId, change: impl FnOnce(&mut SegmentInfo)) -> Result<()> {
        self.rewrite(id, None, change)
    }

    /// Checks that each of `ids` exists and passes `filter`. Put it before the updates that
    /// depend on it: nothing can come between them.
    pub fn ensure(&self, ids: &[SegmentId], filter: &Filter) -> Result<()> {
        ids.iter().try_for_each(|&id| match self.require(id)? {
            segment if filter.accepts(segment) => Ok(()),
            _ => Err(record(id).conflict("it does not meet the condition")),
        })
    }

    /// Applies `change` to every segment that `filter` accepts, and returns their ids.
    pub fn update_where(
        &mut self,
        filter: &Filter,
        mut change: impl FnMut(&mut SegmentInfo),
    ) -> Result<Vec<SegmentId>> {
        let ids: Vec<SegmentId> = self.select(filter).map(Segment::id).collect();
        self.each(&ids, |editor, &id| editor.update(id, &mut change))?;
        Ok(ids)
    }

    /// Moves a segment forwards along growing, sealed, flushing and flushed, from importing to
    /// flushed, or from any of these to dropped, which records the time.
    pub fn set_state(&mut self, id: SegmentId, state: SegmentState) -> Result<()> {
        self.update(id, |info| info.state = state)
    }

    /// Closes a growing segment to new rows. One that is being flushed, or has been, stays so.
    pub fn seal(&mut self, id: SegmentId) -> Result<()> {
        if self.require(id)?.state().is_flush_state() {
            return Ok(());
        }
        self.set_state(id, SegmentState::Sealed)
    }

    /// Marks segments as dropped. Their records stay until they are [removed](Self::remove).
    pub fn drop_segments(&mut self, ids: &[SegmentId]) -> Result<()> {
        self.each(ids, |editor, &id| editor.set_state(id, SegmentState::Dropped))
    }

    /// Drops every healthy segment that `filter` accepts, such as all of a channel, and returns
    /// their ids.
    pub fn drop_where(&mut self, filter: Filter) -> Result<Vec<SegmentId>> {
        self.update_where(&filter.healthy(), |info| info.state = SegmentState::Dropped)
    }

    /// Drops the inputs of a compaction and marks them as compacted. No [`Claim`](crate::Claim)
    /// may hold them.
    pub fn retire(&mut self, ids: &[SegmentId]) -> Result<()> {
        self.each(ids, |editor, &id| {
            editor.require_unclaimed(id)?;
            match editor.require(id)? {
                segment if segment.is_compacted() => Ok(()),
                segment if segment.state().is_flush_state() => editor.update(id, |info| {
                    (info.state, info.compacted) = (SegmentState::Dropped, true)
                }),
                segment => Err(record(id).illegal(segment.state(), "compacted")),
            }
        })
    }

    /// Drops a segment that is being flushed, or has been, without a row. Level zero is exempt.
    pub fn drop_if_empty(&mut self, id: SegmentId) -> Result<()> {
        let segment = self.require(id)?;
        if segment.state().is_flush_state()
            && segment.rows() == 0
            && segment.level() != SegmentLevel::L0
        {
            return self.set_state(id, SegmentState::Dropped);
        }
        Ok(())
    }

    /// Sets the level, and remembers the old one for [`revert_level`](Self::revert_level).
    pub fn set_level(&mut self, id: SegmentId, level: SegmentLevel) -> Result<()> {
        self.update(id, |info| replace_undoably(&mut info.level, &mut info.last_level, level))
    }

    /// Goes back to the remembered level, unless that is the legacy one, which also means none.
    pub fn revert_level(&mut self, id: SegmentId) -> Result<()> {
        self.update(id, |info| {
            if info.last_level != SegmentLevel::Legacy {
                info.level = info.last_level;
            }
        })
    }

    /// Sets the partition stats version, and remembers the old one.
    pub fn set_stats_version(&mut self, id: SegmentId, version: PlanId) -> Result<()> {
        self.update(id, |info| {
            replace_undoably(
                &mut info.partition_stats_version,
                &mut info.last_partition_stats_version,
                version,
            )
        })
    }

    /// Goes back to the remembered partition stats version.
    pub fn revert_stats_version(&mut self, id: SegmentId) -> Result<()> {
        self.update(id, |info| info.partition_stats_version = info.last_partition_stats_version)
    }

    /// Sets the row count and the capacity of an imported segment.
    pub fn set_imported_rows(&mut self, id: SegmentId, rows: i64) -> Result<()> {
        self.update(id, |info| (info.num_of_rows, info.max_row_num) = (rows, rows))
    }

    /// Sets where segments begin in the queue. Workers send these in bulk and late, so segments
    /// that are gone and positions without an offset are passed over.
    pub fn set_start_positions(&mut self, positions: &[(SegmentId, MsgPosition)]) -> Result<()> {
        self.each(positions, |editor, (id, position)| match editor.get(*id) {
            Some(_) if position.is_seekable() => {
                editor.update(*id, |info| info.start_position = Some(position.clone()))
            }
            _ => Ok(()),
        })
    }

    /// Records that a segment holds `rows` up to `position`, if that is later than its dml position.
    pub fn advance(&mut self, id: SegmentId, position: MsgPosition, rows: i64) -> Result<()> {
        rules::check_position(id, &position)?;
        if self.require(id)?.dml_time() >= Some(position.timestamp) {
            return Ok(());
        }
        self.update(id, |info| (info.dml_position, info.num_of_rows) = (Some(position), rows))
    }

    /// Appends those of `logs` that the segment does not list yet.
    pub fn add_logs(&mut self, id: SegmentId, logs: Logs) -> Result<()> {
        let known = self.require(id)?.logs();
        let fresh = checked(id, logs)?.not_in(&known);
        self.rewrite(id, (!fresh.is_empty()).then(|| known.joined(fresh)), |_| ())
    }

    /// Replaces all log lists, and deletes the keys of those that go.
    pub fn replace_logs(&mut self, id: SegmentId, logs: Logs) -> Result<()> {
        let logs = checked(id, logs)?.not_in(&Logs::default());
        let differs = logs != self.require(id)?.logs();
        self.rewrite(id, differs.then_some(logs), |_| ())
    }

    /// Deletes a segment in any state, with all its keys, if it exists. Its files stay.
    pub fn remove(&mut self, id: SegmentId) -> Result<()> {
        if let Some(key) = self.get(id).map(Segment::key) {
            self.erase(key);
        }
        Ok(())
    }

    /// Deletes the [orphan log lists](SegmentMeta::orphan_logs) under `key`, if there are any.
    pub fn remove_orphan_logs(&mut self, key: SegmentKey) -> Result<()> {
        if self.orphans.contains_key(&key) {
            self.erase(key);
        }
        Ok(())
    }

    /// The memory-only side of a segment, as it is at this commit.
    pub fn activity(&self, id: SegmentId) -> Result<Activity> {
        Ok(self.0.memory().activity_of(self.require(id)?))
    }

    /// Runs `step` on each item, and undoes all of them if one fails.
    fn each<T>(
        &mut self,
        items: &[T],
        mut step: impl FnMut(&mut SegmentEditor<'_>, &T) -> Result<()>,
    ) -> Result<()> {
        self.0.all_or_nothing(|edit| {
            items.iter().try_for_each(|item| step(&mut SegmentEditor(edit.reborrow()), item))
        })
    }
}

fn checked(id: SegmentId, logs: Logs) -> Result<Logs> {
    logs.checked().map_err(|reason| record(id).invalid(reason))
}

/// A repeat must not overwrite the value to go back to.
fn replace_undoably<T: Copy + PartialEq>(value: &mut T, last: &mut T, new: T) {
    if *value != new {
        *last = std::mem::replace(value, new);
    }
}

impl Deref for SegmentEditor<'_> {
    type Target = SegmentMeta;

    fn deref(&self) -> &SegmentMeta {
        &self.0
    }
}
