//! A commit while it is being staged.

use std::any::Any;
use std::ops::Deref;

use segmeta_kv::Write;
use segmeta_model::{Clock, DecodeError, SegmentId, UnixNanos};

use super::AnyMemory;
use crate::snapshot::State;
use crate::{MetaStore, Record, Result, Snapshot};

/// When a write is applied, if its commit is too large for one transaction.
///
/// No segmeta reader sees that order. It is for a Milvus started on a half-applied store, which
/// should find too much rather than too little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// What records refer to, such as log lists.
    Dependency,
    /// An ordinary put.
    Record,
    /// A put that takes a record out of use.
    Retirement,
    /// A put that declares work to be done, such as a task's state or a checkpoint.
    Conclusion,
    /// An ordinary delete.
    Removal,
    /// A delete of what removed records referred to.
    Cleanup,
}

pub(crate) type Effect = Box<dyn FnOnce(&mut [AnyMemory]) + Send>;

/// What a commit has asked for. Keys are relative to the root path.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) writes: Vec<DraftWrite>,
    pub(crate) effects: Vec<Effect>,
    /// The whole keys that raw writes leave undecodable.
    pub(crate) undecodable: Vec<(Vec<u8>, DecodeError)>,
}

pub(crate) struct DraftWrite {
    /// The domain whose state has taken it in.
    pub(crate) slot: usize,
    pub(crate) order: Order,
    pub(crate) write: Write,
}

/// A commit in the making, across all domains of a store.
///
/// It sees its own changes, on top of every commit staged before it.
pub struct Tx<'a> {
    pub(crate) state: State,
    pub(crate) draft: Draft,
    pub(crate) memory: &'a [AnyMemory],
    pub(crate) clock: &'a dyn Clock,
}

impl Tx<'_> {
    /// The editor of domain `D`. Fails only if `D` is not open in this store.
    pub fn edit<D: MetaStore>(&mut self) -> Result<D::Editor<'_>> {
        let slot = self.state.slot::<D>()?;
        let state: &mut dyn Any = self.state.domain_mut(slot);
        Ok(D::editor(Edit {
            state: state.downcast_mut().expect("the slot is D's"),
            memory: self.memory[slot].downcast_ref().expect("the slot is D's"),
            draft: &mut self.draft,
            clock: self.clock,
            slot,
        }))
    }

    /// The state of domain `D`. Fails only if `D` is not open in this store.
    pub fn get<D: MetaStore>(&self) -> Result<&D> {
        self.state.get()
    }

    /// Every domain as changed so far, for reading while you edit. It is not durable: do not let
    /// it leave the commit.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.state.clone().into())
    }

    /// Whether an unfinished task of any domain is rewriting `segment`.
    pub fn is_held(&self, segment: SegmentId) -> bool {
        self.state.is_held(segment)
    }

    /// The store's clock.
    pub fn now(&self) -> UnixNanos {
        self.clock.now()
    }
}

/// One domain's part of a commit. An editor wraps it, and it dereferences to the domain's state.
pub struct Edit<'a, D: MetaStore> {
    state: &'a mut D,
    memory: &'a D::Memory,
    draft: &'a mut Draft,
    clock: &'a dyn Clock,
    slot: usize,
}

impl<D: MetaStore> Edit<'_, D> {
    /// Stores `value` under `key`, and applies it to the state.
    pub fn put(&mut self, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Result<()> {
        self.write(Order::Record, key.into(), Some(value.into()))
    }

    /// Deletes `key`, and applies that to the state.
    pub fn delete(&mut self, key: impl Into<String>) -> Result<()> {
        self.write(Order::Removal, key.into(), None)
    }

    /// A put or delete with an [`Order`] of its own.
    pub fn write(&mut self, order: Order, key: String, value: Option<Vec<u8>>) -> Result<()> {
        let applied = self.state.apply(&key, value.as_deref());
        applied.map_err(|reason| Record::new("key", &key).invalid(reason.to_string()))?;
        self.write_applied([(order, Write { key: key.into(), value })], |_| ());
        Ok(())
    }

    /// Stores `writes` without decoding them again. `change` must do to the state exactly what
    /// [`MetaStore::apply`] would.
    pub fn write_applied(
        &mut self,
        writes: impl IntoIterator<Item = (Order, Write)>,
        change: impl FnOnce(&mut D),
    ) {
        let slot = self.slot;
        let drafted = writes.into_iter().map(|(order, write)| DraftWrite { slot, order, write });
        self.draft.writes.extend(drafted);
        change(self.state);
    }

    /// Runs `effect` on the domain's memory when this commit is published, or never if it fails
    /// or writes nothing. It runs under the staging lock, so keep it short.
    pub fn when_durable(&mut self, effect: impl FnOnce(&mut D::Memory) + Send + 'static) {
        let slot = self.slot;
        let erased = move |memory: &mut [AnyMemory]| {
            effect(memory[slot].downcast_mut().expect("the slot is D's"))
        };
        self.draft.effects.push(Box::new(erased));
    }

    /// Undoes all of `steps` if they fail, so that a caller who handles the error and goes on
    /// commits no half of them.
    pub fn all_or_nothing<T>(&mut self, steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (state, writes, effects) =
            (self.state.clone(), self.draft.writes.len(), self.draft.effects.len());
        steps(self).inspect_err(|_| {
            *self.state = state;
            self.draft.writes.truncate(writes);
            self.draft.effects.truncate(effects);
        })
    }

    /// The same access for a shorter time, to wrap in an editor inside
    /// [`all_or_nothing`](Self::all_or_nothing).
    pub fn reborrow(&mut self) -> Edit<'_, D> {
        Edit { state: self.state, draft: self.draft, ..*self }
    }

    /// What the domain keeps in memory only.
    pub fn memory(&self) -> &D::Memory {
        self.memory
    }

    /// The store's clock.
    pub fn now(&self) -> UnixNanos {
        self.clock.now()
    }
}

impl<D: MetaStore> Deref for Edit<'_, D> {
    type Target = D;

    fn deref(&self) -> &D {
        self.state
    }
}
