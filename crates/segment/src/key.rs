//! The keys of a segment.

use std::fmt;

use segmeta_model::{
    CollectionId, DecodeError, FieldId, PartitionId, SegmentId, SegmentInfo, keys,
};

use crate::LogKind;

/// The three ids in the keys and file paths of a segment. It prints as they appear there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentKey {
    /// The segment's collection.
    pub collection: CollectionId,
    /// The segment's partition.
    pub partition: PartitionId,
    /// The segment.
    pub segment: SegmentId,
}

/// Which of a segment's keys a stored key is.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Record,
    Logs(LogKind, FieldId),
}

impl SegmentKey {
    /// The key of the segment that `info` describes.
    pub fn of(info: &SegmentInfo) -> Self {
        Self { collection: info.collection_id, partition: info.partition_id, segment: info.id }
    }

    pub(crate) fn parse(key: &str) -> Result<(Self, Part), DecodeError> {
        let new = |collection: i64, partition: i64, segment: i64| Self {
            collection: collection.into(),
            partition: partition.into(),
            segment: segment.into(),
        };
        let parsed = match LogKind::ALL
            .into_iter()
            .find_map(|kind| Some((kind, key.strip_prefix(kind.prefix())?)))
        {
            Some((kind, path)) => keys::ids(path)
                .map(|[c, p, s, field]| (new(c, p, s), Part::Logs(kind, FieldId(field)))),
            None => key
                .strip_prefix(keys::SEGMENT)
                .and_then(keys::ids)
                .map(|[c, p, s]| (new(c, p, s), Part::Record)),
        };
        parsed.ok_or_else(|| DecodeError::new("the key does not hold the ids of a segment"))
    }

    /// The stored key of `part`, relative to the root path.
    pub(crate) fn key_of(self, part: Part) -> String {
        match part {
            Part::Record => format!("{}{self}", keys::SEGMENT),
            Part::Logs(kind, field) => format!("{}{self}/{field}", kind.prefix()),
        }
    }
}

impl fmt::Display for SegmentKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.collection, self.partition, self.segment)
    }
}
