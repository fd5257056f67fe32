//! The standard shape: collections of 100 flushed segments over 2 channels and 4 partitions, each
//! segment with both positions, cached stats, 5 fields of 2 insert logs, and 1 stats log.

use fastrand::Rng;
use segmeta_kv::Write;
use segmeta_model::{
    Binlog, CollectionId, FieldBinlog, FieldId, LogId, MsgPosition, PartitionId, SegmentId,
    SegmentInfo, SegmentState, Statistics, Stored, Timestamp, keys,
};
use segmeta_segment::{FlushReport, FlushStage, LogKind, Logs, SegmentKey};
use segmeta_store::DEFAULT_ROOT;

/// A record, five insert lists and a stats list.
pub(crate) const KEYS_PER_SEGMENT: usize = 7;
const SEGMENTS_PER_COLLECTION: usize = 100;
/// Milvus derives ids from its clock, which gives them 18 digits.
const FIRST_COLLECTION: i64 = 449_183_276_041_827_113;
const FIRST_SEGMENT: i64 = 451_927_384_650_192_877;
/// The ids from one segment to the next; its logs take some of them.
const ID_GAP: i64 = 400_009;
const FIRST_MILLIS: u64 = 1_724_000_000_000;
/// The bytes per row of the row id, timestamp, primary key, a text and a vector.
const FIELDS: [(i64, i64); 5] = [(0, 8), (1, 8), (100, 8), (101, 70), (102, 512)];

/// A data set. Each segment follows from its number alone, so none has to be kept. Numbers from
/// `segments` on give further segments in the same collections.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub(crate) segments: usize,
}

impl Data {
    pub(crate) fn new(segments: usize) -> Self {
        Self { segments }
    }

    pub(crate) fn collections(self) -> usize {
        self.segments / SEGMENTS_PER_COLLECTION
    }

    /// The ids rise with `number`.
    pub(crate) fn collection(self, number: usize) -> CollectionId {
        CollectionId(spaced(FIRST_COLLECTION, number))
    }

    pub(crate) fn id(self, number: usize) -> SegmentId {
        SegmentId(spaced(FIRST_SEGMENT, number))
    }

    /// Segment `number` before its first row.
    pub(crate) fn growing(self, number: usize) -> SegmentInfo {
        let (turn, owner) = (number / self.collections(), number % self.collections());
        let (collection, shard) = (self.collection(owner), turn % 2);
        let partition = PartitionId(collection.0 + 1 + (turn / 2 % 4) as i64);
        let physical = (2 * owner + shard) % 16;
        let channel = format!("by-dev-rootcoord-dml_{physical}_{collection}v{shard}");
        SegmentInfo {
            max_row_num: 1_000_000 + rng(owner).i64(0..800_000),
            ..SegmentInfo::growing(self.id(number), collection, partition, channel)
        }
    }

    /// The one report that flushes a growing segment.
    pub(crate) fn flush_report(self, segment: &SegmentInfo) -> FlushReport {
        let mut rng = rng(segment.id.0 as usize);
        let mut millis = FIRST_MILLIS + rng.u64(0..30_000_000_000);
        let times = [(); 4].map(|()| {
            millis += rng.u64(200..600_000);
            Timestamp(Timestamp::from_millis(millis).0 + rng.u64(0..16))
        });
        let rows = [(); 2].map(|()| rng.i64(1_000..400_000));
        let mut log_id = segment.id.0;
        let mut log = |entries: i64, bytes: i64, from: usize, to: usize| {
            log_id += rng.i64(1..2_000);
            Binlog {
                timestamp_from: times[from],
                timestamp_to: times[to],
                log_size: bytes * rng.i64(300..950) / 1_000,
                ..Binlog::new(LogId(log_id), entries, bytes + rng.i64(0..entries))
            }
        };
        let insert = FIELDS.map(|(field, width)| {
            let logs = [0, 1].map(|n| log(rows[n], rows[n] * width, 2 * n, 2 * n + 1));
            FieldBinlog::new(FieldId(field), logs)
        });
        let rows = rows[0] + rows[1];
        let stats = vec![FieldBinlog::new(FieldId(100), [log(rows, 2 * rows, 0, 3)])];
        let group = format!("by-dev-dataNode-{}", rng.u32(10..400));
        let mut position = |time| MsgPosition {
            msg_group: group.clone(),
            ..MsgPosition::new(segment.insert_channel.clone(), rng.u64(..).to_le_bytes(), time)
        };
        FlushReport {
            segment: segment.id,
            logs: Logs { insert: insert.into(), stats, ..Logs::default() },
            rows,
            start_position: Some(position(times[0])),
            position: position(times[3]),
            stage: FlushStage::Final,
        }
    }

    /// Segment `number` in the standard shape, with its log lists in it.
    pub(crate) fn flushed(self, number: usize) -> SegmentInfo {
        let growing = self.growing(number);
        let FlushReport { logs, rows, start_position, position, .. } = self.flush_report(&growing);
        let size = |kind| logs.files(kind).map(|log| log.memory_size).sum();
        let from = start_position.as_ref().map_or(position.timestamp, |start| start.timestamp);
        let to = position.timestamp;
        let quintile = |n| (from.0 + (to.0 - from.0) * n / 5) as i64;
        let mut info = SegmentInfo {
            state: SegmentState::Flushed,
            num_of_rows: rows,
            last_expire_time: to,
            start_position,
            dml_position: Some(position),
            stats: Some(Statistics {
                insert_binlog_size: size(LogKind::Insert),
                stats_binlog_size: size(LogKind::Stats),
                insert_binlog_count: logs.files(LogKind::Insert).count() as i64,
                timestamp_quantiles: (1..=5).map(quintile).collect(),
                timestamp_from: from,
                timestamp_to: to,
                ..Statistics::default()
            }),
            ..growing
        };
        logs.put_into(&mut info);
        info
    }

    /// The keys and values of one collection.
    pub(crate) fn writes(self, collection: usize) -> impl Iterator<Item = Write> {
        (collection..self.segments).step_by(self.collections()).flat_map(move |number| {
            let mut info = self.flushed(number);
            let logs = Logs::take_from(&mut info);
            puts(DEFAULT_ROOT, &info, &logs)
        })
    }

    pub(crate) fn value_bytes_per_segment(self) -> f64 {
        let writes = (0..self.collections()).flat_map(|collection| self.writes(collection));
        let bytes: usize = writes.filter_map(|write| write.value).map(|value| value.len()).sum();
        bytes as f64 / self.segments as f64
    }
}

/// The kinds of log that the standard shape has, with their key families.
pub(crate) const LOG_FAMILIES: [(LogKind, &str); 2] =
    [(LogKind::Insert, keys::INSERT_LOG), (LogKind::Stats, keys::STATS_LOG)];

/// The puts that store a record and its lists under `root`.
pub(crate) fn puts(root: &str, info: &SegmentInfo, logs: &Logs) -> Vec<Write> {
    let key = SegmentKey::of(info);
    let lists = LOG_FAMILIES.into_iter().flat_map(|(kind, family)| {
        logs[kind].iter().map(move |list| {
            Write::put(format!("{root}/{family}{key}/{}", list.field_id), list.encode())
        })
    });
    lists.chain([Write::put(format!("{root}/{}{key}", keys::SEGMENT), info.encode())]).collect()
}

/// A generator of its own for each number.
pub(crate) fn rng(number: usize) -> Rng {
    Rng::with_seed((number as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

fn spaced(first: i64, number: usize) -> i64 {
    first + number as i64 * ID_GAP + rng(number).i64(0..ID_GAP / 2)
}

#[cfg(test)]
mod tests {
    use super::{Data, KEYS_PER_SEGMENT};

    #[test]
    fn the_data_has_the_standard_shape() {
        let data = Data::new(1_000);
        assert_eq!(data.writes(3).count(), 100 * KEYS_PER_SEGMENT);
        assert!((data.value_bytes_per_segment() - 860.0).abs() < 30.0);
    }
}
