//! File buffers that are used again, since fresh ones cost a page fault for every 4 KiB.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{GetResult, GetResultPayload};
use parking_lot::Mutex;

/// The allocator reuses smaller buffers by itself.
const LEAST_POOLED_DOWNLOAD: usize = 4 << 20;
/// Headers, a footer and some slack, so that a buffer never has to grow.
const FILE_OVERHEAD: usize = 16 << 10;

/// The room for a file with so many bytes of values.
pub(crate) fn file_capacity(values: usize) -> usize {
    values.saturating_add(values / 64 + FILE_OVERHEAD)
}

#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

/// Returns to its pool when dropped. A store may keep it for good.
pub(crate) struct Buffer {
    pub(crate) bytes: Vec<u8>,
    pool: Weak<Mutex<Vec<Vec<u8>>>>,
}

impl Pool {
    /// The pool grows only when it is empty, so it never holds more than was once in use together.
    pub(crate) fn take(&self, capacity: usize) -> Buffer {
        let mut idle = self.0.lock();
        let fits =
            |bytes: &Vec<u8>| (capacity..=capacity + capacity / 16).contains(&bytes.capacity());
        let mut bytes = match idle.iter().position(fits) {
            Some(place) => idle.swap_remove(place),
            None => {
                idle.clear();
                Vec::with_capacity(capacity)
            }
        };
        bytes.clear();
        segmeta_binlog::prefer_huge_pages(&mut bytes);
        Buffer { bytes, pool: Arc::downgrade(&self.0) }
    }

    /// Receives a file, or a range of one, that should hold so many bytes of `values`.
    pub(crate) async fn receive(
        &self,
        download: GetResult,
        values: usize,
    ) -> object_store::Result<Bytes> {
        let Range { start, end } = download.range;
        let (size, capacity) = (end.saturating_sub(start) as usize, file_capacity(values));
        // Sized by its values, the buffer also suits the next input, and then an output.
        if size < LEAST_POOLED_DOWNLOAD || !(capacity / 2..=capacity).contains(&size) {
            return download.bytes().await;
        }
        let mut buffer = self.take(capacity);
        if let GetResultPayload::File(mut file, _) = download.payload {
            let read = move || {
                file.seek(SeekFrom::Start(start))?;
                file.take(size as u64).read_to_end(&mut buffer.bytes).map(|_| buffer)
            };
            buffer = tokio::task::spawn_blocking(read)
                .await
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(|error| object_store::Error::Generic {
                    store: "LocalFileSystem",
                    source: error.into(),
                })?;
        } else {
            let mut chunks = download.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                buffer.bytes.extend_from_slice(&chunk);
            }
        }
        Ok(Bytes::from_owner(buffer))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.lock().push(std::mem::take(&mut self.bytes));
        }
    }
}
