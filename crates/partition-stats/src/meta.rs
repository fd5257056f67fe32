//! The state and its queries.

use std::sync::Arc;

use segmeta_model::{Channel, CollectionId, DecodeError, PartitionStatsInfo, PlanId, keys};
use segmeta_store::{Change, CowMap, CowMultiMap, Edit, MetaStore, Result, Schema, Scope, Table};

use crate::schema::{Lookup, PartitionStats, StatsId};
use crate::{PartitionStatsEditor, StatsGroup};

/// What Milvus stores for a group without a current version.
const NO_VERSION: PlanId = PlanId(0);

/// All partition stats and current versions. Only [`versions`](Self::versions) has an order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionStatsMeta {
    infos: Table<PartitionStats>,
    /// The current-version keys as stored, so including any that say 0.
    pub(crate) current: CowMap<StatsGroup, PlanId>,
    groups: CowMultiMap<GroupLookup, StatsGroup>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum GroupLookup {
    All,
    Collection(CollectionId),
    Channel(Channel),
    Dangling,
}

/// What the change feed says about partition stats.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PartitionStatsChange {
    /// One version of the stats changed.
    Info(Change<Arc<PartitionStatsInfo>>),
    /// The current-version key of a group changed.
    Current(StatsGroup, Change<PlanId>),
}

impl PartitionStatsMeta {
    /// One version of a group's stats.
    pub fn get(&self, group: &StatsGroup, version: PlanId) -> Option<&PartitionStatsInfo> {
        self.infos.get(&StatsId::new(group, version))
    }

    /// One version of a group's stats, or an error that names it.
    pub fn require(&self, group: &StatsGroup, version: PlanId) -> Result<&PartitionStatsInfo> {
        self.infos.require(&StatsId::new(group, version))
    }

    /// Every version of every group.
    pub fn iter(&self) -> impl Iterator<Item = &PartitionStatsInfo> {
        self.infos.iter()
    }

    /// Every version of a collection's groups.
    pub fn by_collection(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = &PartitionStatsInfo> {
        self.infos.find(Lookup::Collection(collection))
    }

    /// The stats of a group, lowest version first.
    pub fn versions(&self, group: &StatsGroup) -> Vec<&PartitionStatsInfo> {
        let mut infos: Vec<_> = self.infos.find(Lookup::Group(group.clone())).collect();
        infos.sort_unstable_by_key(|info| info.version);
        infos
    }

    /// The version that queries should use, if there is one. Milvus may have left one that is
    /// [dangling](Self::dangling).
    pub fn current_version(&self, group: &StatsGroup) -> Option<PlanId> {
        self.current.get(group).copied().filter(|version| *version != NO_VERSION)
    }

    /// The stats that queries should use.
    pub fn current(&self, group: &StatsGroup) -> Option<&PartitionStatsInfo> {
        self.get(group, *self.current.get(group)?)
    }

    /// Every group that has stats or a current-version key.
    pub fn groups(&self) -> impl Iterator<Item = &StatsGroup> {
        self.groups.get(&GroupLookup::All)
    }

    /// The [`groups`](Self::groups) of a collection.
    pub fn groups_by_collection(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = &StatsGroup> {
        self.groups.get(&GroupLookup::Collection(collection))
    }

    /// The [`groups`](Self::groups) of a channel.
    pub fn groups_by_channel<'a>(
        &'a self,
        channel: &Channel,
    ) -> impl Iterator<Item = &'a StatsGroup> + use<'a> {
        self.groups.get(&GroupLookup::Channel(channel.clone()))
    }

    /// The current-version keys that outlived their stats, which Milvus leaves behind. A key that
    /// says 0 counts only once its group has no stats at all.
    pub fn dangling(&self) -> impl Iterator<Item = (&StatsGroup, PlanId)> {
        let groups = self.groups.get(&GroupLookup::Dangling);
        groups.filter_map(|group| Some((group, *self.current.get(group)?)))
    }

    pub(crate) fn has_stats(&self, group: &StatsGroup) -> bool {
        self.infos.count(Lookup::Group(group.clone())) > 0
    }

    pub(crate) fn is_dangling(&self, group: &StatsGroup) -> bool {
        self.current.get(group).is_some_and(|&version| match version {
            NO_VERSION => !self.has_stats(group),
            _ => self.get(group, version).is_none(),
        })
    }

    fn lookups(&self, group: &StatsGroup) -> Vec<GroupLookup> {
        if !self.has_stats(group) && !self.current.contains_key(group) {
            return Vec::new();
        }
        let mut lookups = vec![
            GroupLookup::All,
            GroupLookup::Collection(group.collection),
            GroupLookup::Channel(group.channel.clone()),
        ];
        lookups.extend(self.is_dangling(group).then_some(GroupLookup::Dangling));
        lookups
    }
}

fn group_in(key: &str) -> Option<StatsGroup> {
    match key.strip_prefix(keys::CURRENT_PARTITION_STATS) {
        Some(path) => StatsGroup::parse(path),
        None => Some(PartitionStats::id_in(key.strip_prefix(keys::PARTITION_STATS)?)?.group),
    }
}

fn decode_version(value: &[u8]) -> Result<PlanId, DecodeError> {
    let version = std::str::from_utf8(value).ok().and_then(|text| text.parse().ok());
    version.ok_or_else(|| DecodeError::new("the version is not a decimal number"))
}

impl MetaStore for PartitionStatsMeta {
    const NAME: &str = "partition-stats";
    type Editor<'a> = PartitionStatsEditor<'a>;
    type Change = PartitionStatsChange;
    type Memory = ();

    fn prefixes(scope: Scope) -> Vec<String> {
        vec![scope.within(keys::PARTITION_STATS), scope.within(keys::CURRENT_PARTITION_STATS)]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        let group = match (group_in(key), value) {
            (Some(group), _) => group,
            // Nothing can have been loaded from such a key, and a repair must be able to delete it.
            (None, None) => return Ok(()),
            (None, Some(_)) => return Err(DecodeError::new("the key is malformed")),
        };
        let old_lookups = self.lookups(&group);
        if key.starts_with(keys::CURRENT_PARTITION_STATS) {
            self.current.set(group.clone(), value.map(decode_version).transpose()?);
        } else {
            self.infos.apply(key, value)?;
        }
        let new_lookups = self.lookups(&group);
        self.groups.relink(&group, &old_lookups, &new_lookups);
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> PartitionStatsEditor<'_> {
        PartitionStatsEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<PartitionStatsChange> {
        let infos = self.infos.changes_since(&earlier.infos);
        let current = self.current.changes_since(&earlier.current, |group, change| {
            PartitionStatsChange::Current(group.clone(), change.cloned())
        });
        infos.into_iter().map(PartitionStatsChange::Info).chain(current).collect()
    }
}

impl AsRef<Table<PartitionStats>> for PartitionStatsMeta {
    fn as_ref(&self) -> &Table<PartitionStats> {
        &self.infos
    }
}
