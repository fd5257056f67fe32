//! The log lists of a segment in one shared buffer, at about half their stored size.
//!
//! The buffer is a run of frames, one for each list: a flag byte, the field, a length and a body.
//! A body holds six numbers for each file, the ids and times as differences from their neighbours.
//! A list with anything more in it keeps its protobuf form instead. This never reaches the store.

mod numbers;

use std::sync::Arc;

use buffa::types::{borrow_bytes, decode_int64};
use segmeta_model::{
    Binlog, FieldBinlog, FieldId, LogId, SegmentId, Stored, Timestamp, put_varint, write_delimited,
};

use crate::{LogKind, Logs};

const KIND: u8 = 0b11;
const INLINE: u8 = 0b100;
const PROTOBUF: u8 = 0b1000;

/// Where a list is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) kind: LogKind,
    /// In the segment's record, as old versions had it, and not under a key of its own.
    pub(crate) is_inline: bool,
    pub(crate) field: FieldId,
}

/// One packed list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub(crate) place: Place,
    body: &'a [u8],
    whole: &'a [u8],
}

/// Frames in the order of their places.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PackedLogs(Option<Arc<[u8]>>);

/// Sums over the lists in effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogTotals {
    pub(crate) size: i64,
    pub(crate) deletes: i64,
    pub(crate) files: i64,
}

impl LogTotals {
    pub(crate) fn count(&mut self, kind: LogKind, log: &Binlog) {
        let deletes = if kind == LogKind::Delta { log.entries_num } else { 0 };
        self.add(Self { size: log.memory_size.max(0), deletes: deletes.max(0), files: 1 });
    }

    /// No part is negative, so the sums are the same in any order, even if they saturate.
    pub(crate) fn add(&mut self, other: Self) {
        self.size = self.size.saturating_add(other.size);
        self.deletes = self.deletes.saturating_add(other.deletes);
        self.files += other.files;
    }
}

/// Appends the frame of `list` to `out`.
pub(crate) fn pack(
    segment: SegmentId,
    kind: LogKind,
    is_inline: bool,
    list: &FieldBinlog,
    out: &mut Vec<u8>,
) {
    let is_plain =
        |log: &Binlog| log.field_null_counts.is_empty() && log.unknown.as_bytes().is_empty();
    let is_plain = list.child_fields.is_empty()
        && list.format.is_empty()
        && list.unknown.as_bytes().is_empty()
        && list.binlogs.iter().all(is_plain);
    out.push(kind as u8 | if is_inline { INLINE } else { 0 } | if is_plain { 0 } else { PROTOBUF });
    put_varint(list.field_id.0 as u64, out);
    if !is_plain {
        return write_delimited(out, |out| out.extend(list.encode()));
    }
    write_delimited(out, |body| pack_files(segment, &list.binlogs, body));
}

fn pack_files(segment: SegmentId, files: &[Binlog], body: &mut Vec<u8>) {
    // Ids and timestamps come from the same kind of clock, so the segment's id is near both.
    let (mut id, mut time) = (segment.0, segment.0);
    for log in files {
        let (from, to) = (log.timestamp_from.0 as i64, log.timestamp_to.0 as i64);
        let growth = log.memory_size.wrapping_sub(log.log_size);
        let (id_step, gap) = (log.log_id.0.wrapping_sub(id), from.wrapping_sub(time));
        let span = to.wrapping_sub(from);
        numbers::put([log.entries_num, log.log_size, growth, id_step, gap, span], body);
        (id, time) = (log.log_id.0, to);
    }
}

/// The frames that [`pack`] appended to `bytes`.
pub(crate) fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> + Clone {
    std::iter::from_fn(move || {
        let start = bytes;
        let flags = *bytes.split_off_first()?;
        let (field, body) =
            (FieldId(decode_int64(&mut bytes).ok()?), borrow_bytes(&mut bytes).ok()?);
        let place = Place {
            kind: LogKind::ALL[usize::from(flags & KIND)],
            is_inline: flags & INLINE != 0,
            field,
        };
        Some(Frame { place, body, whole: &start[..start.len() - bytes.len()] })
    })
}

impl Frame<'_> {
    pub(crate) fn unpack(&self, segment: SegmentId) -> FieldBinlog {
        if self.whole[0] & PROTOBUF != 0 {
            return FieldBinlog::decode(self.body).expect("we encoded it");
        }
        let mut list = FieldBinlog::new(self.place.field, []);
        self.visit(segment, |log| list.binlogs.push(log));
        list
    }

    /// Passes on each file, without building the list.
    pub(crate) fn visit(&self, segment: SegmentId, mut visit: impl FnMut(Binlog)) {
        if self.whole[0] & PROTOBUF != 0 {
            return self.unpack(segment).binlogs.into_iter().for_each(visit);
        }
        let (mut body, mut id, mut time) = (self.body, segment.0, segment.0);
        while !body.is_empty() {
            let [entries_num, log_size, growth, id_step, gap, span] = numbers::take(&mut body);
            let from = time.wrapping_add(gap);
            (id, time) = (id.wrapping_add(id_step), from.wrapping_add(span));
            visit(Binlog {
                entries_num,
                log_size,
                memory_size: log_size.wrapping_add(growth),
                log_id: LogId(id),
                timestamp_from: Timestamp(from as u64),
                timestamp_to: Timestamp(time as u64),
                ..Binlog::default()
            });
        }
    }
}

impl PackedLogs {
    /// From what [`pack`] wrote, in any order but with distinct places.
    pub(crate) fn new(bytes: &[u8]) -> Self {
        if frames(bytes).map(|frame| frame.place).is_sorted() {
            return Self((!bytes.is_empty()).then(|| bytes.into()));
        }
        let mut sorted: Vec<Frame<'_>> = frames(bytes).collect();
        sorted.sort_by_key(|frame| frame.place);
        Self(Some(sorted.iter().map(|frame| frame.whole).collect::<Vec<_>>().concat().into()))
    }

    /// From tidy lists that each get a key of their own.
    pub(crate) fn from_logs(segment: SegmentId, logs: &Logs) -> Self {
        let mut bytes = Vec::new();
        logs.lists().for_each(|(kind, list)| pack(segment, kind, false, list, &mut bytes));
        Self::new(&bytes)
    }

    /// The frames whose places `keep` accepts, together with those in `more`.
    pub(crate) fn spliced(&self, keep: impl Fn(Place) -> bool, more: &[u8]) -> Self {
        let kept = self.frames().filter(|frame| keep(frame.place)).map(|frame| frame.whole);
        Self::new(&kept.chain([more]).collect::<Vec<_>>().concat())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn frames(&self) -> impl Iterator<Item = Frame<'_>> + Clone {
        frames(self.0.as_deref().unwrap_or_default())
    }

    /// The lists that count: for each kind, the inline ones if there are any.
    pub(crate) fn in_effect(&self) -> impl Iterator<Item = Frame<'_>> {
        let mut is_inline = [false; 4];
        self.frames()
            .for_each(|frame| is_inline[frame.place.kind as usize] |= frame.place.is_inline);
        self.frames()
            .filter(move |frame| frame.place.is_inline == is_inline[frame.place.kind as usize])
    }

    pub(crate) fn unpack(&self, segment: SegmentId) -> Logs {
        let mut logs = Logs::default();
        self.in_effect().for_each(|frame| logs[frame.place.kind].push(frame.unpack(segment)));
        logs.tidied()
    }

    pub(crate) fn totals(&self, segment: SegmentId) -> LogTotals {
        let mut totals = LogTotals::default();
        for frame in self.in_effect() {
            frame.visit(segment, |log| totals.count(frame.place.kind, &log));
        }
        totals
    }

    /// The rows in the first insert list, unless there is none or one of its files gives no count.
    pub(crate) fn rows(&self, segment: SegmentId) -> Option<i64> {
        let first = self
            .in_effect()
            .find(|frame| frame.place.kind == LogKind::Insert && !frame.body.is_empty())?;
        let mut rows = Some(0i64);
        first.visit(segment, |log| {
            rows = rows
                .filter(|_| log.entries_num > 0)
                .and_then(|rows| rows.checked_add(log.entries_num))
        });
        rows.filter(|rows| *rows > 0)
    }
}
