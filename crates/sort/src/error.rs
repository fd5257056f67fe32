//! Why a sort does not start, or does not finish.

use segmeta_model::{FieldId, SegmentId, SegmentState};

/// The result of a sort.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a sort or merge gave no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A segment cannot be rewritten. Nothing was written.
    #[error("segment {segment} cannot be sorted: {reason}")]
    Refused {
        /// The segment.
        segment: SegmentId,
        /// Why not.
        reason: Refusal,
    },
    /// The job contradicts itself.
    #[error("invalid job: {0}")]
    InvalidJob(&'static str),
    /// No number of passes would keep within the memory budget. Nothing was written.
    #[error("it needs {needed} bytes of memory, and the budget is {budget}")]
    OverBudget {
        /// The smallest budget that would do.
        needed: usize,
        /// The one that was given.
        budget: usize,
    },
    /// Too few ids were reserved. Nothing was written.
    #[error("the reserved ids do not suffice for the output's segments and logs")]
    OutOfIds,
    /// A file cannot be decoded, or a field cannot be encoded.
    #[error(transparent)]
    Format(#[from] segmeta_binlog::Error),
    /// A file does not hold what the metadata says.
    #[error("{file} disagrees with the metadata: {reason}")]
    Mismatch {
        /// Its path under the storage root.
        file: String,
        /// How.
        reason: String,
    },
    /// The object store failed.
    #[error("cannot access {file}: {source}")]
    Storage {
        /// The path that was asked for.
        file: String,
        /// The store's answer.
        source: object_store::Error,
    },
    /// The metadata refused or failed a change.
    #[error(transparent)]
    Meta(#[from] segmeta_store::Error),
    /// It was cancelled, or the runtime is shutting down.
    #[error("the sort was cancelled")]
    Cancelled,
}

/// What keeps a segment from being rewritten.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Only flushed segments have all their files.
    #[error("it is {0}, not flushed")]
    NotFlushed(SegmentState),
    /// It holds deletes and no rows.
    #[error("it is at level zero")]
    LevelZero,
    /// Its import may still be undone.
    #[error("its import is not committed")]
    Importing,
    /// It can be merged, but a sort has nothing to do.
    #[error("it is sorted already")]
    AlreadySorted,
    /// Another task is using it.
    #[error("another task holds it")]
    Held,
    /// Its collection is dropped or unknown.
    #[error("its collection is not live")]
    NoCollection,
    /// Its files are listed in a manifest.
    #[error("it has a manifest")]
    Manifest,
    /// Its storage version is neither 0 nor 2.
    #[error("storage version {0} is unknown")]
    StorageVersion(i64),
    /// Only Milvus's plugin can read its files.
    #[error("its collection is encrypted")]
    Encrypted,
    /// Milvus expects such rows in another order.
    #[error("its collection has namespaces")]
    Namespaces,
    /// The schema has something that cannot be written.
    #[error("its schema is not supported: {0}")]
    Schema(String),
    /// A list of logs does not add up to the segment's rows.
    #[error("it has {rows} rows, and the logs of field {field} count {listed}")]
    RowCount {
        /// The field or column group.
        field: FieldId,
        /// The segment's rows.
        rows: i64,
        /// The list's.
        listed: i64,
    },
    /// Two column groups claim one field.
    #[error("field {0} is in two column groups")]
    AmbiguousField(FieldId),
}

impl Refusal {
    pub(crate) fn of(self, segment: SegmentId) -> Error {
        Error::Refused { segment, reason: self }
    }
}
