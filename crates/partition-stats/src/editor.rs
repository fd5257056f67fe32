//! The updates.

use std::ops::Deref;

use segmeta_model::{PartitionStatsInfo, PlanId, keys};
use segmeta_store::{Edit, Order, Result, Schema};

use crate::schema::{PartitionStats, StatsId};
use crate::{PartitionStatsMeta, StatsGroup, rules};

/// Updates partition stats inside a commit. It dereferences to the state as changed so far.
pub struct PartitionStatsEditor<'a>(pub(crate) Edit<'a, PartitionStatsMeta>);

impl PartitionStatsEditor<'_> {
    /// Stores a new version without making it current, and stamps `commit_time` if it is unset.
    /// Adding it again changes nothing; adding it with other segments is a conflict.
    pub fn add(&mut self, mut info: PartitionStatsInfo) -> Result<()> {
        rules::check_new(&info)?;
        if info.commit_time.0 == 0 {
            info.commit_time = self.0.now().seconds();
        }
        self.0.insert_row(&info, |stored| stored.segment_ids == info.segment_ids)
    }

    /// Makes a stored version the current one of its group.
    pub fn set_current(&mut self, group: &StatsGroup, version: PlanId) -> Result<()> {
        self.require(group, version)?;
        point(&mut self.0, group, Some(version))
    }

    /// Leaves a group without a current version. Its stats stay.
    pub fn clear_current(&mut self, group: &StatsGroup) -> Result<()> {
        point(&mut self.0, group, None)
    }

    /// Deletes a group's current-version key, if it is still
    /// [dangling](PartitionStatsMeta::dangling).
    pub fn clear_dangling(&mut self, group: &StatsGroup) -> Result<()> {
        if self.is_dangling(group) { self.clear_current(group) } else { Ok(()) }
    }

    /// Deletes a version, if it exists. If it is current, the next lower one takes over, or else
    /// none. A group's last version takes the current-version key with it.
    pub fn remove(&mut self, group: &StatsGroup, version: PlanId) -> Result<()> {
        self.0.all_or_nothing(|edit| {
            edit.remove_row(&StatsId::new(group, version))?;
            if edit.current.get(group) != Some(&version) && edit.has_stats(group) {
                return Ok(());
            }
            let versions = edit.versions(group).into_iter().map(|info| info.version);
            let lower = versions.take_while(|&other| other < version).last();
            point(edit, group, lower)
        })
    }

    /// Deletes every version of a group, and its current-version key.
    pub fn remove_group(&mut self, group: &StatsGroup) -> Result<()> {
        let ids: Vec<_> = self.versions(group).into_iter().map(PartitionStats::id).collect();
        self.0.all_or_nothing(|edit| {
            point(edit, group, None)?;
            ids.iter().try_for_each(|id| edit.remove_row(id))
        })
    }
}

/// Writes or deletes the current-version key, if that changes it.
fn point(
    edit: &mut Edit<'_, PartitionStatsMeta>,
    group: &StatsGroup,
    version: Option<PlanId>,
) -> Result<()> {
    if edit.current.get(group).copied() == version {
        return Ok(());
    }
    let key = format!("{}{group}", keys::CURRENT_PARTITION_STATS);
    // After new stats and before removals, so that even half a commit names no missing stats.
    edit.write(Order::Conclusion, key, version.map(|version| version.to_string().into_bytes()))
}

impl Deref for PartitionStatsEditor<'_> {
    type Target = PartitionStatsMeta;

    fn deref(&self) -> &PartitionStatsMeta {
        &self.0
    }
}
