//! Finding room for new rows.

use segmeta_channel::ChannelMeta;
use segmeta_collection::{Collection, CollectionMeta};
use segmeta_model::{Channel, PartitionId, SegmentInfo, SegmentLevel, SegmentState};
use segmeta_segment::{Allocation, Allocations, Group, Segment, SegmentMeta};
use segmeta_store::{Record, Result};

use crate::{Meta, estimate_row_size};

/// The most segments that one request may fill; a terabyte by default.
const MAX_SEGMENTS_AT_ONCE: i64 = 1024;

impl Meta {
    /// Finds room for `rows` rows in growing segments of a channel and partition.
    ///
    /// It waits for the store only to open a segment or to renew its timestamps. Allocations are
    /// not stored and lapse by themselves, so after an error simply ask again.
    pub async fn allocate(
        &self,
        channel: &Channel,
        partition: PartitionId,
        rows: i64,
    ) -> Result<Vec<Allocation>> {
        let row_size =
            estimate_row_size(writable(&self.collections.snapshot(), channel, partition)?.schema());
        let capacity = (self.config.ingest.segment_bytes / row_size.max(1)).max(1);
        if rows <= 0 || rows / capacity > MAX_SEGMENTS_AT_ONCE {
            let reason =
                format!("it must be positive and fill at most {MAX_SEGMENTS_AT_ONCE} segments");
            return Err(Record::new("row count", rows).invalid(reason));
        }
        let (mut allocations, mut left) = (Vec::new(), rows);
        while left > 0 {
            let rows = left.min(capacity);
            let has_room = |segment: &Segment, used: i64| {
                let is_filling = used as f64
                    <= self.config.ingest.seal_proportion.max(0.0) * segment.max_rows() as f64;
                is_filling && segment.max_rows().saturating_sub(used) >= rows
            };
            let expires = self.timestamp().await?.plus(self.config.ingest.allocation_lease);
            match self.segments.allocate(channel, partition, rows, expires, has_room)? {
                Some(allocation) => {
                    allocations.push(allocation);
                    left -= rows;
                }
                None => self.open_segment(channel, partition, capacity, has_room).await?,
            }
        }
        Ok(allocations)
    }

    /// Opens a segment, unless another caller has just staged one with room.
    async fn open_segment(
        &self,
        channel: &Channel,
        partition: PartitionId,
        capacity: i64,
        has_room: impl Fn(&Segment, i64) -> bool,
    ) -> Result<()> {
        let id = self.allocate_id().await?;
        self.store()
            .commit(|tx| {
                let collection = writable(tx.get()?, channel, partition)?.id();
                if tx.get::<ChannelMeta>()?.is_dropped(channel) {
                    return Err(Record::new("channel", channel).conflict("it was dropped"));
                }
                let mut segments = tx.edit::<SegmentMeta>()?;
                for open in
                    segments.healthy().group(channel, partition).into_iter().flat_map(Group::open)
                {
                    let takes_rows =
                        open.state() == SegmentState::Growing && open.level() != SegmentLevel::L0;
                    if takes_rows && has_room(open, segments.activity(open.id())?.used_rows()) {
                        return Ok(());
                    }
                }
                segments.add(SegmentInfo {
                    max_row_num: capacity,
                    ..SegmentInfo::growing(id, collection, partition, channel.clone())
                })
            })
            .await
    }
}

/// The collection of `channel`, if it and `partition` take rows.
fn writable<'a>(
    collections: &'a CollectionMeta,
    channel: &Channel,
    partition: PartitionId,
) -> Result<&'a Collection> {
    let collection = collections
        .by_channel(channel)
        .ok_or_else(|| Record::new("channel", channel).not_found())?;
    match collection.partition(partition) {
        None => Err(Record::new("partition", partition).not_found()),
        Some(_) if collections.is_partition_live(collection.id(), partition) => Ok(collection),
        Some(_) => {
            Err(Record::new("partition", partition)
                .conflict("it or its collection is being dropped"))
        }
    }
}
