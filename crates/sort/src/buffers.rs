//! Output buffers that are used again, since fresh ones cost a page fault for every 4 KiB.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Default)]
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
        let bytes = match idle.iter().position(fits) {
            Some(place) => idle.swap_remove(place),
            None => {
                idle.clear();
                Vec::with_capacity(capacity)
            }
        };
        Buffer { bytes, pool: Arc::downgrade(&self.0) }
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
