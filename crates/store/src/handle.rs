//! A store, seen as one of its domains.

use std::marker::PhantomData;

use segmeta_model::{SegmentId, UnixNanos};

use crate::snapshot::State;
use crate::{MetaStore, Result, Store, View};

/// One domain of a [`Store`]. Clones share the store.
#[derive(Clone, Debug)]
pub struct Handle<D> {
    pub(crate) store: Store,
    pub(crate) slot: usize,
    pub(crate) domain: PhantomData<D>,
}

impl<D: MetaStore> Handle<D> {
    /// The domain at the latest durable commit. Takes no lock.
    #[inline]
    pub fn snapshot(&self) -> View<D> {
        View { snapshot: self.store.snapshot(), slot: self.slot, domain: PhantomData }
    }

    /// [`Store::commit`] with this domain's editor.
    pub async fn commit<T>(&self, edit: impl FnOnce(&mut D::Editor<'_>) -> Result<T>) -> Result<T> {
        self.store.commit(|tx| edit(&mut tx.edit::<D>()?)).await
    }

    /// Closes the whole store. See [`Store::close`].
    pub async fn close(self) {
        self.store.close().await;
    }

    /// The store, for feeds and commits across domains.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Changes what the domain keeps in memory only. This takes the staging lock once and never
    /// waits for the backend. It fails unless the store is the owner.
    ///
    /// Domains build their memory-only calls on this. `change` must not call the store.
    pub fn with_memory<T>(
        &self,
        change: impl FnOnce(&mut D::Memory, States<'_, D>) -> Result<T>,
    ) -> Result<T> {
        let shared = &self.store.shared;
        let staging = &mut *shared.staging.lock();
        staging.mode.require_owner()?;
        let states = States {
            staged: staging.staged.at(self.slot),
            durable: staging.durable.at(self.slot),
            now: shared.clock.now(),
            both: [&staging.staged, &staging.durable],
        };
        change(staging.memory[self.slot].downcast_mut().expect("the slot is D's"), states)
    }

    /// Reads what the domain keeps in memory only, beside its durable state. `read` runs under
    /// the staging lock and must not call the store.
    pub fn read_memory<T>(&self, read: impl FnOnce(&D::Memory, &D) -> T) -> T {
        let staging = self.store.shared.staging.lock();
        read(
            staging.memory[self.slot].downcast_ref().expect("the slot is D's"),
            staging.durable.at(self.slot),
        )
    }
}

/// The two states that a memory-only change must agree with, since staged commits may yet fail.
#[derive(Clone, Copy)]
pub struct States<'a, D> {
    /// The state if every staged commit succeeds.
    pub staged: &'a D,
    /// The state if none does.
    pub durable: &'a D,
    /// The store's clock.
    pub now: UnixNanos,
    both: [&'a State; 2],
}

impl<D> States<'_, D> {
    /// Whether a staged or stored task of any domain is rewriting `segment`.
    pub fn is_held(&self, segment: SegmentId) -> bool {
        self.both.iter().any(|state| state.is_held(segment))
    }
}
