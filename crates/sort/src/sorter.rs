//! The entry point, and the calls that need no metadata.

use std::collections::BTreeSet;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use segmeta_model::PlanId;

use crate::workers::Workers;
use crate::{Error, Job, Monitor, Options, Outcome, Phase, Result, pipeline};

/// Rewrites segments in one object store. Clones know each other's tasks, so use one per [`Meta`].
///
/// [`Meta`]: segmeta_coordinator::Meta
#[derive(Clone, Debug)]
pub struct Sorter {
    objects: Arc<dyn ObjectStore>,
    options: Options,
    pub(crate) running: Arc<Mutex<BTreeSet<PlanId>>>,
}

impl Sorter {
    /// `objects` is rooted at the storage root, where `insert_log` is, and must have made a file
    /// durable when a put returns, as S3 and [`open_folder`] do.
    pub fn new(objects: Arc<dyn ObjectStore>, options: Options) -> Self {
        Self { objects, options, running: Arc::default() }
    }

    /// Writes the outputs' files, and changes no other.
    ///
    /// After an error, or if the future is dropped, files may be left under the job's ids, and
    /// uploads that had begun may still land.
    pub async fn run(&self, job: Job, monitor: &Monitor) -> Result<Outcome> {
        self.run_until(job, monitor, Phase::Done).await
    }

    pub(crate) async fn run_until(
        &self,
        job: Job,
        monitor: &Monitor,
        next: Phase,
    ) -> Result<Outcome> {
        let workers = Workers::new(&*self.objects, &self.options, monitor);
        monitor.unless_cancelled(Box::pin(pipeline::run(&workers, job, &self.options, next))).await
    }
}

/// Opens a local storage root so that a put syncs the file and the folders above it.
pub fn open_folder(root: impl AsRef<std::path::Path>) -> Result<Arc<dyn ObjectStore>> {
    match LocalFileSystem::new_with_prefix(&root) {
        Ok(folder) => Ok(Arc::new(folder.with_fsync(true))),
        Err(source) => Err(Error::Storage { file: root.as_ref().display().to_string(), source }),
    }
}
