//! What the checker can find, how grave each thing is, and what to do about it.

use std::fmt;

use serde::Serialize;

/// How grave a finding is. The gravest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Normal, and it may last.
    Info,
    /// A running Milvus shows it briefly, or after a crash.
    Warning,
    /// A healthy Milvus never shows it.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

macro_rules! kinds {
    ($($name:ident: $severity:ident, $summary:literal, $remedy:literal;)*) => {
        /// What a finding is about. It prints as one sentence, without a full stop.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum FindingKind {
            $(#[doc = concat!($summary, " (", stringify!($severity), ").")] $name,)*
        }

        impl FindingKind {
            /// How grave it is.
            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$name => Severity::$severity,)*
                }
            }

            /// What an operator can do about it.
            pub fn remedy(self) -> &'static str {
                match self {
                    $(Self::$name => $remedy,)*
                }
            }
        }

        impl fmt::Display for FindingKind {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(match self {
                    $(Self::$name => $summary,)*
                })
            }
        }
    };
}

kinds! {
    Undecodable: Error, "A key or value cannot be loaded",
        "Restore the key from a backup, or remove it. No garbage is collected until then.";
    ConflictingJournal: Error, "An interrupted commit cannot be finished, as its keys have changed since",
        "Inspect these keys, then open the store once with `discard_conflicting_journal`.";
    LineageCycle: Error, "A segment is its own ancestor",
        "Restore the record from a backup, or correct it while no coordinator runs.";
    ParentElsewhere: Error, "A segment and its parent differ in collection, partition or channel",
        "Restore the record from a backup, or correct it while no coordinator runs.";
    InvalidState: Error, "A segment is stored without a real state",
        "Restore the record from a backup, or correct it while no coordinator runs.";
    LevelZeroWithRows: Error, "A level zero segment has insert logs",
        "Restore the record from a backup, or correct it while no coordinator runs.";
    CompactedNotDropped: Error, "A compacted segment is not dropped",
        "Drop it if its children hold its rows; otherwise clear its `compacted` flag.";
    BuildElsewhere: Error, "An index build and its segment differ in collection or partition",
        "Remove the build, so that the index is built again.";
    DuplicateIndexName: Error, "Two live indexes of a collection have one name",
        "Drop one of them.";
    DuplicateIndexField: Error, "Two live indexes cover the same field and path",
        "Drop one of them.";
    DuplicateStatsTask: Error, "A segment has two stats tasks of one kind",
        "Remove the older task.";
    MissingFile: Error, "A file that is in use is missing",
        "Check the storage root. Then restore the file or, for an index file, remove its build.";
    TruncatedFile: Error, "A file that is in use is cut short",
        "Restore the file or, for an index file, remove its build.";
    MissingRetiredFile: Warning, "A file of a dropped or superseded record is missing",
        "None if Milvus is collecting the record. Restore it if its segment is still served.";
    TruncatedRetiredFile: Warning, "A file of a dropped or superseded record is cut short",
        "Restore it if its segment is still served in place of an unindexed child.";
    OrphanLogs: Warning, "Log keys have no segment record",
        "If the rows are wanted, restore the record from a backup. Otherwise collect garbage.";
    FlushedWithoutLogs: Warning, "A flushed segment has rows but no insert logs",
        "If it lasts, restore the segment's log keys from a backup.";
    RowCountMismatch: Warning, "A segment's row count differs from that of its insert logs",
        "If it lasts, compare the log keys with the files, and correct whichever is wrong.";
    ParentNotDropped: Warning, "A visible segment has a parent that is not dropped",
        "If it lasts, finish or roll back the compaction that made it.";
    SegmentWithoutOwner: Warning, "A healthy segment's collection, partition or channel is gone",
        "If it lasts, repeat the drop, or restore the collection's records.";
    SegmentInDroppedChannel: Warning, "A dropped channel has a healthy segment",
        "If it lasts, drop the channel again.";
    ChannelWithoutCheckpoint: Warning, "A live channel has no checkpoint",
        "If it lasts, see that a writer is consuming the channel.";
    MissingBuild: Warning, "A sorted, flushed segment lacks a build for an index",
        "If it lasts, schedule the collection's builds.";
    CompactionInputGone: Warning, "An input of a waiting or running compaction is dropped or gone",
        "If it lasts, roll the compaction back.";
    SharedCompactionInput: Warning, "A segment is input to several unfinished compactions",
        "Roll back all but one of them.";
    DroppedWithoutTime: Info, "A dropped segment has no time of dropping",
        "None is needed.";
    ParentOfInvisibleSegment: Info, "An invisible segment has a parent that is not dropped yet",
        "None is needed.";
    CollectedParent: Info, "A segment has a parent that was collected",
        "None is needed.";
    CheckpointWithoutCollection: Info, "A checkpoint has no collection",
        "None is needed.";
    BuildWithoutSegment: Info, "An index build has no segment",
        "None is needed: garbage collection removes it.";
    BuildWithoutIndex: Info, "An index build has no live definition",
        "None is needed: garbage collection removes it.";
    DuplicateBuild: Info, "A segment has a second build for one index",
        "None is needed.";
    UnsortedWithoutBuild: Info, "An unsorted, flushed segment lacks a build for an index",
        "None if it is about to be sorted; otherwise schedule the collection's builds.";
    BuildWithoutFiles: Info, "A finished index build has no files, as for a small segment",
        "None is needed.";
    CollectedSegmentNamed: Info, "An ended task or partition stats name a segment that was collected",
        "None is needed.";
    CurrentStatsGone: Info, "The current version of partition stats has no record",
        "None is needed: garbage collection removes it.";
    SegmentStatsGone: Info, "A segment's version of partition stats has no record",
        "None is needed.";
    AnalyzeWithoutCompaction: Info, "An analyze task has no compaction",
        "None is needed.";
    CompactionWithoutAnalyze: Info, "A compaction names an analyze task that has no record",
        "None is needed.";
}
