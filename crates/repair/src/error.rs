//! Why a repair fails.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a call of this crate.
pub type Result<T, E = RepairError> = std::result::Result<T, E>;

/// Why a call failed. Only after [`OutcomeUnknown`](segmeta_store::Error::OutcomeUnknown) may a
/// record have changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RepairError {
    /// The store or a domain refused, or the backend failed.
    #[error(transparent)]
    Store(#[from] segmeta_store::Error),
    /// A removal names nothing.
    #[error("name at least one {0} to remove")]
    NothingNamed(&'static str),
    /// The metadata is no longer what the plan was made from.
    #[error("the metadata has changed since the plan was made; plan again")]
    StalePlan,
    /// An undo would overwrite later changes to these keys.
    #[error("nothing was undone, as these keys have changed since the repair: {0:?}")]
    ChangedSince(Vec<String>),
    /// Something has the undo file's name.
    #[error("{0:?} exists; choose another name for the undo file")]
    WouldOverwrite(PathBuf),
    /// The undo file could not be read or written.
    #[error("cannot {action} {path:?}: {error}")]
    File {
        /// What was tried.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// The undo file is damaged, or does not apply here.
    #[error("cannot undo from {path:?}: {reason}")]
    BadFile {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        reason: String,
    },
}

impl RepairError {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::File { action, path: path.into(), error }
    }

    pub(crate) fn bad_file(path: &Path, reason: impl ToString) -> Self {
        Self::BadFile { path: path.into(), reason: reason.to_string() }
    }
}
