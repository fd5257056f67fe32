//! The difference between two versions of one value.

/// What happened to one record between two snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<T> {
    /// It is new.
    Added(T),
    /// It differs.
    Updated {
        /// What it was.
        before: T,
        /// What it is.
        after: T,
    },
    /// It is gone; this is what it was.
    Removed(T),
}

impl<T> Change<T> {
    /// The record after the change, unless it was removed.
    pub fn after(&self) -> Option<&T> {
        match self {
            Self::Added(after) | Self::Updated { after, .. } => Some(after),
            Self::Removed(_) => None,
        }
    }
}

impl<T: Clone> Change<&T> {
    /// The same change, owning its records.
    pub fn cloned(self) -> Change<T> {
        match self {
            Self::Added(after) => Change::Added(after.clone()),
            Self::Updated { before, after } => {
                Change::Updated { before: before.clone(), after: after.clone() }
            }
            Self::Removed(before) => Change::Removed(before.clone()),
        }
    }
}
