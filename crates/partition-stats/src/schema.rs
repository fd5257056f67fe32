//! How partition stats are stored and indexed.

use std::fmt;

use segmeta_model::{CollectionId, PartitionStatsInfo, PlanId, keys};
use segmeta_store::Schema;

use crate::StatsGroup;

/// The table of partition stats.
#[derive(Debug)]
pub(crate) struct PartitionStats;

/// One version in one group. It displays as its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StatsId {
    pub(crate) group: StatsGroup,
    version: PlanId,
}

impl StatsId {
    pub(crate) fn new(group: &StatsGroup, version: PlanId) -> Self {
        Self { group: group.clone(), version }
    }
}

impl fmt::Display for StatsId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.group, self.version)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    Collection(CollectionId),
    Group(StatsGroup),
}

impl Schema for PartitionStats {
    type Row = PartitionStatsInfo;
    type Id = StatsId;
    type Lookup = Lookup;

    const KIND: &str = "partition stats";
    const PREFIX: &str = keys::PARTITION_STATS;

    fn id(info: &PartitionStatsInfo) -> StatsId {
        StatsId { group: StatsGroup::of(info), version: info.version }
    }

    fn path(info: &PartitionStatsInfo) -> String {
        Self::id(info).to_string()
    }

    fn id_in(path: &str) -> Option<StatsId> {
        let (group, version) = path.rsplit_once('/')?;
        let [version] = keys::ids(version)?;
        Some(StatsId { group: StatsGroup::parse(group)?, version: PlanId(version) })
    }

    fn lookups(info: &PartitionStatsInfo) -> Vec<Lookup> {
        vec![Lookup::Collection(info.collection_id), Lookup::Group(StatsGroup::of(info))]
    }
}
