//! The enums in Milvus's messages.

use crate::wire::enums;

enums! {
    /// Where a segment is in its life.
    SegmentState {
        0 None "SegmentStateNone",
        1 NotExist "NotExist",
        2 Growing "Growing",
        3 Sealed "Sealed",
        4 Flushed "Flushed",
        5 Flushing "Flushing",
        6 Dropped "Dropped",
        7 Importing "Importing",
    }

    /// What a segment holds: deletes only (L0), rows (L1 and Legacy) or clustered rows (L2).
    SegmentLevel {
        0 Legacy "Legacy",
        1 L0 "L0",
        2 L1 "L1",
        3 L2 "L2",
    }

    /// Where an index build is in its life. The numbers are those of [`JobState`].
    IndexState {
        0 None "IndexStateNone",
        1 Unissued "Unissued",
        2 InProgress "InProgress",
        3 Finished "Finished",
        4 Failed "Failed",
        5 Retry "Retry",
    }

    /// Where a job is in its life.
    JobState {
        0 None "JobStateNone",
        1 Init "JobStateInit",
        2 InProgress "JobStateInProgress",
        3 Finished "JobStateFinished",
        4 Failed "JobStateFailed",
        5 Retry "JobStateRetry",
    }

    /// What a stats task produces.
    StatsSubJob {
        0 None "None",
        1 Sort "Sort",
        2 TextIndex "TextIndexJob",
        3 Bm25 "BM25Job",
        4 JsonKeyIndex "JsonKeyIndexJob",
    }

    /// How the paths of a build's files are laid out.
    IndexStorePathVersion {
        0 BuildRooted "INDEX_STORE_PATH_VERSION_BUILD_ROOTED",
        1 CollectionRooted "INDEX_STORE_PATH_VERSION_COLLECTION_ROOTED",
    }

    /// What a compaction does.
    CompactionType {
        0 Undefined "UndefinedCompaction",
        2 Merge "MergeCompaction",
        3 Mix "MixCompaction",
        4 Single "SingleCompaction",
        5 Minor "MinorCompaction",
        6 Major "MajorCompaction",
        7 LevelZero "Level0DeleteCompaction",
        8 Clustering "ClusteringCompaction",
        9 Sort "SortCompaction",
        10 PartitionKeySort "PartitionKeySortCompaction",
        11 ClusteringPartitionKeySort "ClusteringPartitionKeySortCompaction",
        12 BumpSchemaVersion "BumpSchemaVersionCompaction",
    }

    /// Where a compaction task is in its life.
    CompactionTaskState {
        0 Unknown "unknown",
        1 Executing "executing",
        2 Pipelining "pipelining",
        3 Completed "completed",
        4 Failed "failed",
        5 Timeout "timeout",
        6 Analyzing "analyzing",
        7 Indexing "indexing",
        8 Cleaned "cleaned",
        9 MetaSaved "meta_saved",
        10 Statistic "statistic",
    }

    /// The kind of queue that a position points into.
    WalName {
        0 Unknown "Unknown",
        1 RocksMq "RocksMQ",
        2 Pulsar "Pulsar",
        3 Kafka "Kafka",
        4 WoodPecker "WoodPecker",
        999 Test "Test",
    }

    /// Where a collection is in its life.
    CollectionState {
        0 Created "CollectionCreated",
        1 Creating "CollectionCreating",
        2 Dropping "CollectionDropping",
        3 Dropped "CollectionDropped",
    }

    /// Where a partition is in its life.
    PartitionState {
        0 Created "PartitionCreated",
        1 Creating "PartitionCreating",
        2 Dropping "PartitionDropping",
        3 Dropped "PartitionDropped",
    }

    /// Where a database is in its life.
    DatabaseState {
        0 Unknown "DatabaseUnknown",
        1 Created "DatabaseCreated",
        2 Creating "DatabaseCreating",
        3 Dropping "DatabaseDropping",
        4 Dropped "DatabaseDropped",
    }

    /// Where a field is in its life.
    FieldState {
        0 Created "FieldCreated",
        1 Creating "FieldCreating",
        2 Dropping "FieldDropping",
        3 Dropped "FieldDropped",
    }

    /// How fresh a collection's reads are by default.
    ConsistencyLevel {
        0 Strong "Strong",
        1 Session "Session",
        2 Bounded "Bounded",
        3 Eventually "Eventually",
        4 Customized "Customized",
    }

    /// What a function computes.
    FunctionType {
        0 Unknown "Unknown",
        1 Bm25 "BM25",
        2 TextEmbedding "TextEmbedding",
        3 Rerank "Rerank",
        4 MinHash "MinHash",
        5 MolFingerprint "MolFingerprint",
    }

    /// The type of a field.
    DataType {
        0 None "None",
        1 Bool "Bool",
        2 Int8 "Int8",
        3 Int16 "Int16",
        4 Int32 "Int32",
        5 Int64 "Int64",
        10 Float "Float",
        11 Double "Double",
        20 String "String",
        21 VarChar "VarChar",
        22 Array "Array",
        23 Json "JSON",
        24 Geometry "Geometry",
        25 Text "Text",
        26 Timestamptz "Timestamptz",
        27 Mol "Mol",
        28 Date "Date",
        29 Time "Time",
        100 BinaryVector "BinaryVector",
        101 FloatVector "FloatVector",
        102 Float16Vector "Float16Vector",
        103 BFloat16Vector "BFloat16Vector",
        104 SparseFloatVector "SparseFloatVector",
        105 Int8Vector "Int8Vector",
        106 ArrayOfVector "ArrayOfVector",
        200 ArrayOfStruct "ArrayOfStruct",
        201 Struct "Struct",
    }
}

impl SegmentState {
    /// Whether the segment is in use: growing, sealed, flushing, flushed or importing.
    #[inline]
    pub fn is_healthy(self) -> bool {
        matches!(
            self,
            Self::Growing | Self::Sealed | Self::Flushing | Self::Flushed | Self::Importing
        )
    }

    /// Whether all its rows are in files: flushing or flushed.
    #[inline]
    pub fn is_flush_state(self) -> bool {
        matches!(self, Self::Flushing | Self::Flushed)
    }
}

impl JobState {
    /// Whether the job is finished or has failed.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed)
    }
}

impl IndexState {
    /// Whether the build is finished or has failed.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed)
    }
}

impl CompactionTaskState {
    /// Whether the task is completed, failed, timed out or cleaned.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Timeout | Self::Cleaned)
    }
}

impl DataType {
    /// Whether a field of this type needs a vector index to be searched.
    pub fn is_vector(self) -> bool {
        (100..200).contains(&self.0)
    }
}
