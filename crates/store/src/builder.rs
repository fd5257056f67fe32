//! The ways to open a store.

use std::sync::Arc;

use segmeta_kv::{KeyRange, Kv, LockWait};
use segmeta_model::{Clock, CollectionId, SystemClock};
use tokio::sync::mpsc;

use crate::domain::Registration;
use crate::engine::{Backend, Follower, Layout, Mode, Owner, Replica, Shared, Writer};
use crate::{MetaStore, Result, Scope, Store};

/// Milvus's default `etcd.rootPath`, and ours.
pub const DEFAULT_ROOT: &str = "by-dev";

const DEFAULT_QUEUE_CAPACITY: usize = 4096;

/// Chooses the domains and options of a [`Store`], and opens it. Opening needs a Tokio runtime
/// with its timer enabled.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    domains: Vec<Registration>,
    root: String,
    clock: Arc<dyn Clock>,
    queue_capacity: usize,
    wait: LockWait,
    tolerant: bool,
    discards_conflicting_journal: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            domains: Vec::new(),
            root: DEFAULT_ROOT.into(),
            clock: Arc::new(SystemClock),
            queue_capacity: DEFAULT_QUEUE_CAPACITY,
            wait: LockWait::Refuse,
            tolerant: false,
            discards_conflicting_journal: false,
        }
    }
}

impl Builder {
    /// Adds domain `D`, unless it is there already.
    pub fn with<D: MetaStore>(mut self) -> Self {
        let domain = Registration::of::<D>();
        if self.domains.iter().all(|other| other.type_id != domain.type_id) {
            self.domains.push(domain);
        }
        self
    }

    /// Sets the root path, Milvus's `etcd.rootPath`. The default is [`DEFAULT_ROOT`].
    pub fn root(mut self, root: impl Into<String>) -> Self {
        self.root = root.into();
        self
    }

    /// Replaces the system clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// Sets how many commits may be staged at once; further ones wait. The default is 4,096.
    pub fn queue_capacity(mut self, commits: usize) -> Self {
        self.queue_capacity = commits;
        self
    }

    /// Makes [`open`](Self::open) wait for a live owner to go, instead of failing.
    pub fn wait_for_ownership(mut self) -> Self {
        self.wait = LockWait::UntilFree;
        self
    }

    /// Leaves out undecodable keys and lists them in
    /// [`Snapshot::undecodable`](crate::Snapshot::undecodable), instead of failing. This is for
    /// checking and repair: queries then answer from incomplete data.
    pub fn tolerant(mut self) -> Self {
        self.tolerant = true;
        self
    }

    /// Settles an [`Error::JournalConflict`](crate::Error::JournalConflict) in Milvus's favour:
    /// its keys stay as they are, and the rest of the half-applied commit is given up.
    pub fn discard_conflicting_journal(mut self) -> Self {
        self.discards_conflicting_journal = true;
        self
    }

    /// Loads the domains and becomes the owner of the root. A refused open changes no stored key.
    #[tracing::instrument(skip_all, fields(root = self.root))]
    pub async fn open(self, kv: impl Kv) -> Result<Store> {
        let layout = self.layout(&kv, Scope::All)?;
        let lock = Owner::lock(&kv, &layout, self.wait).await?;
        let (owner, replica) = match Owner::load(&kv, &layout).await {
            Ok(loaded) => loaded,
            Err(error) => {
                lock.release().await;
                return Err(error);
            }
        };
        let store = self.store(kv, &replica, Mode::Owner);
        tokio::spawn(Writer::new(store.shared.clone(), &store.backend, owner, lock).run());
        Ok(store)
    }

    /// Loads the domains as they are now. Writes nothing and takes no ownership, so it works
    /// beside any owner, and beside Milvus.
    pub async fn open_read_only(self, kv: impl Kv) -> Result<Store> {
        self.read(kv, Scope::All).await
    }

    /// As [`open_read_only`](Self::open_read_only), for the records of one collection.
    pub async fn open_collection(self, kv: impl Kv, collection: CollectionId) -> Result<Store> {
        self.read(kv, Scope::Collection(collection)).await
    }

    /// Loads the domains and keeps up with whoever writes them, segmeta or Milvus. Writes nothing
    /// until it is [promoted](Store::promote). The backend must be able to watch.
    #[tracing::instrument(skip_all, fields(root = self.root))]
    pub async fn follow(self, kv: impl Kv) -> Result<Store> {
        let layout = self.layout(&kv, Scope::All)?;
        let replica = Replica::load(&kv, &layout).await?;
        let changes = kv.watch(KeyRange::prefix(layout.root.clone()), replica.revision).await?;
        let (requests, promotions) = mpsc::unbounded_channel();
        let store = self.store(kv, &replica, Mode::Follower(requests));
        tokio::spawn(Follower::new(&store, replica, changes).run(promotions));
        Ok(store)
    }

    #[tracing::instrument(skip_all, fields(root = self.root))]
    async fn read(self, kv: impl Kv, scope: Scope) -> Result<Store> {
        let replica = Replica::load(&kv, &self.layout(&kv, scope)?).await?;
        Ok(self.store(kv, &replica, Mode::Reader))
    }

    fn layout(&self, kv: &dyn Kv, scope: Scope) -> Result<Arc<Layout>> {
        let mut layout = Layout::new(&self.root, self.domains.clone(), scope, kv.limits())?;
        layout.tolerant = self.tolerant;
        layout.discards_conflicting_journal = self.discards_conflicting_journal;
        Ok(Arc::new(layout))
    }

    fn store(self, kv: impl Kv, replica: &Replica, mode: Mode) -> Store {
        let shared = Shared::new(replica.state.clone(), mode, self.clock, self.queue_capacity);
        Store { shared: Arc::new(shared), backend: Arc::new(Backend::new(kv)) }
    }
}
