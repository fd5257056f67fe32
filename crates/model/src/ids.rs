//! One type for each kind of id, so that two cannot be swapped by mistake.

use crate::wire::newtypes;

newtypes! {
    DatabaseId(i64) "Names a database.",
    CollectionId(i64) "Names a collection.",
    PartitionId(i64) "Names a partition.",
    SegmentId(i64) "Names a segment.",
    FieldId(i64) "Names a field of a collection or, in a log list of storage version 2, a column group.",
    FunctionId(i64) "Names a function of a collection.",
    LogId(i64) "Names a log file within its segment and field.",
    IndexId(i64) "Names an index definition.",
    BuildId(i64) "Names the build of one index on one segment.",
    PlanId(i64) "Names a compaction task. A clustering's plan id is also the version of its partition stats.",
    TriggerId(i64) "Names the compaction tasks that were planned together.",
    TaskId(i64) "Names an analyze task or a stats task.",
    NodeId(i64) "Names a worker.",
    Attempt(i64) "Counts how often a job has been handed out.",
}

impl DatabaseId {
    /// The database called `default`.
    pub const DEFAULT: Self = Self(1);
}

impl PartitionId {
    /// Every partition of a collection, as level-zero segments and their compactions use it.
    pub const ALL: Self = Self(-1);
}
