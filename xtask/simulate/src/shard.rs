//! One channel: its message queue, and the model of which of its rows are live.

use std::collections::{BTreeMap, BTreeSet};

use segmeta_model::{Blob, Channel, CollectionId, MsgPosition, PartitionId, SegmentId, Timestamp};
use segmeta_segment::SegmentKey;

/// The rows that the metadata counts for each simulated one. Three make a segment need an index.
pub(crate) const ROW_WEIGHT: i64 = 400;

/// A row or a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub(crate) key: u64,
    pub(crate) time: Timestamp,
}

impl Entry {
    /// Whether this delete removes `row`.
    pub(crate) fn hits(self, row: Entry) -> bool {
        self.key == row.key && row.time < self.time
    }

    /// The last moment at which a reader has not seen this entry.
    pub(crate) fn just_before(self) -> Timestamp {
        Timestamp(self.time.0 - 1)
    }
}

/// The rows that the metadata counts for `entries`.
pub(crate) fn counted(entries: usize) -> i64 {
    entries as i64 * ROW_WEIGHT
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) entry: Entry,
    /// For a delete, this may be [`PartitionId::ALL`].
    pub(crate) partition: PartitionId,
    /// Where a row goes. A delete has none.
    pub(crate) segment: Option<SegmentId>,
}

#[derive(Default)]
pub(crate) struct Shard {
    pub(crate) channel: Channel,
    pub(crate) collection: CollectionId,
    pub(crate) partitions: Vec<PartitionId>,
    pub(crate) queue: Vec<Message>,
    /// The model: what users wrote and have not deleted.
    pub(crate) live: BTreeMap<Entry, PartitionId>,
    /// The partitions whose rows on this channel a user has asked to drop.
    pub(crate) doomed: BTreeSet<PartitionId>,
    pub(crate) watermark: Timestamp,
}

impl Shard {
    /// Moves the queue's time. It refuses the past, such as a replaced owner's timestamps.
    pub(crate) fn advance(&mut self, time: Timestamp) -> bool {
        let is_later = time > self.watermark;
        self.watermark = self.watermark.max(time);
        is_later
    }

    pub(crate) fn append(&mut self, message: Message) -> bool {
        if !self.advance(message.entry.time) {
            return false;
        }
        match message.segment {
            Some(_) => drop(self.live.insert(message.entry, message.partition)),
            None => self.live.retain(|row, _| row.key != message.entry.key),
        }
        self.queue.push(message);
        true
    }

    pub(crate) fn position(&self, timestamp: Timestamp) -> MsgPosition {
        MsgPosition {
            channel_name: self.channel.clone(),
            msg_id: Blob(timestamp.0.to_be_bytes().to_vec()),
            timestamp,
            ..MsgPosition::default()
        }
    }

    pub(crate) fn key(&self, partition: PartitionId, segment: SegmentId) -> SegmentKey {
        SegmentKey { collection: self.collection, partition, segment }
    }
}
