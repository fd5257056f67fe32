//! The threads, the store and the clock of one job, and the limit on bytes in transit.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use segmeta_binlog::GroupFooter;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::buffers::Pool;
use crate::{Error, Monitor, Options, Phase, Progress, Report, Result};

/// The most files in transit, however small they are.
const MAX_FILES: usize = 32;
/// A semaphore counts in 32 bits, so the room is dealt out in this many shares.
const SHARES: usize = 1 << 16;

pub(crate) struct Workers<'a> {
    objects: &'a dyn ObjectStore,
    pub(crate) monitor: &'a Monitor,
    threads: Arc<Semaphore>,
    tally: Mutex<(Phase, Instant, Report)>,
}

impl<'a> Workers<'a> {
    pub(crate) fn new(
        objects: &'a dyn ObjectStore,
        options: &Options,
        monitor: &'a Monitor,
    ) -> Self {
        monitor.progress.send_replace(Progress::default());
        Self {
            objects,
            monitor,
            threads: Arc::new(Semaphore::new(options.threads.get().min(Semaphore::MAX_PERMITS))),
            tally: Mutex::new((Phase::Prepare, Instant::now(), Report::default())),
        }
    }

    pub(crate) fn enter(&self, next: Phase) {
        let (phase, since, report) = &mut *self.tally.lock();
        report.add_time(*phase, since.elapsed());
        (*phase, *since) = (next, Instant::now());
        self.monitor.enter(next);
    }

    /// The bytes so far, and the times of the phases that have ended.
    pub(crate) fn report(&self) -> Report {
        self.tally.lock().2.clone()
    }

    /// Runs `work` on a blocking thread when one is free, in the order of asking.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let thread = self.threads.clone().acquire_owned().await.map_err(|_| Error::Cancelled)?;
        let running = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        running.await.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(Error::Cancelled),
        })
    }

    /// Downloads a file and has a thread decode it.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        path: &str,
        decode: impl FnOnce(&str, Bytes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_with(path, None, GetResult::bytes, decode).await
    }

    /// The same for a `range` of the file if there is one, which `receive` brings into memory.
    pub(crate) async fn read_with<T: Send + 'static, F>(
        &self,
        path: &str,
        range: Option<Range<u64>>,
        receive: impl FnOnce(GetResult) -> F,
        decode: impl FnOnce(&str, Bytes) -> Result<T> + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<Bytes>>,
    {
        let (bytes, _) = self.download(path, range.map(GetRange::Bounded), receive).await?;
        let path = path.to_owned();
        self.compute(move || decode(&path, bytes)).await
    }

    /// Downloads only the footer of a column group's file.
    pub(crate) async fn footer(&self, path: &str) -> Result<GroupFooter> {
        let last = |bytes| self.download(path, Some(GetRange::Suffix(bytes)), GetResult::bytes);
        let (trailer, size) = last(GroupFooter::TRAILER_BYTES).await?;
        let (tail, size) = last(GroupFooter::length(path, &trailer, size)?).await?;
        let path = path.to_owned();
        self.compute(move || Ok(GroupFooter::read(&path, &tail, size)?)).await
    }

    /// The bytes in `range`, and the size of the whole file.
    async fn download<F: Future<Output = object_store::Result<Bytes>>>(
        &self,
        path: &str,
        range: Option<GetRange>,
        receive: impl FnOnce(GetResult) -> F,
    ) -> Result<(Bytes, u64)> {
        let failed = |source| Error::Storage { file: path.into(), source };
        let options = GetOptions { range, ..GetOptions::default() };
        let found = self.objects.get_opts(&Path::from(path), options).await.map_err(failed)?;
        let size = found.meta.size;
        let bytes = receive(found).await.map_err(failed)?;
        self.tally.lock().2.bytes_read += bytes.len() as u64;
        self.monitor.progress.send_modify(|progress| progress.bytes_read += bytes.len() as u64);
        Ok((bytes, size))
    }

    /// Uploads a file in one request, and returns its size.
    pub(crate) async fn put(&self, path: String, file: Bytes) -> Result<i64> {
        let size = file.len() as u64;
        let stored = self.objects.put(&Path::from(path.as_str()), file.into()).await;
        stored.map_err(|source| Error::Storage { file: path, source })?;
        self.tally.lock().2.bytes_written += size;
        self.monitor.progress.send_modify(|progress| {
            progress.bytes_written += size;
            progress.files_written += 1;
        });
        Ok(size as i64)
    }
}

/// Room for files that are being downloaded and decoded, or encoded and uploaded.
pub(crate) struct Transit {
    shares: Semaphore,
    share_bytes: usize,
    /// Idle buffers take up the same room.
    pub(crate) pool: Pool,
}

impl Transit {
    pub(crate) fn new(bytes: usize) -> Self {
        Self {
            shares: Semaphore::new(SHARES),
            share_bytes: (bytes / SHARES).max(1),
            pool: Pool::default(),
        }
    }

    /// Waits its turn. A file larger than all the room goes alone.
    pub(crate) async fn admit(&self, bytes: usize) -> Result<SemaphorePermit<'_>> {
        let shares = bytes.div_ceil(self.share_bytes).clamp(SHARES / MAX_FILES, SHARES);
        self.shares.acquire_many(shares as u32).await.map_err(|_| Error::Cancelled)
    }
}
