//! How far a backup or a restore has got.

/// What a progress callback is told, about once for each page or commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The keys that have been read by a backup, or written by a restore.
    pub keys: u64,
    /// About how many there will be. A restore knows that once it has checked its file.
    pub total: Option<u64>,
}
