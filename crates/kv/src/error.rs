//! What a backend can fail with.

use std::path::PathBuf;

/// A backend's failure.
///
/// After a failed commit, every variant but [`OutcomeUnknown`](Self::OutcomeUnknown) promises that
/// the commit was not applied and never will be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KvError {
    /// The request did not reach the store.
    #[error("the store is unreachable: {0}")]
    Unreachable(String),
    /// The store rejected the credentials, or they do not permit the request.
    #[error("the store denied access: {0}")]
    Denied(String),
    /// The store's disk or quota is full.
    #[error("the store is out of space: {0}")]
    OutOfSpace(String),
    /// The commit exceeds the backend's [`Limits`](crate::Limits).
    #[error("the request is too large for the store: {0}")]
    TooLarge(String),
    /// A guard of the commit did not hold.
    #[error("a guard of the commit did not hold")]
    GuardFailed,
    /// The commit may have been applied, or may still be.
    #[error("no answer to a write: {0}")]
    OutcomeUnknown(String),
    /// The store no longer has the history that a watch asked for.
    #[error("the store has compacted the requested history")]
    Compacted,
    /// Somebody else holds the lock or the directory.
    #[error("{name} is held by {holder}")]
    Locked {
        /// The lock's key, or the directory.
        name: String,
        /// What is known of the holder.
        holder: String,
    },
    /// The directory is missing or holds something else.
    #[error("{} is not a store", .0.display())]
    NotAStore(PathBuf),
    /// The backend, as it was opened, cannot do this.
    #[error("this backend does not support {0}")]
    Unsupported(&'static str),
    /// Any other failure, such as an I/O error or a bad setting.
    #[error("the store failed: {0}")]
    Failed(String),
}
