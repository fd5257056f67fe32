//! The store that a program's domains share.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use segmeta_kv::LockWait;
use segmeta_model::UnixNanos;
use tokio::sync::{broadcast, oneshot};
use tracing::Instrument;

use crate::engine::{Backend, Mode, Owner, Shared};
use crate::{Builder, Error, Feed, Handle, MetaStore, Result, Snapshot, Tx, gauges};

/// The most commits that one feed can hold back.
const MAX_FEED_CAPACITY: usize = 1 << 20;

/// The open domains under one root, with one commit queue and one owner.
///
/// Clones share everything. Dropping the last one lets staged commits finish and then gives up
/// ownership; [`close`](Self::close) also waits for that.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    pub(crate) backend: Arc<Backend>,
}

/// What a store may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It commits.
    Owner,
    /// It keeps up with another writer, and can be [promoted](Store::promote).
    Follower,
    /// It shows what was stored when it was opened.
    Reader,
    /// It shows its last state. [`Store::stopped`] says why.
    Stopped,
}

impl Store {
    /// Starts to describe a store.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// All domains at the latest durable commit. Takes no lock.
    #[inline]
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.shared.published.load())
    }

    /// This store as domain `D`. Fails only if `D` is not open in it.
    pub fn handle<D: MetaStore>(&self) -> Result<Handle<D>> {
        Ok(Handle {
            slot: self.snapshot().0.slot::<D>()?,
            store: self.clone(),
            domain: PhantomData,
        })
    }

    /// Stores all that `edit` does, or none of it.
    ///
    /// `edit` runs once, under the staging lock, on top of all commits staged before it. It should
    /// be short, and must not call this store other than through its [`Tx`].
    ///
    /// `Ok` means synced, and visible to the caller's next snapshot. Any error but
    /// [`Error::OutcomeUnknown`] means that nothing was applied. If `edit` fails or changes
    /// nothing, the answer waits for the staged commits that it saw, and fails if they do.
    ///
    /// Once `edit` has run, dropping the future does not stop the commit. A panic in `edit`
    /// discards its changes.
    pub async fn commit<T>(&self, edit: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        let commit = self.shared.commit(&self.backend, edit);
        commit.instrument(tracing::debug_span!("commit")).await
    }

    /// The latest snapshot and a feed of the commits after it.
    ///
    /// The feed holds up to `capacity` commits, rounded up to a power of two. It never slows a
    /// writer: past that it reports [`FeedError::Lagged`](crate::FeedError::Lagged).
    pub fn subscribe(&self, capacity: usize) -> (Snapshot, Feed) {
        let (sender, states) = broadcast::channel(capacity.clamp(1, MAX_FEED_CAPACITY));
        let mut staging = self.shared.staging.lock();
        if !matches!(staging.mode, Mode::Stopped(_) | Mode::Reader) {
            staging.feeds.push(sender);
        }
        let snapshot = Snapshot::new(staging.durable.clone());
        (snapshot.clone(), Feed { last: snapshot, states })
    }

    /// What this store may do now.
    pub fn role(&self) -> Role {
        match self.shared.staging.lock().mode {
            Mode::Owner | Mode::Recovering => Role::Owner,
            Mode::Follower(_) => Role::Follower,
            Mode::Reader => Role::Reader,
            Mode::Closing | Mode::Stopped(_) => Role::Stopped,
        }
    }

    /// Makes a follower the owner, without loading again. Waits for as long as another owner
    /// lives. After an error the store is still a follower.
    #[tracing::instrument(skip_all)]
    pub async fn promote(&self) -> Result<()> {
        let _alone = self.shared.promoting.lock().await;
        let requests = match &self.shared.staging.lock().mode {
            Mode::Follower(requests) => requests.clone(),
            mode => return mode.require_owner(),
        };
        let lock = Owner::lock(&*self.backend.kv, &self.shared.layout, LockWait::UntilFree);
        let lock = tokio::select! {
            biased;
            reason = self.stopped() => return Err(reason),
            lock = lock => lock?,
        };
        let (reply, answer) = oneshot::channel();
        // If the follower has stopped meanwhile, the reply is dropped.
        let _ = requests.send((lock, reply));
        match answer.await {
            Ok(result) => result,
            Err(_) => Err(self.stopped().await),
        }
    }

    /// Waits until this store stops owning or following its root, and says why.
    pub async fn stopped(&self) -> Error {
        let mut stop = self.shared.stop.subscribe();
        let reason = stop.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or(Error::Closed)
    }

    /// Refuses new commits on every clone, waits for the staged ones, and gives up ownership.
    /// The backend itself, such as a RocksDB directory, stays open until the last clone is gone.
    pub async fn close(self) {
        self.shared.close().await;
        self.backend.release().await;
    }

    /// The store's clock.
    pub fn now(&self) -> UnixNanos {
        self.shared.clock.now()
    }

    /// Sets the domains' gauges in the installed [`metrics`] recorder, from the latest snapshot.
    /// Call it before each scrape, or on a timer. Series that have gone are set to zero.
    pub fn report_gauges(&self) {
        let mut previous = self.shared.readings.lock();
        gauges::report(&self.snapshot().0, &mut previous);
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Store")
            .field("root", &self.shared.layout.root)
            .finish_non_exhaustive()
    }
}
