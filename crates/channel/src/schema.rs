//! The two keys of a channel.

use std::sync::Arc;

use segmeta_model::{Channel, DecodeError, MsgPosition, Timestamp};

/// A checkpoint at this time marks a dropped channel, and is no place in its queue.
pub(crate) const DROPPED_AT: Timestamp = Timestamp::MAX;

pub(crate) fn key(prefix: &str, channel: &Channel) -> String {
    [prefix, channel.as_str()].concat()
}

/// Whether a channel is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChannelFlag {
    /// Stored as `non-removed`.
    Live,
    /// Stored as `removed`.
    Dropped,
}

impl ChannelFlag {
    pub(crate) fn as_bytes(self) -> &'static [u8] {
        match self {
            Self::Live => b"non-removed",
            Self::Dropped => b"removed",
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let known = [Self::Live, Self::Dropped].into_iter().find(|flag| flag.as_bytes() == bytes);
        known.ok_or_else(|| DecodeError::new("neither `non-removed` nor `removed`"))
    }
}

/// What is stored about one channel: a flag, a checkpoint or both.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChannelStatus {
    pub(crate) name: Channel,
    pub(crate) flag: Option<ChannelFlag>,
    /// The checkpoint or the dropped marker.
    pub(crate) position: Option<Arc<MsgPosition>>,
}

impl ChannelStatus {
    /// The channel.
    pub fn name(&self) -> &Channel {
        &self.name
    }

    /// Its flag.
    pub fn flag(&self) -> Option<ChannelFlag> {
        self.flag
    }

    /// Where to resume it. This is never the dropped marker.
    pub fn checkpoint(&self) -> Option<&MsgPosition> {
        self.position.as_deref().filter(|_| !self.has_dropped_marker())
    }

    /// Whether its flag is [`Live`](ChannelFlag::Live).
    pub fn is_live(&self) -> bool {
        self.flag == Some(ChannelFlag::Live)
    }

    /// Whether its flag or its checkpoint says that it was dropped. Milvus writes the two one
    /// after the other, so either counts.
    pub fn is_dropped(&self) -> bool {
        self.flag == Some(ChannelFlag::Dropped) || self.has_dropped_marker()
    }

    pub(crate) fn has_dropped_marker(&self) -> bool {
        self.position.as_ref().is_some_and(|position| position.timestamp == DROPPED_AT)
    }
}
