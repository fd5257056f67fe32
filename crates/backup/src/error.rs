//! Why a backup or a restore fails.

use std::io;
use std::path::{Path, PathBuf};

use segmeta_kv::KvError;

/// The result of a call of this crate.
pub type Result<T, E = BackupError> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    /// The backend failed, or the root is invalid, half restored, or in use.
    #[error(transparent)]
    Store(#[from] segmeta_store::Error),
    /// The file could not be read or written.
    #[error("cannot {action} {path:?}: {error}")]
    File {
        /// What was tried.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// The file is damaged, incomplete or of another kind.
    #[error("cannot use {path:?}: {reason}")]
    BadFile {
        /// The file.
        path: PathBuf,
        /// What is wrong, and what to change.
        reason: String,
    },
    /// Something that is not a backup has the backup's name.
    #[error("{0:?} exists and is not a backup; choose another name")]
    WouldOverwrite(PathBuf),
    /// There is nothing to back up or to restore.
    #[error("there are no keys under the root {root:?}; {}", list(.found))]
    EmptyRoot {
        /// The root path.
        root: String,
        /// The roots that the store or the file does have.
        found: Vec<String>,
    },
    /// A restore would mix with keys that exist.
    #[error("the root {root:?} is not empty (it has {key:?}); restore into an empty one")]
    NotEmpty {
        /// The root path.
        root: String,
        /// One of its keys.
        key: String,
    },
    /// The root holds a part of another file.
    #[error(
        "the root {root:?} is half restored from another file; restore that one, or choose an empty root"
    )]
    OtherRestore {
        /// The root path.
        root: String,
    },
    /// Milvus has started on a half-restored root, or another restore has taken over.
    #[error(
        "Milvus or another restore has written under {root:?} since this restore began; stop it and restore into an empty root"
    )]
    Disturbed {
        /// The root path.
        root: String,
    },
    /// The runtime is shutting down.
    #[error("the work was cancelled")]
    Cancelled,
}

fn list(roots: &[String]) -> String {
    match roots {
        [] => "no other root was found".into(),
        roots => format!("the roots that exist are {roots:?}"),
    }
}

impl BackupError {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::File { action, path: path.into(), error }
    }

    pub(crate) fn bad_file(path: &Path, reason: impl ToString) -> Self {
        Self::BadFile { path: path.into(), reason: reason.to_string() }
    }
}

impl From<KvError> for BackupError {
    fn from(error: KvError) -> Self {
        Self::Store(error.into())
    }
}
