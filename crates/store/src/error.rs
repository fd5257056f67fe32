//! The one error type of the engine and all domains, so that `?` works across them in a commit.

use std::fmt;
use std::sync::Arc;

use segmeta_kv::KvError;
use segmeta_model::{Attempt, DecodeError, InvalidChannel};

/// The result of a segmeta call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// A commit that fails with anything but [`OutcomeUnknown`](Self::OutcomeUnknown) changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no such record.
    #[error("{0} does not exist")]
    NotFound(Record),
    /// The record may not go from its state to the requested one.
    #[error("{record} cannot go from {from} to {to}")]
    IllegalTransition {
        /// The record.
        record: Record,
        /// Its state.
        from: String,
        /// The requested state.
        to: String,
    },
    /// The request is wrong, whatever is stored.
    #[error("invalid {record}: {reason}")]
    Invalid {
        /// What it concerns.
        record: Record,
        /// What is wrong.
        reason: String,
    },
    /// The request does not agree with the present state, so take a fresh look and decide again. For
    /// a compaction's result, that means requeueing its task.
    #[error("conflict on {record}: {reason}")]
    Conflict {
        /// What it concerns.
        record: Record,
        /// What stands in the way.
        reason: String,
    },
    /// The request came before other work that it depends on. Repeat it once that is done.
    #[error("{record} is not ready: {reason}")]
    NotReady {
        /// What it concerns.
        record: Record,
        /// What it waits for.
        reason: String,
    },
    /// A worker answered for an attempt that is not the job's latest.
    #[error("{record} is at attempt {current}, not {given}")]
    StaleAttempt {
        /// The job.
        record: Record,
        /// Its latest attempt.
        current: Attempt,
        /// The worker's attempt.
        given: Attempt,
    },
    /// A channel name would break a key.
    #[error(transparent)]
    InvalidChannel(#[from] InvalidChannel),
    /// One value is larger than any transaction of the backend.
    #[error("{key} takes {bytes} bytes, and the store accepts at most {limit}")]
    TooLarge {
        /// Its key.
        key: String,
        /// Its size, with the key.
        bytes: usize,
        /// The largest size that fits.
        limit: usize,
    },
    /// The backend failed, and nothing was applied.
    #[error(transparent)]
    Backend(#[from] KvError),
    /// The commit may or may not be stored. The store finds out before it writes again.
    #[error("the commit may or may not have been stored: {0}")]
    OutcomeUnknown(String),
    /// Ownership of the root has been lost. Open the store again to get it back.
    #[error("this store no longer owns its root")]
    Fenced,
    /// A Milvus process runs, or has started, under this root. It would overwrite our writes.
    #[error("Milvus is using this root ({key:?}); stop it before writing")]
    MilvusRunning {
        /// The key that shows it.
        key: String,
    },
    /// Milvus has run on a commit that was only partly applied, so finishing it could overwrite
    /// Milvus's changes. See [`Snapshot::conflicting_journal`](crate::Snapshot::conflicting_journal).
    #[error(
        "Milvus has run since commit {commit} was left half applied; its {writes} writes need a look before this root is written again"
    )]
    JournalConflict {
        /// The commit's number.
        commit: u64,
        /// How many keys it writes.
        writes: usize,
    },
    /// A restore has begun under this root and has not ended, so keys are missing.
    #[error("a restore of {root:?} is running or was interrupted; run it again if it has stopped")]
    HalfRestored {
        /// The root path.
        root: String,
    },
    /// A stored key or value makes no sense.
    #[error("cannot decode {key:?}: {reason}")]
    Corrupt {
        /// The whole key.
        key: String,
        /// What is wrong with it.
        reason: DecodeError,
    },
    /// A later version of segmeta wrote this store.
    #[error("the store has format {found}, and this version reads up to format {supported}")]
    NewerFormat {
        /// The store's format.
        found: u32,
        /// The newest that this version knows.
        supported: u32,
    },
    /// The store was opened read-only, or as a follower.
    #[error("this store is open for reading only")]
    ReadOnly,
    /// The store has been closed.
    #[error("this store is closed")]
    Closed,
    /// The domain was not among those given to the [`Builder`](crate::Builder).
    #[error("the {0} domain is not open in this store")]
    DomainNotOpen(&'static str),
    /// An error of the caller's own, returned from a commit's closure.
    #[error(transparent)]
    Custom(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps an error of your own, to refuse a commit with it.
    pub fn custom(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Custom(error.into().into())
    }

    /// The error that was given to [`custom`](Self::custom), if this is one of type `E`.
    pub fn as_custom<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match self {
            Self::Custom(error) => error.downcast_ref(),
            _ => None,
        }
    }
}

/// Names a record in an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// What it is, such as `segment`.
    pub kind: &'static str,
    /// Its id or name.
    pub id: String,
}

impl Record {
    /// Names the `kind` with this `id`.
    pub fn new(kind: &'static str, id: impl ToString) -> Self {
        Self { kind, id: id.to_string() }
    }

    /// An [`Error::NotFound`] about this record.
    pub fn not_found(self) -> Error {
        Error::NotFound(self)
    }

    /// An [`Error::Invalid`] about this record.
    pub fn invalid(self, reason: impl Into<String>) -> Error {
        Error::Invalid { record: self, reason: reason.into() }
    }

    /// An [`Error::Conflict`] about this record.
    pub fn conflict(self, reason: impl Into<String>) -> Error {
        Error::Conflict { record: self, reason: reason.into() }
    }

    /// An [`Error::NotReady`] about this record.
    pub fn not_ready(self, reason: impl Into<String>) -> Error {
        Error::NotReady { record: self, reason: reason.into() }
    }

    /// An [`Error::IllegalTransition`] about this record.
    pub fn illegal(self, from: impl ToString, to: impl ToString) -> Error {
        Error::IllegalTransition { record: self, from: from.to_string(), to: to.to_string() }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.id.escape_debug())
    }
}
