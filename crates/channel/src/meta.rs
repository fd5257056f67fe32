//! The state and its queries.

use std::sync::Arc;

use segmeta_model::{Channel, CollectionId, DecodeError, MsgPosition, Stored, keys};
use segmeta_store::{Change, CowMap, Edit, Gauges, MetaStore, Record, Result, Scope};

use crate::{ChannelEditor, ChannelFlag, ChannelStatus};

/// All channels that have a flag or a checkpoint. Queries return them in no particular order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChannelMeta {
    channels: CowMap<Channel, ChannelStatus>,
}

impl ChannelMeta {
    /// What is stored about a channel.
    pub fn get(&self, channel: &Channel) -> Option<&ChannelStatus> {
        self.channels.get(channel)
    }

    /// What is stored about a channel, or an error that names it.
    pub fn require(&self, channel: &Channel) -> Result<&ChannelStatus> {
        self.get(channel).ok_or_else(|| Record::new("channel", channel).not_found())
    }

    /// Every channel, dropped ones included.
    pub fn iter(&self) -> impl Iterator<Item = &ChannelStatus> {
        self.channels.values()
    }

    /// The name of every channel, dropped ones included.
    pub fn names(&self) -> impl Iterator<Item = &Channel> {
        self.channels.keys()
    }

    /// Where to resume a channel. This is never the dropped marker.
    pub fn checkpoint(&self, channel: &Channel) -> Option<&MsgPosition> {
        self.get(channel)?.checkpoint()
    }

    /// Every checkpoint. Each names its channel.
    pub fn checkpoints(&self) -> impl Iterator<Item = &MsgPosition> {
        self.iter().filter_map(ChannelStatus::checkpoint)
    }

    /// Whether a channel is flagged as live.
    pub fn is_live(&self, channel: &Channel) -> bool {
        self.get(channel).is_some_and(ChannelStatus::is_live)
    }

    /// Whether a channel is flagged as dropped, or has the dropped marker for a checkpoint.
    pub fn is_dropped(&self, channel: &Channel) -> bool {
        self.get(channel).is_some_and(ChannelStatus::is_dropped)
    }

    fn change(&mut self, name: Channel, change: impl FnOnce(&mut ChannelStatus)) {
        self.channels.modify(name.clone(), |status| {
            status.name = name;
            change(status);
            status.flag.is_some() || status.position.is_some()
        });
    }
}

impl MetaStore for ChannelMeta {
    const NAME: &str = "channel";
    type Editor<'a> = ChannelEditor<'a>;
    type Change = Change<ChannelStatus>;
    type Memory = ();

    fn prefixes(_: Scope) -> Vec<String> {
        vec![keys::CHECKPOINT.into(), keys::CHANNEL_FLAG.into()]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        if let Some(name) = key.strip_prefix(keys::CHECKPOINT).map(Channel::from) {
            // Milvus 2.2.2 could store the wrong name inside the value.
            let position = value.map(MsgPosition::decode).transpose()?;
            let position = position
                .map(|position| Arc::new(MsgPosition { channel_name: name.clone(), ..position }));
            self.change(name, |status| status.position = position);
        } else if let Some(name) = key.strip_prefix(keys::CHANNEL_FLAG) {
            let flag = value.map(ChannelFlag::decode).transpose()?;
            self.change(name.into(), |status| status.flag = flag);
        } else {
            return Err(DecodeError::new("not a channel's key"));
        }
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> ChannelEditor<'_> {
        ChannelEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.channels.changes_since(&earlier.channels, |_, change| change.cloned())
    }

    fn concerns(collection: CollectionId, key: &str, _: &[u8]) -> bool {
        let name = key.strip_prefix(keys::CHECKPOINT).or(key.strip_prefix(keys::CHANNEL_FLAG));
        // A name of another form could be any collection's.
        Channel::from(name.unwrap_or(key)).parts().is_none_or(|(_, owner)| owner == collection)
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        for position in self.checkpoints() {
            // Milvus puts its own server id in `node_id`, and a library has none.
            gauges.add(
                "milvus_datacoord_channel_checkpoint_unix_seconds",
                &[("node_id", &0), ("channel_name", &position.channel_name)],
                (position.timestamp.millis() / 1000) as f64,
            );
        }
    }
}
