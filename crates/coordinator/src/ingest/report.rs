//! What workers report once their files are written.

use segmeta_channel::ChannelMeta;
use segmeta_collection::CollectionMeta;
use segmeta_model::{Binlog, Channel, MsgPosition, PartitionId, SegmentId};
use segmeta_segment::{FlushReport, FlushStage, LogKind, Logs, Segment, SegmentMeta};
use segmeta_store::{Record, Result, Tx};

use crate::drops::end_work_on;
use crate::lineage::{has_live_copy, is_draft};
use crate::{Meta, segment_record};

/// A batch of deletes that a worker has written as a level-zero segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeleteReport {
    /// A new id for the segment.
    pub segment: SegmentId,
    /// Its channel.
    pub channel: Channel,
    /// The partition that the deletes apply to, or [`PartitionId::ALL`].
    pub partition: PartitionId,
    /// Its delta logs.
    pub logs: Vec<Binlog>,
    /// A position before the first delete.
    pub start_position: MsgPosition,
    /// A position at or after the last.
    pub position: MsgPosition,
}

impl Meta {
    /// Takes in a worker's files for a segment. It is safe under repeats and reordering, as
    /// [`SegmentEditor::report_flush`](segmeta_segment::SegmentEditor::report_flush) describes.
    ///
    /// Deletes for a segment that a compaction has copied, or has not published, are refused; use
    /// [`report_deletes`](Self::report_deletes).
    pub async fn report_flush(&self, report: FlushReport) -> Result<()> {
        self.store()
            .commit(|tx| {
                let mut segments = tx.edit::<SegmentMeta>()?;
                let (id, is_drop) = (report.segment, report.stage == FlushStage::Dropped);
                let segment = segments.require(id)?;
                let was_live = segment.state().is_healthy();
                let is_new = |log: &Binlog| !segment.has_log(LogKind::Delta, log.log_id);
                let has_twin = || is_draft(segment) || has_live_copy(&segments, id);
                if report.logs.files(LogKind::Delta).any(is_new) && has_twin() {
                    return Err(segment_record(id)
                        .conflict("its rows have another copy, which these deletes would miss"));
                }
                let is_unexpected =
                    !was_live && segment.file_count() == 0 && !report.logs.insert.is_empty();
                let segment = segment.clone();
                segments.report_flush(report)?;
                if is_unexpected && is_still_written(tx, &segment)? {
                    return Err(segment_record(id)
                        .conflict("it was dropped while it had no rows, so these would be lost"));
                }
                if was_live && is_drop {
                    end_work_on(tx, &[id], "its segment was dropped")
                } else {
                    Ok(())
                }
            })
            .await
    }

    /// Stores a batch of deletes. For a dropped channel or partition it changes nothing.
    ///
    /// Report deletes before moving the checkpoint past them. A batch that lies behind the
    /// checkpoint is refused, as it can only repeat one that has been compacted and collected.
    pub async fn report_deletes(&self, report: DeleteReport) -> Result<()> {
        let DeleteReport { segment, channel, partition, logs, start_position, position } = report;
        if logs.is_empty()
            || !start_position.is_seekable()
            || start_position.timestamp > position.timestamp
            || logs.iter().any(|log| log.timestamp_to > position.timestamp)
        {
            return Err(segment_record(segment)
                .invalid("it needs delta logs, and positions that enclose them"));
        }
        self.store()
            .commit(|tx| {
                let (collections, channels) =
                    (tx.get::<CollectionMeta>()?, tx.get::<ChannelMeta>()?);
                let collection = collections
                    .by_channel(&channel)
                    .ok_or_else(|| Record::new("channel", &channel).not_found())?;
                if partition != PartitionId::ALL && collection.partition(partition).is_none() {
                    return Err(Record::new("partition", partition).not_found());
                }
                let collection = collection.id();
                if channels.is_dropped(&channel)
                    || !collections.is_partition_live(collection, partition)
                {
                    return Ok(());
                }
                let is_behind = channels
                    .checkpoint(&channel)
                    .is_some_and(|checkpoint| position.timestamp <= checkpoint.timestamp);
                if is_behind && tx.get::<SegmentMeta>()?.get(segment).is_none() {
                    return Err(segment_record(segment)
                        .conflict("its deletes lie behind the channel's checkpoint"));
                }
                let mut segments = tx.edit::<SegmentMeta>()?;
                segments.add_level_zero(segment, collection, partition, channel)?;
                let (logs, start_position) = (Logs::deltas(logs), Some(start_position));
                segments.report_flush(FlushReport {
                    segment,
                    logs,
                    rows: 0,
                    start_position,
                    position,
                    stage: FlushStage::Final,
                })
            })
            .await
    }

    /// Moves checkpoints forwards. A checkpoint vouches that every row and delete up to it has been
    /// reported. Stale positions, and channels that are dropped or in no collection, are passed over.
    pub async fn advance_checkpoints(&self, mut positions: Vec<MsgPosition>) -> Result<()> {
        self.store()
            .commit(|tx| {
                positions.iter().try_for_each(|position| position.channel_name.check())?;
                let collections = tx.get::<CollectionMeta>()?;
                positions
                    .retain(|position| collections.by_channel(&position.channel_name).is_some());
                tx.edit::<ChannelMeta>()?.advance_checkpoints(positions).map(drop)
            })
            .await
    }
}

/// Whether the channel and the partition of `segment` are in use, and so are their rows.
fn is_still_written(tx: &Tx<'_>, segment: &Segment) -> Result<bool> {
    let is_live =
        tx.get::<CollectionMeta>()?.is_partition_live(segment.collection(), segment.partition());
    Ok(is_live && !tx.get::<ChannelMeta>()?.is_dropped(segment.channel()))
}
