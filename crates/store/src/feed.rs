//! The change feed.

use std::sync::Arc;

use tokio::sync::broadcast::{self, error::RecvError};

use crate::snapshot::State;
use crate::{MetaStore, Result, Snapshot};

/// The commits after a snapshot, in order. See [`Store::subscribe`](crate::Store::subscribe).
#[derive(Debug)]
pub struct Feed {
    pub(crate) last: Snapshot,
    pub(crate) states: broadcast::Receiver<Arc<State>>,
}

/// Why a [`Feed`] gave no commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError {
    /// The queue overflowed. No change is lost: the next commit includes the missed ones.
    #[error("the feed fell {missed} commits behind")]
    Lagged {
        /// How many commits will be merged into the next.
        missed: u64,
    },
    /// The store has stopped, and every commit has been delivered.
    #[error("the store has stopped")]
    Closed,
}

impl Feed {
    /// Waits for the next commit. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Commit, FeedError> {
        let after = match self.states.recv().await {
            Ok(state) => Snapshot::new(state),
            Err(RecvError::Lagged(missed)) => return Err(FeedError::Lagged { missed }),
            Err(RecvError::Closed) => return Err(FeedError::Closed),
        };
        Ok(Commit { before: std::mem::replace(&mut self.last, after.clone()), after })
    }
}

/// One durable commit. A follower may deliver several whole commits as one.
#[derive(Clone, Debug)]
pub struct Commit {
    /// The store before it.
    pub before: Snapshot,
    /// The store after it.
    pub after: Snapshot,
}

impl Commit {
    /// What it changed in domain `D`. Fails only if `D` is not open in this store.
    pub fn changes<D: MetaStore>(&self) -> Result<Vec<D::Change>> {
        Ok(self.after.get::<D>()?.changes_since(self.before.get()?))
    }
}
