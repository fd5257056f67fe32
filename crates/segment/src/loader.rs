//! Loads segments in bulk.

use foldhash::{HashMap, HashSet};
use segmeta_model::{Channel, DecodeError, SegmentId};
use segmeta_store::Loader;

use crate::key::Part;
use crate::packed::PackedLogs;
use crate::storage::{decode_logs, decode_record, stored_twice};
use crate::{Segment, SegmentKey, SegmentMeta};

/// Gathers the keys of each segment, and builds the indexes once at the end.
#[derive(Default)]
pub(crate) struct SegmentLoader {
    drafts: Vec<Draft>,
    positions: HashMap<SegmentKey, usize>,
    /// The draft that the last key went to.
    last: usize,
    recorded: HashSet<SegmentId>,
    channels: HashSet<Channel>,
}

struct Draft {
    key: SegmentKey,
    record: Option<Segment>,
    frames: Vec<u8>,
}

impl SegmentLoader {
    fn position_of(&mut self, key: SegmentKey) -> usize {
        // Every key family lists the segments in the same order, so most keys need no lookup.
        let nearby = (self.last..self.last + 2)
            .find(|&position| self.drafts.get(position).is_some_and(|draft| draft.key == key));
        self.last = nearby.unwrap_or_else(|| {
            *self.positions.entry(key).or_insert_with(|| {
                self.drafts.push(Draft { key, record: None, frames: Vec::new() });
                self.drafts.len() - 1
            })
        });
        self.last
    }
}

impl Loader<SegmentMeta> for SegmentLoader {
    fn add(&mut self, key: &str, value: &[u8]) -> Result<(), DecodeError> {
        let (key, part) = SegmentKey::parse(key)?;
        let position = self.position_of(key);
        let draft = &mut self.drafts[position];
        if let Part::Logs(kind, field) = part {
            return decode_logs(key, kind, field, value, &mut draft.frames);
        }
        if self.recorded.contains(&key.segment) {
            return Err(stored_twice(key));
        }
        let intern = |channel: &Channel| {
            self.channels.get(channel).cloned().unwrap_or_else(|| {
                self.channels.insert(channel.clone());
                channel.clone()
            })
        };
        draft.record = Some(decode_record(key, value, intern, &mut draft.frames)?);
        self.recorded.insert(key.segment);
        Ok(())
    }

    fn finish(self: Box<Self>) -> SegmentMeta {
        let (mut segments, mut orphans) = (Vec::with_capacity(self.recorded.len()), Vec::new());
        drop((self.positions, self.recorded));
        for Draft { key, record, frames } in self.drafts {
            match (record, PackedLogs::new(&frames)) {
                (Some(segment), logs) => segments.push(segment.with_logs(logs)),
                (None, logs) if !logs.is_empty() => orphans.push((key, logs)),
                (None, _) => {}
            }
        }
        SegmentMeta::of(segments, orphans.into_iter().collect())
    }
}
