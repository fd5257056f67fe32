//! Loads segments in bulk.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use segmeta_model::{Channel, DecodeError, FieldId, SegmentId, keys};
use segmeta_store::{Loader, Reject};

use crate::key::Part;
use crate::packed::{LogTotals, PackedLogs};
use crate::storage::{decode_logs, decode_record, stored_twice};
use crate::{LogKind, Segment, SegmentKey, SegmentMeta};

/// Room for the lists of a segment with a handful of fields, which spares most reallocations.
const USUAL_FRAME_BYTES: usize = 320;

/// Gathers the keys of each segment, and builds the indexes once at the end.
#[derive(Default)]
pub(crate) struct SegmentLoader {
    drafts: Mutex<Drafts>,
    channels: Mutex<HashSet<Channel>>,
}

#[derive(Default)]
struct Drafts {
    all: Vec<Draft>,
    /// The latest draft of each id.
    positions: HashMap<SegmentId, usize>,
    /// The draft that the last piece went to.
    last: usize,
}

struct Draft {
    key: SegmentKey,
    record: Option<Segment>,
    frames: Vec<u8>,
    /// Unknown once there are lists inside the record, which overrule others.
    totals: Option<LogTotals>,
    /// An earlier draft with the same id, under another collection or partition.
    namesake: Option<usize>,
}

/// A run of keys, decoded without a lock.
struct Run<'a> {
    pieces: Vec<Piece>,
    frames: Vec<u8>,
    /// The key that began the last piece, up to its field, if that piece holds lists.
    last_list: Option<(&'a str, LogKind)>,
}

/// A record, or neighbouring lists of one segment.
struct Piece {
    key: SegmentKey,
    record: Option<Segment>,
    frames: Range<usize>,
    totals: LogTotals,
}

impl<'a> Run<'a> {
    fn add(
        &mut self,
        stored: &'a str,
        value: &[u8],
        intern: impl FnOnce(&Channel) -> Channel,
    ) -> Result<(), DecodeError> {
        // Most keys differ from the last only in their field.
        if let (Some((stem, kind)), Some(piece)) = (self.last_list, self.pieces.last_mut())
            && let Some([field]) = stored.strip_prefix(stem).and_then(keys::ids)
        {
            piece.totals.add(decode_logs(
                piece.key,
                kind,
                FieldId(field),
                value,
                &mut self.frames,
            )?);
            piece.frames.end = self.frames.len();
            return Ok(());
        }
        let ((key, part), start) = (SegmentKey::parse(stored)?, self.frames.len());
        let mut totals = LogTotals::default();
        let record;
        (record, self.last_list) = match part {
            Part::Record => (Some(decode_record(key, value, intern, &mut self.frames)?), None),
            Part::Logs(kind, field) => {
                totals = decode_logs(key, kind, field, value, &mut self.frames)?;
                (None, Some((stored.trim_end_matches(|letter| letter != '/'), kind)))
            }
        };
        self.pieces.push(Piece { key, record, frames: start..self.frames.len(), totals });
        Ok(())
    }
}

impl Drafts {
    fn add(&mut self, piece: Piece, frames: &[u8], reject: Reject<'_>) {
        let Piece { key, record, totals, .. } = piece;
        if record.is_some() && !self.make_way_for(key, reject) {
            return;
        }
        // Every key family lists the segments in the same order, so most lists need no lookup.
        let nearby = (self.last..self.last + 2)
            .find(|&position| self.all.get(position).is_some_and(|draft| draft.key == key));
        self.last = nearby.unwrap_or_else(|| self.find(key));
        let draft = &mut self.all[self.last];
        if !frames.is_empty() {
            draft.frames.reserve(USUAL_FRAME_BYTES.saturating_sub(draft.frames.len()));
            draft.frames.extend_from_slice(frames);
            draft.totals.take_if(|_| record.is_some());
            draft.totals.iter_mut().for_each(|sum| sum.add(totals));
        }
        draft.record = record.or(draft.record.take());
    }

    /// An id takes one record only, that with the lowest key. Returns whether this one is it.
    fn make_way_for(&mut self, key: SegmentKey, reject: Reject<'_>) -> bool {
        let Some(rival) = self.namesakes(key).find(|&it| self.all[it].record.is_some()) else {
            return true;
        };
        let [own, other] = [key, self.all[rival].key].map(|key| key.key_of(Part::Record));
        self.all[rival].record.take_if(|_| own < other);
        reject((&own).max(&other), stored_twice(key));
        own < other
    }

    /// The positions of the drafts with the id of `key`, the latest first.
    fn namesakes(&self, key: SegmentKey) -> impl Iterator<Item = usize> {
        let latest = self.positions.get(&key.segment).copied();
        std::iter::successors(latest, |&position| self.all[position].namesake)
    }

    /// The position of the draft of `key`, which is made if need be.
    fn find(&mut self, key: SegmentKey) -> usize {
        let known = self.namesakes(key).find(|&position| self.all[position].key == key);
        known.unwrap_or_else(|| {
            let namesake = self.positions.insert(key.segment, self.all.len());
            let totals = Some(LogTotals::default());
            self.all.push(Draft { key, record: None, frames: Vec::new(), totals, namesake });
            self.all.len() - 1
        })
    }
}

impl SegmentLoader {
    fn intern(&self, channel: &Channel) -> Channel {
        let mut channels = self.channels.lock();
        channels.get(channel).cloned().unwrap_or_else(|| {
            channels.insert(channel.clone());
            channel.clone()
        })
    }
}

impl Loader<SegmentMeta> for SegmentLoader {
    fn add(&self, entries: &[(&str, &[u8])], reject: Reject<'_>) {
        let bytes = entries.iter().map(|(_, value)| value.len()).sum();
        let (pieces, frames) = (Vec::with_capacity(entries.len()), Vec::with_capacity(bytes));
        let mut run = Run { pieces, frames, last_list: None };
        for (key, value) in entries {
            let added = run.add(key, value, |channel| self.intern(channel));
            added.unwrap_or_else(|reason| reject(key, reason));
        }
        let mut drafts = self.drafts.lock();
        for piece in run.pieces {
            let frames = &run.frames[piece.frames.clone()];
            drafts.add(piece, frames, reject);
        }
    }

    fn finish(self: Box<Self>, _: Reject<'_>) -> SegmentMeta {
        let mut drafts = self.drafts.into_inner().all;
        let middle = drafts.len() / 2;
        let (first, second) = drafts.split_at_mut(middle);
        let (first, second) = both(middle, || complete(first), || complete(second));
        let segments = drafts.into_iter().filter_map(|draft| draft.record).collect();
        SegmentMeta::of(segments, first.into_iter().chain(second).collect())
    }
}

/// Gives each record its log lists. Returns the lists that have no record.
fn complete(drafts: &mut [Draft]) -> Vec<(SegmentKey, PackedLogs)> {
    let mut orphans = Vec::new();
    for Draft { key, record, frames, totals, .. } in drafts {
        match (record.take(), PackedLogs::new(&std::mem::take(frames))) {
            (Some(segment), logs) => *record = Some(segment.with_counted_logs(logs, *totals)),
            // A record that had to make way takes the lists inside it along.
            (None, logs) => orphans.push((*key, logs.spliced(|place| !place.is_inline, &[]))),
        }
    }
    orphans.retain(|(_, logs)| !logs.is_empty());
    orphans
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
