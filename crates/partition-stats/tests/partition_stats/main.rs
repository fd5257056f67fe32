//! Partition stats, through the public API and on every backend.

mod bad_input;
mod milvus;
mod model;
mod updates;

use segmeta_model::{CollectionId, PartitionId, PartitionStatsInfo, PlanId, SegmentId};
use segmeta_partition_stats::{PartitionStatsMeta, StatsGroup};

type Rig = segmeta_testkit::Rig<segmeta_partition_stats::PartitionStatsMeta>;

fn group(collection: i64) -> StatsGroup {
    StatsGroup::new(CollectionId(collection), PartitionId(2), format!("dml_{collection}v0"))
}

fn info(group: &StatsGroup, version: i64) -> PartitionStatsInfo {
    PartitionStatsInfo {
        collection_id: group.collection,
        partition_id: group.partition,
        vchannel: group.channel.clone(),
        version: PlanId(version),
        segment_ids: vec![SegmentId(50)],
        ..Default::default()
    }
}

fn versions(state: &PartitionStatsMeta, group: &StatsGroup) -> Vec<i64> {
    state.versions(group).iter().map(|info| info.version.0).collect()
}

fn info_key(group: &StatsGroup, version: i64) -> String {
    format!("meta/datacoord-meta/partition-stats/{group}/{version}")
}

fn current_key(group: &StatsGroup) -> String {
    format!("meta/datacoord-meta/current-partition-stats-version/{group}")
}
