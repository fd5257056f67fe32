//! What a series of versions belongs to.

use std::fmt;

use segmeta_model::{Channel, CollectionId, PartitionId, PartitionStatsInfo, keys};

/// One channel of one partition. It displays as in keys: `{collection}/{partition}/{channel}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StatsGroup {
    /// The collection.
    pub collection: CollectionId,
    /// The partition.
    pub partition: PartitionId,
    /// The virtual channel.
    pub channel: Channel,
}

impl StatsGroup {
    /// The group with these parts.
    pub fn new(
        collection: CollectionId,
        partition: PartitionId,
        channel: impl Into<Channel>,
    ) -> Self {
        Self { collection, partition, channel: channel.into() }
    }

    /// The group that `info` belongs to.
    pub fn of(info: &PartitionStatsInfo) -> Self {
        Self::new(info.collection_id, info.partition_id, info.vchannel.clone())
    }

    pub(crate) fn parse(path: &str) -> Option<Self> {
        let (second_slash, _) = path.match_indices('/').nth(1)?;
        let [collection, partition] = keys::ids(&path[..second_slash])?;
        Some(Self::new(CollectionId(collection), PartitionId(partition), &path[second_slash + 1..]))
    }
}

impl fmt::Display for StatsGroup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.collection, self.partition, self.channel)
    }
}
