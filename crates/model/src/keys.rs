//! The map of Milvus's key space.
//!
//! Keys are relative to the root path (`by-dev` by default), and each prefix ends in a slash, so
//! that `s/` never matches `statslog/`. Ids are unpadded decimals. Keys that are not listed here
//! belong to somebody else and are never read or written.

/// `{collection}/{partition}/{segment}`: a [`SegmentInfo`](crate::SegmentInfo) without its logs.
pub const SEGMENT: &str = "meta/datacoord-meta/s/";
/// `{collection}/{partition}/{segment}/{field}`: a [`FieldBinlog`](crate::FieldBinlog) of rows.
pub const INSERT_LOG: &str = "meta/datacoord-meta/binlog/";
/// As [`INSERT_LOG`], for deletes.
pub const DELTA_LOG: &str = "meta/datacoord-meta/deltalog/";
/// As [`INSERT_LOG`], for primary key statistics.
pub const STATS_LOG: &str = "meta/datacoord-meta/statslog/";
/// As [`INSERT_LOG`], for BM25 statistics.
pub const BM25_LOG: &str = "meta/datacoord-meta/bm25log/";
/// `{channel}`: a [`MsgPosition`](crate::MsgPosition).
pub const CHECKPOINT: &str = "meta/datacoord-meta/channel-cp/";
/// `{channel}`: the text `non-removed` or `removed`.
pub const CHANNEL_FLAG: &str = "meta/datacoord-meta/channel-removal/";
/// `{collection}/{index}`: a [`FieldIndex`](crate::FieldIndex).
pub const INDEX: &str = "meta/field-index/";
/// `{collection}/{partition}/{segment}/{build}`: a [`SegmentIndex`](crate::SegmentIndex).
pub const BUILD: &str = "meta/segment-index/";
/// `{type name}/{trigger}/{plan}`: a [`CompactionTask`](crate::CompactionTask).
pub const COMPACTION_TASK: &str = "meta/datacoord-meta/compaction-task/";
/// `{task}`: an [`AnalyzeTask`](crate::AnalyzeTask).
pub const ANALYZE_TASK: &str = "meta/datacoord-meta/analyze-task/";
/// `{task}`: a [`StatsTask`](crate::StatsTask).
pub const STATS_TASK: &str = "meta/datacoord-meta/stats-task/";
/// `{collection}/{partition}/{channel}/{version}`: a [`PartitionStatsInfo`](crate::PartitionStatsInfo).
pub const PARTITION_STATS: &str = "meta/datacoord-meta/partition-stats/";
/// `{collection}/{partition}/{channel}`: a version as decimal text.
pub const CURRENT_PARTITION_STATS: &str = "meta/datacoord-meta/current-partition-stats-version/";

/// `{database}`: a [`DatabaseInfo`](crate::DatabaseInfo).
pub const DATABASE: &str = "meta/root-coord/database/db-info/";
/// `{database}/{collection}`: a [`CollectionInfo`](crate::CollectionInfo).
pub const COLLECTION: &str = "meta/root-coord/database/collection-info/";
/// `{collection}`: a [`CollectionInfo`](crate::CollectionInfo) from before there were databases.
pub const LEGACY_COLLECTION: &str = "meta/root-coord/collection/";
/// `{collection}/{field}`: a [`FieldSchema`](crate::FieldSchema).
pub const FIELD: &str = "meta/root-coord/fields/";
/// `{collection}/{partition}`: a [`PartitionInfo`](crate::PartitionInfo).
pub const PARTITION: &str = "meta/root-coord/partitions/";
/// `{collection}/{function}`: a [`FunctionSchema`](crate::FunctionSchema).
pub const FUNCTION: &str = "meta/root-coord/functions/";
/// `{collection}/{field}`: a [`StructArrayFieldSchema`](crate::StructArrayFieldSchema).
pub const STRUCT_ARRAY_FIELD: &str = "meta/root-coord/struct-array-fields/";
/// The value that RootCoord leaves in place of a deleted key, through Milvus 2.6.
pub const TOMBSTONE: &[u8] = &[0xE2, 0x9B, 0xBC];

/// Every running Milvus process holds a leased key here.
pub const SESSION: &str = "meta/session/";
/// A counter that every starting Milvus process raises.
pub const SERVER_ID: &str = "meta/session/id";

/// Splits `path` at its slashes into exactly `N` ids, each spelled as Milvus would spell it.
///
/// ```
/// use segmeta_model::keys::ids;
///
/// assert_eq!(ids("7/-1/12"), Some([7, -1, 12]));
/// assert_eq!(ids("-9223372036854775808/0"), Some([i64::MIN, 0]));
/// for bad in ["7/012", "7/+1", "7/-0", "7/", "7/1/2", "7/9223372036854775808", "7/1x"] {
///     assert_eq!(ids::<2>(bad), None);
/// }
/// ```
pub fn ids<const N: usize>(path: &str) -> Option<[i64; N]> {
    let (mut rest, mut ids) = (path.as_bytes(), [0; N]);
    for (index, id) in ids.iter_mut().enumerate() {
        if index > 0 {
            rest = rest.strip_prefix(b"/")?;
        }
        (*id, rest) = match rest {
            [b'0', rest @ ..] => (0, rest),
            [b'-', digits @ ..] => {
                let (magnitude, rest) = magnitude(digits)?;
                (0i64.checked_sub_unsigned(magnitude)?, rest)
            }
            digits => {
                let (magnitude, rest) = magnitude(digits)?;
                (magnitude.try_into().ok()?, rest)
            }
        };
    }
    rest.is_empty().then_some(ids)
}

/// The number that `text` starts with, and the rest. A leading zero is refused, as two keys could
/// then name one record.
#[inline]
fn magnitude(text: &[u8]) -> Option<(u64, &[u8])> {
    // Nineteen digits cannot overflow.
    let digits = text.iter().take(19).take_while(|byte| byte.is_ascii_digit());
    let (number, length) = digits.fold((0, 0), |(number, length), digit| {
        (number * 10 + u64::from(digit - b'0'), length + 1)
    });
    matches!(text, [b'1'..=b'9', ..]).then(|| (number, &text[length..]))
}
