//! Segments, their logs and queue positions.

use std::collections::BTreeMap;

use crate::wire::messages;
use crate::{
    Attempt, Blob, Channel, CollectionId, FieldId, LogId, PartitionId, PlanId, SegmentId,
    SegmentLevel, SegmentState, TaskId, Timestamp, UnixNanos, WalName,
};

messages! {
    /// A segment: a set of files with rows or deletes of one channel and partition.
    SegmentInfo {
        1 id: SegmentId = "Its id.",
        2 collection_id: CollectionId = "Its collection.",
        3 partition_id: PartitionId = "Its partition; at level zero it may be [`PartitionId::ALL`].",
        4 insert_channel: Channel = "Its virtual channel.",
        5 num_of_rows: i64 = "Its rows, deleted ones included.",
        6 state: SegmentState = "Where it is in its life.",
        7 max_row_num: i64 = "How many rows it has room for.",
        8 last_expire_time: Timestamp = "When its latest allocation runs out.",
        9 start_position: Option<MsgPosition> = "Where its data begins in the queue.",
        10 dml_position: Option<MsgPosition> = "How far its files cover the queue.",
        11 binlogs: Vec<FieldBinlog> = "Its insert logs.",
        12 statslogs: Vec<FieldBinlog> = "Its primary key statistics.",
        13 deltalogs: Vec<FieldBinlog> = "Its delete logs.",
        14 created_by_compaction: bool = "Whether a compaction wrote it.",
        15 compaction_from: Vec<SegmentId> = "The segments that it was made from.",
        16 dropped_at: UnixNanos = "When it was dropped.",
        17 is_importing: bool = "Whether it belongs to an import that is not committed yet.",
        18 is_fake: bool = "Whether it is a placeholder that is never served.",
        19 compacted: bool = "Whether a compaction consumed it. Milvus does not always set this.",
        20 level: SegmentLevel = "What it holds.",
        21 storage_version: i64 = "Its file format: 0 binlogs, 2 column groups, 3 a manifest.",
        22 partition_stats_version: PlanId = "The clustering that describes it.",
        23 last_level: SegmentLevel = "The level to go back to.",
        24 last_partition_stats_version: PlanId = "The stats version to go back to.",
        25 is_sorted: bool = "Whether its rows are in primary key order.",
        26 text_stats_logs: BTreeMap<FieldId, TextIndexStats> = "Its text indexes.",
        27 bm25_statslogs: Vec<FieldBinlog> = "Its BM25 statistics.",
        28 is_invisible: bool = "Whether it is still kept from being served as sealed.",
        29 json_key_stats: BTreeMap<FieldId, JsonKeyStats> = "Its JSON key indexes.",
        30 is_created_by_streaming: bool = "Whether a streaming node opened it.",
        31 is_sorted_by_namespace: bool = "Whether its rows are in namespace order.",
        32 manifest_path: String = "JSON that locates its manifest, if it has one.",
        33 expir_quantiles: Vec<i64> = "The quintiles of its rows' expiry times.",
        34 schema_version: i32 = "The version of the schema that its files follow.",
        35 data_version: i32 = "How often it was rewritten in place.",
        36 commit_timestamp: Timestamp = "When its import was committed; if set, it overrides the positions' times.",
        37 child_manifest_paths: Vec<String> = "Used by Milvus in replies only.",
        38 stats: Option<Statistics> = "Totals over its logs.",
    }

    /// The logs of one field or column group.
    FieldBinlog {
        1 field_id: FieldId = "The field or group. It means nothing for delta logs.",
        2 binlogs: Vec<Binlog> = "The files.",
        3 child_fields: Vec<FieldId> = "The fields in the group.",
        4 format: String = "The files' format.",
    }

    /// One log file.
    Binlog {
        1 entries_num: i64 = "Its rows or deletes.",
        2 timestamp_from: Timestamp = "Its earliest entry.",
        3 timestamp_to: Timestamp = "Its latest entry.",
        4 log_path: String = "Where old versions named the file. Empty once loaded.",
        5 log_size: i64 = "Its stored bytes; in insert logs of Milvus 2.2 and 2.3, its bytes in memory.",
        6 log_id: LogId = "Its file name.",
        7 memory_size: i64 = "Its bytes in memory.",
        8 field_null_counts: BTreeMap<FieldId, i64> = "The nulls in each field.",
    }

    /// Totals over a segment's logs, which the newest Milvus trusts instead of the lists.
    Statistics {
        1 insert_binlog_size: i64 = "The memory size of the insert logs.",
        2 stats_binlog_size: i64 = "The memory size of the key and BM25 statistics.",
        3 delta_binlog_size: i64 = "The memory size of the delta logs.",
        4 delete_num_rows: i64 = "The entries of the delta logs.",
        5 insert_binlog_count: i64 = "The number of insert logs.",
        6 delta_binlog_count: i64 = "The number of delta logs.",
        8 timestamp_quantiles: Vec<i64> = "The quintiles of the rows' timestamps.",
        9 timestamp_from: Timestamp = "The earliest row.",
        10 timestamp_to: Timestamp = "The latest row.",
        11 delta_timestamp_from: Timestamp = "The earliest delete.",
        12 delta_timestamp_to: Timestamp = "The latest delete.",
        13 null_counts: BTreeMap<FieldId, i64> = "The nulls in each field.",
    }

    /// The text index of one field of a segment.
    TextIndexStats {
        1 field_id: FieldId = "The field.",
        2 version: Attempt = "The attempt that built it.",
        3 files: Vec<String> = "File names or, in older records, whole paths.",
        4 log_size: i64 = "Its stored bytes.",
        5 memory_size: i64 = "Its bytes in memory.",
        6 build_id: TaskId = "The task that built it.",
        7 current_scalar_index_version: i32 = "The version of the engine that built it.",
    }

    /// The JSON key index of one field of a segment.
    JsonKeyStats {
        1 field_id: FieldId = "The field.",
        2 version: Attempt = "The attempt that built it.",
        3 files: Vec<String> = "Relative paths or, in older records, whole ones.",
        4 log_size: i64 = "Its stored bytes.",
        5 memory_size: i64 = "Its bytes in memory.",
        6 build_id: TaskId = "The task that built it.",
        7 json_key_stats_data_format: i64 = "The version of its format.",
    }

    /// A place in a message queue.
    MsgPosition {
        1 channel_name: Channel = "The channel.",
        2 msg_id: Blob = "The queue's own offset.",
        3 msg_group: String = "The consumer group.",
        4 timestamp: Timestamp = "The time at that offset.",
        5 wal_name: WalName = "The kind of queue.",
    }
}

impl SegmentInfo {
    /// An empty, growing level-one segment.
    pub fn growing(
        id: SegmentId,
        collection: CollectionId,
        partition: PartitionId,
        channel: impl Into<Channel>,
    ) -> Self {
        Self {
            id,
            collection_id: collection,
            partition_id: partition,
            insert_channel: channel.into(),
            state: SegmentState::Growing,
            level: SegmentLevel::L1,
            ..Self::default()
        }
    }
}

impl FieldBinlog {
    /// The list of `binlogs` for `field`.
    pub fn new(field: FieldId, binlogs: impl IntoIterator<Item = Binlog>) -> Self {
        Self { field_id: field, binlogs: binlogs.into_iter().collect(), ..Self::default() }
    }
}

impl Binlog {
    /// A file of `entries` rows or deletes that takes `bytes`, stored and in memory.
    pub fn new(id: LogId, entries: i64, bytes: i64) -> Self {
        Self {
            log_id: id,
            entries_num: entries,
            log_size: bytes,
            memory_size: bytes,
            ..Self::default()
        }
    }
}

impl MsgPosition {
    /// The position of `offset` in `channel`, at `timestamp`.
    pub fn new(
        channel: impl Into<Channel>,
        offset: impl Into<Vec<u8>>,
        timestamp: Timestamp,
    ) -> Self {
        Self {
            channel_name: channel.into(),
            msg_id: Blob(offset.into()),
            timestamp,
            ..Self::default()
        }
    }

    /// Whether a consumer can seek to it. WoodPecker seeks by time alone.
    pub fn is_seekable(&self) -> bool {
        (!self.msg_id.0.is_empty() || self.wal_name == WalName::WoodPecker)
            && self.timestamp != Timestamp::MAX
    }
}
