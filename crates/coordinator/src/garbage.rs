//! Garbage collection.
//!
//! A plan is made from a snapshot. One commit checks a batch of it again, removes the records and
//! notes their files in the trash. Only then are the files deleted, and after them the notes. So a
//! crash at any point leaves no record without its files, and no file without a record or a note.

mod adoption;
mod delete;
mod judge;
mod plan;
mod references;
mod remove;
mod reservations;
mod sweep;
mod trash;

use object_store::ObjectStore;

pub use plan::{Garbage, GarbagePlan, Keep};
pub(crate) use remove::note_leftovers;
pub use sweep::SweepPlan;
pub use trash::{ADOPTION as ADOPTION_KEY, GarbageMeta, Note, Trash};

use crate::Meta;

/// More than the longest chain of records that wait for each other. The bound makes a collection end
/// even if garbage keeps coming, or a rollback cannot settle its task.
const MAX_ROUNDS: usize = 8;

/// What one collection did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Collected {
    /// How many pieces of [`Garbage`] it removed.
    pub records: usize,
    /// How many files it deleted, or found to be gone already.
    pub files: usize,
}

/// Why a call that touches the object store stopped. What it had not finished is kept, and the next
/// call goes on from there.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GarbageError {
    /// The metadata store failed or refused.
    #[error(transparent)]
    Meta(#[from] segmeta_store::Error),
    /// The object store failed.
    #[error("cannot {action} {path:?}: {source}")]
    Objects {
        /// What was tried, such as `list`.
        action: &'static str,
        /// The file or folder, relative to the storage root.
        path: String,
        /// The object store's error.
        source: object_store::Error,
    },
    /// This metadata may be a copy of a cluster that still uses these files.
    #[error(
        "this store has not adopted {objects}, or another has since; it deletes no file until it does"
    )]
    NotAdopted {
        /// The object store.
        objects: String,
    },
    /// None of the files that live segments were sampled for is there.
    #[error(
        "{objects} does not look like this store's storage root: {missing:?} and every other sampled file is missing"
    )]
    WrongRoot {
        /// The object store.
        objects: String,
        /// One of those files.
        missing: String,
    },
    /// Some metadata did not load, so any file might be in use.
    #[error("some metadata could not be loaded, so no file is known to be unused")]
    Incomplete,
}

impl GarbageError {
    pub(crate) fn objects(
        action: &'static str,
        path: impl ToString,
    ) -> impl FnOnce(object_store::Error) -> Self {
        move |source| Self::Objects { action, path: path.to_string(), source }
    }
}

impl Meta {
    /// Removes all garbage that is due, with its files, and finishes what an earlier call left.
    ///
    /// `objects` is the storage root, the folder that holds `insert_log`; it must have been
    /// [adopted](Self::adopt_objects). [`plan_garbage`](Self::plan_garbage) shows what this would do,
    /// and why it keeps the rest.
    #[tracing::instrument(skip_all)]
    pub async fn collect_garbage(
        &self,
        objects: &dyn ObjectStore,
    ) -> Result<Collected, GarbageError> {
        let mut collected = Collected { records: 0, files: self.empty_trash(objects).await? };
        // Removing segments frees their partitions, and removing those frees their collection.
        for _ in 0..MAX_ROUNDS {
            let (before, mut superseded) = (collected.records, judge::Superseded::default());
            for batch in self.plan_garbage().due.chunks(self.config.garbage.batch.max(1)) {
                let (records, notes) = self.remove_batch(batch, &mut superseded).await?;
                collected.records += records;
                collected.files += self.delete_noted(objects, notes).await?;
            }
            if collected.records == before {
                break;
            }
        }
        Ok(collected)
    }
}
