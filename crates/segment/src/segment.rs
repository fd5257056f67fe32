//! One segment in memory.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::take;
use std::sync::Arc;

use segmeta_model::{
    Binlog, Channel, CollectionId, LogId, MsgPosition, PartitionId, SegmentId, SegmentInfo,
    SegmentLevel, SegmentState, Stored, Timestamp, UnixNanos,
};

use crate::packed::{LogTotals, PackedLogs};
use crate::{LogKind, Logs, SegmentKey};

/// One version of a segment. Cloning it is cheap.
///
/// What queries filter on is read in place. The rest is kept packed, and [`info`](Self::info) and
/// [`logs`](Self::logs) unpack it. It serializes as its [`full_info`](Self::full_info).
#[derive(Clone, PartialEq, Eq)]
pub struct Segment {
    id: SegmentId,
    rows: i64,
    state: Narrow,
    level: Narrow,
    is_importing: bool,
    is_invisible: bool,
    is_sorted: bool,
    is_fake: bool,
    body: Arc<Body>,
}

// A walk over many segments is bound by the memory that it reads.
const _: () = assert!(size_of::<Segment>() <= 32);

/// An enum's number in half the room. One that does not fit stays in the body.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Narrow(i16);

impl Narrow {
    const TOO_WIDE: Self = Self(i16::MIN);

    fn take(number: &mut i32) -> Self {
        let narrow = i16::try_from(*number).map_or(Self::TOO_WIDE, Self);
        if narrow != Self::TOO_WIDE {
            *number = 0;
        }
        narrow
    }

    #[inline]
    fn get(self) -> Option<i32> {
        (self != Self::TOO_WIDE).then_some(self.0.into())
    }
}

#[derive(Clone, PartialEq, Eq)]
struct Body {
    collection: CollectionId,
    partition: PartitionId,
    channel: Channel,
    max_rows: i64,
    last_expire: Timestamp,
    dropped_at: UnixNanos,
    /// The times of the start and dml positions.
    times: [Timestamp; 2],
    positions: [Position; 2],
    compacted: bool,
    created_by_compaction: bool,
    has_manifest: bool,
    has_stats: bool,
    parents: Box<[SegmentId]>,
    totals: LogTotals,
    logs: PackedLogs,
    /// Every other field, as a `SegmentInfo`.
    rest: Box<[u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Absent,
    /// It names the segment's own channel, which `rest` does not repeat.
    OnOwnChannel,
    Elsewhere,
}

impl Segment {
    /// Packs a record that has no log lists in it. It needs [`with_logs`](Self::with_logs) next.
    pub(crate) fn pack(mut info: SegmentInfo) -> Self {
        let channel = take(&mut info.insert_channel);
        let strip = |position: &mut Option<MsgPosition>| match position {
            None => (Position::Absent, Timestamp(0)),
            Some(position) if position.channel_name == channel => {
                position.channel_name = Channel::default();
                (Position::OnOwnChannel, take(&mut position.timestamp))
            }
            Some(position) => (Position::Elsewhere, take(&mut position.timestamp)),
        };
        let (start, dml) = (strip(&mut info.start_position), strip(&mut info.dml_position));
        Self {
            id: take(&mut info.id),
            rows: take(&mut info.num_of_rows),
            state: Narrow::take(&mut info.state.0),
            level: Narrow::take(&mut info.level.0),
            is_importing: info.is_importing,
            is_invisible: info.is_invisible,
            is_sorted: info.is_sorted,
            is_fake: info.is_fake,
            body: Arc::new(Body {
                compacted: info.compacted,
                created_by_compaction: info.created_by_compaction,
                has_manifest: !info.manifest_path.is_empty(),
                has_stats: info.stats.is_some(),
                collection: take(&mut info.collection_id),
                partition: take(&mut info.partition_id),
                channel,
                max_rows: take(&mut info.max_row_num),
                last_expire: take(&mut info.last_expire_time),
                dropped_at: take(&mut info.dropped_at),
                times: [start.1, dml.1],
                positions: [start.0, dml.0],
                parents: take(&mut info.compaction_from).into(),
                totals: LogTotals::default(),
                logs: PackedLogs::default(),
                // Copied, as shrinking in place would leave a gap in the heap beside each segment.
                rest: info.encode().as_slice().into(),
            }),
        }
    }

    pub(crate) fn with_logs(self, logs: PackedLogs) -> Self {
        self.with_counted_logs(logs, None)
    }

    /// The same, for a caller that may have added them up already.
    pub(crate) fn with_counted_logs(mut self, logs: PackedLogs, totals: Option<LogTotals>) -> Self {
        let stats = if self.lists_logs() { None } else { self.info().stats };
        let totals = match stats {
            None => totals.unwrap_or_else(|| logs.totals(self.id)),
            Some(stats) => LogTotals {
                size: stats
                    .insert_binlog_size
                    .saturating_add(stats.stats_binlog_size)
                    .saturating_add(stats.delta_binlog_size),
                deletes: stats.delete_num_rows,
                files: stats.insert_binlog_count.saturating_add(stats.delta_binlog_count),
            },
        };
        let body = Arc::make_mut(&mut self.body);
        (body.logs, body.totals) = (logs, totals);
        self
    }

    /// Takes the logs of an earlier version, without looking at them unless a manifest is involved.
    pub(crate) fn with_logs_of(mut self, earlier: &Self) -> Self {
        if !(self.lists_logs() && earlier.lists_logs()) {
            return self.with_logs(earlier.body.logs.clone());
        }
        let body = Arc::make_mut(&mut self.body);
        (body.logs, body.totals) = (earlier.body.logs.clone(), earlier.body.totals);
        self
    }

    /// The stored record, without log lists.
    pub fn info(&self) -> SegmentInfo {
        let body = &*self.body;
        let mut info = SegmentInfo::decode(&body.rest).expect("we encoded it");
        for (which, position) in
            [&mut info.start_position, &mut info.dml_position].into_iter().enumerate()
        {
            if let Some(position) = position {
                position.timestamp = body.times[which];
                if body.positions[which] == Position::OnOwnChannel {
                    position.channel_name = body.channel.clone();
                }
            }
        }
        (info.id, info.num_of_rows) = (self.id, self.rows);
        info.state = self.state.get().map_or(info.state, SegmentState);
        info.level = self.level.get().map_or(info.level, SegmentLevel);
        (info.collection_id, info.partition_id, info.insert_channel) =
            (body.collection, body.partition, body.channel.clone());
        (info.max_row_num, info.last_expire_time, info.dropped_at) =
            (body.max_rows, body.last_expire, body.dropped_at);
        info.compaction_from = body.parents.to_vec();
        info
    }

    /// The record with its log lists in it, as Milvus holds it in memory.
    pub fn full_info(&self) -> SegmentInfo {
        let mut info = self.info();
        self.logs().put_into(&mut info);
        info
    }

    /// Its log lists, each kind in the order of the field ids.
    pub fn logs(&self) -> Logs {
        self.body.logs.unpack(self.id)
    }

    /// Its files of one kind, in all fields.
    pub fn files(&self, kind: LogKind) -> Vec<Binlog> {
        let mut files = Vec::new();
        let lists = self.body.logs.in_effect().filter(|frame| frame.place.kind == kind);
        lists.for_each(|frame| frame.visit(self.id, |log| files.push(log)));
        files
    }

    /// Whether it lists this file.
    pub fn has_log(&self, kind: LogKind, id: LogId) -> bool {
        self.files(kind).iter().any(|log| log.log_id == id)
    }

    /// The rows that its first insert list counts, if it has one that counts them.
    pub fn rows_in_logs(&self) -> Option<i64> {
        self.body.logs.rows(self.id)
    }

    /// The ids in its keys and paths.
    pub fn key(&self) -> SegmentKey {
        SegmentKey {
            collection: self.body.collection,
            partition: self.body.partition,
            segment: self.id,
        }
    }

    /// Where it is in its life.
    #[inline]
    pub fn state(&self) -> SegmentState {
        self.state.get().map_or_else(|| self.wide_enums().0, SegmentState)
    }

    /// What it holds.
    #[inline]
    pub fn level(&self) -> SegmentLevel {
        self.level.get().map_or_else(|| self.wide_enums().1, SegmentLevel)
    }

    #[cold]
    fn wide_enums(&self) -> (SegmentState, SegmentLevel) {
        let info = self.info();
        (info.state, info.level)
    }

    /// Its virtual channel.
    #[inline]
    pub fn channel(&self) -> &Channel {
        &self.body.channel
    }

    /// The segments that it was compacted from. They may have been collected since.
    pub fn parents(&self) -> &[SegmentId] {
        &self.body.parents
    }

    /// The time of its start position, if it has one.
    pub fn start_time(&self) -> Option<Timestamp> {
        (self.body.positions[0] != Position::Absent).then_some(self.body.times[0])
    }

    /// The time of its dml position, if it has one.
    pub fn dml_time(&self) -> Option<Timestamp> {
        (self.body.positions[1] != Position::Absent).then_some(self.body.times[1])
    }

    /// Whether its log lists are the whole truth. If not, only its manifest knows its files, and
    /// its sizes come from the totals in its record.
    pub fn lists_logs(&self) -> bool {
        !(self.body.has_manifest && self.body.has_stats)
    }

    pub(crate) fn packed_logs(&self) -> &PackedLogs {
        &self.body.logs
    }
}

macro_rules! getters {
    ($($name:ident: $type:ty = $($path:ident).+, $doc:literal;)*) => {
        impl Segment {$(
            #[doc = $doc]
            #[inline]
            pub fn $name(&self) -> $type {
                self.$($path).+
            }
        )*}
    };
}

getters! {
    id: SegmentId = id, "Its id.";
    collection: CollectionId = body.collection, "Its collection.";
    partition: PartitionId = body.partition, "Its partition; at level zero it may be [`PartitionId::ALL`].";
    rows: i64 = rows, "Its stored row count, deleted rows included.";
    max_rows: i64 = body.max_rows, "How many rows it has room for.";
    size: i64 = body.totals.size, "The bytes that all its logs take in memory.";
    deletes: i64 = body.totals.deletes, "The entries of its delta logs.";
    file_count: i64 = body.totals.files, "The number of its logs.";
    last_expire_time: Timestamp = body.last_expire, "When its latest allocation runs out, as of its last write.";
    dropped_at: UnixNanos = body.dropped_at, "When it was dropped. Milvus leaves this zero at times.";
    is_importing: bool = is_importing, "Whether it belongs to an import that is not committed yet.";
    is_invisible: bool = is_invisible, "Whether it is still kept from being served as sealed.";
    is_sorted: bool = is_sorted, "Whether its rows are in primary key order.";
    is_fake: bool = is_fake, "Whether it is a placeholder that is never served.";
    is_compacted: bool = body.compacted, "Whether it is marked as consumed by a compaction.";
    is_created_by_compaction: bool = body.created_by_compaction, "Whether a compaction wrote it.";
    has_manifest: bool = body.has_manifest, "Whether it has a manifest.";
}

impl Hash for Segment {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.full_info().fmt(formatter)
    }
}

impl serde::Serialize for Segment {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.full_info().serialize(serializer)
    }
}
