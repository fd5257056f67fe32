//! What a written version must satisfy. Loaded ones are taken as they are.

use segmeta_model::PartitionStatsInfo;
use segmeta_store::{Result, Schema};

use crate::schema::PartitionStats;

pub(crate) fn check_new(info: &PartitionStatsInfo) -> Result<()> {
    info.vchannel.check()?;
    let ids = [info.collection_id.0, info.partition_id.0, info.version.0];
    if ids.into_iter().chain(info.segment_ids.iter().map(|id| id.0)).any(|id| id <= 0) {
        return Err(PartitionStats::record(&PartitionStats::id(info))
            .invalid("its collection, partition, version and segments must be positive"));
    }
    Ok(())
}
