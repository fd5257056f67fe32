//! Index definitions and their builds.

use crate::wire::messages;
use crate::{
    Attempt, BuildId, CollectionId, FieldId, IndexId, IndexState, IndexStorePathVersion,
    KeyValuePair, NodeId, PartitionId, SegmentId, Timestamp, UnixSeconds,
};

messages! {
    /// An index definition as it is stored.
    FieldIndex {
        1 index_info: IndexInfo = "The definition.",
        2 deleted: bool = "Whether it was dropped and waits to be collected.",
        3 create_time: Timestamp = "When it was created.",
        4 min_schema_version: i32 = "Not written by Milvus.",
    }

    /// What an index covers and how it is built.
    IndexInfo {
        1 collection_id: CollectionId = "Its collection.",
        2 field_id: FieldId = "The field that it covers.",
        3 index_name: String = "Its name, unique among the collection's live indexes.",
        4 index_id: IndexId = "Its id.",
        5 type_params: Vec<KeyValuePair> = "The field's parameters, such as `dim`.",
        6 index_params: Vec<KeyValuePair> = "The parameters in effect, `index_type` among them.",
        11 is_auto_index: bool = "Whether Milvus chose the type.",
        12 user_index_params: Vec<KeyValuePair> = "The parameters as the user gave them.",
    }

    /// A build: one index on one segment.
    SegmentIndex {
        1 collection_id: CollectionId = "The segment's collection.",
        2 partition_id: PartitionId = "The segment's partition.",
        3 segment_id: SegmentId = "The segment.",
        4 num_rows: i64 = "The segment's rows.",
        5 index_id: IndexId = "The definition.",
        6 build_id: BuildId = "Its id.",
        7 node_id: NodeId = "Its worker.",
        8 index_version: Attempt = "Its latest attempt.",
        9 state: IndexState = "Where it is in its life.",
        10 fail_reason: String = "Why it failed.",
        11 index_file_keys: Vec<String> = "The names of its files.",
        12 deleted: bool = "Whether it was cancelled.",
        13 create_time: u64 = "Unix seconds from Milvus 2.5 on; a timestamp in 2.2 and the segment id in between.",
        14 serialize_size: u64 = "Its stored bytes.",
        15 write_handoff: bool = "No longer used.",
        16 current_index_version: i32 = "The version of the vector engine that built it.",
        17 index_store_version: i64 = "No longer used.",
        18 finished_time: UnixSeconds = "When it ended.",
        19 mem_size: u64 = "Its bytes in memory.",
        20 current_scalar_index_version: i32 = "The version of the scalar engine that built it.",
        21 index_type: String = "The type that was built.",
        22 index_store_path_version: IndexStorePathVersion = "Where its files are.",
    }
}

impl IndexInfo {
    /// The type in effect, such as `HNSW`.
    pub fn index_type(&self) -> Option<&str> {
        KeyValuePair::find(&self.index_params, "index_type")
    }

    /// The path into a JSON field that it covers, if it covers only one.
    pub fn json_path(&self) -> Option<&str> {
        KeyValuePair::find(&self.index_params, "json_path")
    }

    /// Whether both cover the same field, other than by different paths into it.
    pub fn overlaps(&self, other: &Self) -> bool {
        let paths = self.json_path().zip(other.json_path());
        self.field_id == other.field_id && paths.is_none_or(|(ours, theirs)| ours == theirs)
    }
}
