//! Locks that elect an owner.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{self, BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::KvError;

/// What to do when a lock is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LockWait {
    /// Fail with [`KvError::Locked`].
    #[default]
    Refuse,
    /// Wait until it is free.
    UntilFree,
}

/// A held lock. Dropping it releases it, perhaps a moment later.
#[async_trait]
pub trait Lock: Send + Sync {
    /// Resolves if the lock lapses while it is held.
    fn lost(&self) -> BoxFuture<'static, ()>;

    /// Releases the lock and waits until another caller can take it.
    async fn release(self: Box<Self>);
}

/// A lock that excludes nobody, for mocks.
#[async_trait]
impl Lock for () {
    fn lost(&self) -> BoxFuture<'static, ()> {
        Box::pin(future::pending())
    }

    async fn release(self: Box<Self>) {}
}

/// Locks for a backend whose writers all live in one process.
#[derive(Debug, Default)]
pub struct LocalLocks(Mutex<HashMap<Vec<u8>, Arc<AsyncMutex<()>>>>);

impl LocalLocks {
    /// Implements [`Kv::lock`](crate::Kv::lock).
    pub async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        let name = String::from_utf8_lossy(&key).into_owned();
        let mutex = self.0.lock().entry(key).or_default().clone();
        let guard = match wait {
            LockWait::UntilFree => mutex.lock_owned().await,
            LockWait::Refuse => mutex.try_lock_owned().map_err(|_| KvError::Locked {
                name,
                holder: "another owner in this process".into(),
            })?,
        };
        Ok(Box::new(guard))
    }
}

#[async_trait]
impl Lock for OwnedMutexGuard<()> {
    fn lost(&self) -> BoxFuture<'static, ()> {
        Box::pin(future::pending())
    }

    async fn release(self: Box<Self>) {}
}
