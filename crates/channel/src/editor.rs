//! The updates.

use std::collections::BTreeMap;
use std::ops::Deref;

use segmeta_model::{Channel, MsgPosition, Stored, keys};
use segmeta_store::{Edit, Order, Result};

use crate::schema::{DROPPED_AT, key};
use crate::{ChannelFlag, ChannelMeta, ChannelStatus, rules};

/// Updates channels inside a commit. It dereferences to the state as changed so far.
pub struct ChannelEditor<'a>(pub(crate) Edit<'a, ChannelMeta>);

impl ChannelEditor<'_> {
    /// Flags a channel as live. A dropped channel stays dropped.
    pub fn add(&mut self, channel: &Channel) -> Result<()> {
        channel.check()?;
        if self.is_dropped(channel) {
            return Ok(());
        }
        set_flag(&mut self.0, channel, ChannelFlag::Live, Order::Record)
    }

    /// Makes `position` the checkpoint of the channel that it names, and returns whether it did.
    /// It does not if the channel is dropped, or has a checkpoint that is at least as new.
    ///
    /// A position needs an offset, unless its queue is WoodPecker.
    pub fn advance_checkpoint(&mut self, position: MsgPosition) -> Result<bool> {
        rules::check_position(&position)?;
        advance(&mut self.0, position, |new, old| new.timestamp > old.timestamp)
    }

    /// Takes in a worker's report on many channels, and returns how many checkpoints moved.
    ///
    /// The newest entry for each channel counts, and may also replace a checkpoint of the same time
    /// that has another offset. Stale entries and those without a name or a place to resume are
    /// skipped, so that one idle channel holds back no other. A name that would break a key
    /// refuses the whole batch.
    pub fn advance_checkpoints(
        &mut self,
        positions: impl IntoIterator<Item = MsgPosition>,
    ) -> Result<usize> {
        let mut newest = BTreeMap::<Channel, MsgPosition>::new();
        for position in positions.into_iter().filter(|position| !position.channel_name.is_empty()) {
            position.channel_name.check()?;
            let rival = newest.get(&position.channel_name);
            if position.is_seekable()
                && rival.is_none_or(|rival| rival.timestamp <= position.timestamp)
            {
                newest.insert(position.channel_name.clone(), position);
            }
        }
        let replaces = |new: &MsgPosition, old: &MsgPosition| {
            new.timestamp > old.timestamp
                || (new.timestamp == old.timestamp && new.msg_id != old.msg_id)
        };
        self.0.all_or_nothing(|edit| {
            let moved = newest.into_values().map(|position| advance(edit, position, replaces));
            moved.map(|moved| moved.map(usize::from)).sum()
        })
    }

    /// Flags a channel as dropped and replaces its checkpoint with the dropped marker, whether or
    /// not it had either. Later updates and adds change nothing.
    pub fn drop_channel(&mut self, channel: &Channel) -> Result<()> {
        channel.check()?;
        self.0.all_or_nothing(|edit| {
            set_flag(edit, channel, ChannelFlag::Dropped, Order::Conclusion)?;
            if edit.get(channel).is_some_and(ChannelStatus::has_dropped_marker) {
                return Ok(());
            }
            set_position(edit, MsgPosition::new(channel.clone(), [], DROPPED_AT))
        })
    }

    /// Deletes a channel's flag and checkpoint, if it has any. Its name can then be used again.
    pub fn remove(&mut self, channel: &Channel) -> Result<()> {
        // A stored name can be removed even if it could not be written.
        let Some(status) = self.get(channel).cloned() else { return Ok(channel.check()?) };
        let stored =
            [status.flag.map(|_| keys::CHANNEL_FLAG), status.position.map(|_| keys::CHECKPOINT)];
        self.0.all_or_nothing(|edit| {
            stored.into_iter().flatten().try_for_each(|prefix| edit.delete(key(prefix, channel)))
        })
    }
}

impl Deref for ChannelEditor<'_> {
    type Target = ChannelMeta;

    fn deref(&self) -> &ChannelMeta {
        &self.0
    }
}

fn advance(
    edit: &mut Edit<'_, ChannelMeta>,
    position: MsgPosition,
    replaces: impl Fn(&MsgPosition, &MsgPosition) -> bool,
) -> Result<bool> {
    let channel = &position.channel_name;
    let moves = !edit.is_dropped(channel)
        && edit.checkpoint(channel).is_none_or(|old| replaces(&position, old));
    if moves {
        set_position(edit, position)?;
    }
    Ok(moves)
}

fn set_position(edit: &mut Edit<'_, ChannelMeta>, mut position: MsgPosition) -> Result<()> {
    if let Some(old) = edit.checkpoint(&position.channel_name)
        && position.unknown.as_bytes().is_empty()
    {
        position.unknown = old.unknown.clone();
    }
    let key = key(keys::CHECKPOINT, &position.channel_name);
    edit.write(Order::Conclusion, key, Some(position.encode()))
}

fn set_flag(
    edit: &mut Edit<'_, ChannelMeta>,
    channel: &Channel,
    flag: ChannelFlag,
    order: Order,
) -> Result<()> {
    if edit.get(channel).and_then(ChannelStatus::flag) == Some(flag) {
        return Ok(());
    }
    edit.write(order, key(keys::CHANNEL_FLAG, channel), Some(flag.as_bytes().into()))
}
