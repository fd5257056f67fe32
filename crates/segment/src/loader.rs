//! Loads segments in bulk.

use foldhash::{HashMap, HashSet};
use segmeta_model::{Channel, DecodeError, FieldId, SegmentId, keys};
use segmeta_store::Loader;

use crate::key::Part;
use crate::packed::PackedLogs;
use crate::storage::{decode_logs, decode_record, stored_twice};
use crate::{LogKind, Segment, SegmentKey, SegmentMeta};

/// Room for the lists of a segment with a handful of fields, which spares most reallocations.
const USUAL_FRAME_BYTES: usize = 320;

/// Gathers the keys of each segment, and builds the indexes once at the end.
#[derive(Default)]
pub(crate) struct SegmentLoader {
    drafts: Vec<Draft>,
    positions: HashMap<SegmentKey, usize>,
    /// The draft that the last key went to.
    last: usize,
    /// The last log key up to its field, and the kind of its list.
    last_list: (String, Option<LogKind>),
    recorded: HashSet<SegmentId>,
    channels: HashSet<Channel>,
}

struct Draft {
    key: SegmentKey,
    record: Option<Segment>,
    frames: Vec<u8>,
}

impl SegmentLoader {
    /// The draft that a stored key belongs to. Most keys differ from the last only in their field.
    fn locate(&mut self, stored: &str) -> Result<(usize, Part), DecodeError> {
        let (stem, last_kind) = &mut self.last_list;
        let field = || stored.strip_prefix(stem.as_str()).and_then(keys::ids);
        if let Some((kind, [field])) = last_kind.and_then(|kind| Some((kind, field()?))) {
            return Ok((self.last, Part::Logs(kind, FieldId(field))));
        }
        let (key, part) = SegmentKey::parse(stored)?;
        *last_kind = None;
        if let Part::Logs(kind, _) = part {
            stored.trim_end_matches(|letter| letter != '/').clone_into(stem);
            *last_kind = Some(kind);
        }
        Ok((self.position_of(key), part))
    }

    fn position_of(&mut self, key: SegmentKey) -> usize {
        // Every key family lists the segments in the same order, so most keys need no lookup.
        let nearby = (self.last..self.last + 2)
            .find(|&position| self.drafts.get(position).is_some_and(|draft| draft.key == key));
        self.last = nearby.unwrap_or_else(|| {
            *self.positions.entry(key).or_insert_with(|| {
                self.drafts.push(Draft {
                    key,
                    record: None,
                    frames: Vec::with_capacity(USUAL_FRAME_BYTES),
                });
                self.drafts.len() - 1
            })
        });
        self.last
    }
}

impl Loader<SegmentMeta> for SegmentLoader {
    fn add(&mut self, key: &str, value: &[u8]) -> Result<(), DecodeError> {
        let (position, part) = self.locate(key)?;
        let draft = &mut self.drafts[position];
        let key = draft.key;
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
        let Self { mut drafts, .. } = *self;
        let second_half = drafts.split_off(drafts.len() / 2);
        let (mut first, second) =
            both(second_half.len(), || complete(drafts), || complete(second_half));
        first.0.extend(second.0);
        SegmentMeta::of(first.0, first.1.into_iter().chain(second.1).collect())
    }
}

/// The segments, and the log lists that have no record.
fn complete(drafts: Vec<Draft>) -> (Vec<Segment>, Vec<(SegmentKey, PackedLogs)>) {
    let (mut segments, mut orphans) = (Vec::with_capacity(drafts.len()), Vec::new());
    for Draft { key, record, frames } in drafts {
        match (record, PackedLogs::new(&frames)) {
            (Some(segment), logs) => segments.push(segment.with_logs(logs)),
            (None, logs) if !logs.is_empty() => orphans.push((key, logs)),
            (None, _) => {}
        }
    }
    (segments, orphans)
}

/// Runs two jobs over so many `segments`, on two threads if that is worth starting one.
pub(crate) fn both<A, B: Send>(
    segments: usize,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    const WORTH_A_THREAD: usize = 2000;
    if segments < WORTH_A_THREAD {
        return (first(), second());
    }
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
