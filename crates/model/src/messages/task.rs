//! Compaction, analyze and stats tasks, and partition stats.

use crate::wire::messages;
use crate::{
    Attempt, Blob, Channel, CollectionId, CollectionSchema, CompactionTaskState, CompactionType,
    DataType, FieldId, FieldSchema, FunctionSchema, JobState, MsgPosition, NodeId, PartitionId,
    PlanId, SegmentId, StatsSubJob, TaskId, TriggerId, UnixSeconds,
};

messages! {
    /// A task that rewrites segments. Milvus 2.4.5 wrote some of its times in milliseconds.
    CompactionTask {
        1 plan_id: PlanId = "Its id.",
        2 trigger_id: TriggerId = "The tasks that were planned with it.",
        3 collection_id: CollectionId = "The inputs' collection.",
        4 partition_id: PartitionId = "The inputs' partition.",
        5 channel: Channel = "The inputs' channel.",
        6 r#type: CompactionType = "What it does.",
        7 state: CompactionTaskState = "Where it is in its life.",
        8 fail_reason: String = "Why it failed.",
        9 start_time: UnixSeconds = "When it was planned.",
        10 end_time: UnixSeconds = "When it ended.",
        11 timeout_in_seconds: i32 = "How long it may run.",
        12 retry_times: i32 = "The retries in its present state.",
        13 collection_ttl: i64 = "How long rows live, in nanoseconds; forever unless positive.",
        14 total_rows: i64 = "The rows of its inputs.",
        15 input_segments: Vec<SegmentId> = "Its inputs.",
        16 result_segments: Vec<SegmentId> = "Its outputs.",
        17 pos: Option<MsgPosition> = "At level zero: its targets start before this.",
        18 node_id: NodeId = "Its worker, or 0 or -1 for none.",
        19 schema: Option<CollectionSchema> = "The collection's schema when it was planned.",
        20 clustering_key_field: Option<FieldSchema> = "The field to cluster by.",
        21 max_segment_rows: i64 = "The most rows in an output.",
        22 prefer_segment_rows: i64 = "The rows to aim for in an output.",
        23 analyze_task_id: TaskId = "The id set aside for its analyze task.",
        24 analyze_version: Attempt = "The attempt of that task whose result it uses.",
        25 last_state_start_time: UnixSeconds = "When it entered its present state.",
        26 max_size: i64 = "The most bytes in an output.",
        27 tmp_segments: Vec<SegmentId> = "A clustering's outputs before they are sorted.",
        28 pre_allocated_segment_ids: Option<IdRange> = "The ids set aside for its outputs.",
        29 diff_functions: Vec<FunctionSchema> = "The functions whose output it must fill in.",
    }

    /// A run of ids.
    IdRange {
        1 begin: i64 = "The first id.",
        2 end: i64 = "The first id after the run.",
    }

    /// One version of the statistics that a clustering leaves for a channel and partition.
    PartitionStatsInfo {
        1 collection_id: CollectionId = "Its collection.",
        2 partition_id: PartitionId = "Its partition.",
        3 vchannel: Channel = "Its channel.",
        4 version: PlanId = "The clustering that made it.",
        5 segment_ids: Vec<SegmentId> = "The segments that it describes.",
        6 analyze_task_id: TaskId = "The clustering's analyze task. Milvus usually leaves it 0.",
        7 commit_time: UnixSeconds = "When it was stored.",
    }

    /// A job that finds the centroids for clustering by a vector field.
    AnalyzeTask {
        1 collection_id: CollectionId = "The segments' collection.",
        2 partition_id: PartitionId = "The segments' partition.",
        3 field_id: FieldId = "The vector field.",
        4 field_name: String = "That field's name.",
        5 field_type: DataType = "That field's type.",
        6 task_id: TaskId = "Its id.",
        7 version: Attempt = "Its latest attempt.",
        8 segment_ids: Vec<SegmentId> = "The segments that it reads.",
        9 node_id: NodeId = "Its worker.",
        10 state: JobState = "Where it is in its life.",
        11 fail_reason: String = "Why it failed.",
        12 dim: i64 = "The vectors' dimension.",
        13 centroids_file: String = "The path of its result.",
    }

    /// A job that sorts a segment or builds its text, BM25 or JSON statistics.
    StatsTask {
        1 collection_id: CollectionId = "The segment's collection.",
        2 partition_id: PartitionId = "The segment's partition.",
        3 segment_id: SegmentId = "The segment that it reads.",
        4 insert_channel: Channel = "The segment's channel.",
        5 task_id: TaskId = "Its id.",
        6 version: Attempt = "Its latest attempt.",
        7 node_id: NodeId = "Its worker.",
        8 state: JobState = "Where it is in its life.",
        9 fail_reason: String = "Why it failed.",
        10 target_segment_id: SegmentId = "The segment that it writes.",
        11 sub_job_type: StatsSubJob = "What it produces.",
        12 can_recycle: bool = "Whether it may be removed once it has ended.",
        13 file_resources: Vec<Blob> = "The analyzer's files, not interpreted here.",
    }
}

impl IdRange {
    /// Whether `id` is in the run.
    pub fn contains(&self, id: i64) -> bool {
        (self.begin..self.end).contains(&id)
    }
}

impl From<std::ops::Range<i64>> for IdRange {
    fn from(ids: std::ops::Range<i64>) -> Self {
        Self { begin: ids.start, end: ids.end, ..Self::default() }
    }
}
