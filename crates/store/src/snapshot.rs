//! Immutable views of a store.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use arc_swap::Guard;
use segmeta_kv::Write;
use segmeta_model::{DecodeError, SegmentId};

use crate::domain::AnyDomain;
use crate::engine::Layout;
use crate::{Error, MetaStore, Result};

/// All domains at one commit.
#[derive(Clone)]
pub(crate) struct State {
    pub(crate) layout: Arc<Layout>,
    /// In the order of the layout's slots.
    pub(crate) domains: Vec<Arc<dyn AnyDomain>>,
    pub(crate) number: u64,
    pub(crate) damage: Arc<Damage>,
}

/// What is stored but not in the state.
#[derive(Clone, Default)]
pub(crate) struct Damage {
    pub(crate) undecodable: BTreeMap<Vec<u8>, Undecodable>,
    pub(crate) conflicting_journal: Vec<Write>,
}

/// A key that a tolerant open left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undecodable {
    /// The whole key.
    pub key: String,
    /// What is wrong with it or with its value.
    pub reason: DecodeError,
}

impl State {
    pub(crate) fn slot<D: MetaStore>(&self) -> Result<usize> {
        self.layout.slot::<D>().ok_or(Error::DomainNotOpen(D::NAME))
    }

    pub(crate) fn get<D: MetaStore>(&self) -> Result<&D> {
        Ok(self.at(self.slot::<D>()?))
    }

    #[inline]
    pub(crate) fn at<D: MetaStore>(&self, slot: usize) -> &D {
        let domain: &dyn Any = &*self.domains[slot];
        domain.downcast_ref().expect("the slot is D's")
    }

    pub(crate) fn domain_mut(&mut self, slot: usize) -> &mut dyn AnyDomain {
        let domain = &mut self.domains[slot];
        if Arc::strong_count(domain) > 1 {
            *domain = domain.copy();
        }
        Arc::get_mut(domain).expect("nobody shares it")
    }

    pub(crate) fn is_held(&self, segment: SegmentId) -> bool {
        self.domains.iter().any(|domain| domain.holds_any(segment))
    }
}

/// All domains of a store at one durable commit. It never changes, and holding it blocks nobody.
pub struct Snapshot(pub(crate) Guard<Arc<State>>);

impl Snapshot {
    pub(crate) fn new(state: Arc<State>) -> Self {
        Self(Guard::from_inner(state))
    }

    /// The state of domain `D`. Fails only if `D` is not open in this store.
    pub fn get<D: MetaStore>(&self) -> Result<&D> {
        self.0.get()
    }

    /// How many commits segmeta has made under this root. Milvus's writes do not count.
    pub fn commit_number(&self) -> u64 {
        self.0.number
    }

    /// Whether an unfinished task of any domain is rewriting `segment`.
    pub fn is_held(&self, segment: SegmentId) -> bool {
        self.0.is_held(segment)
    }

    /// The keys that a [tolerant](crate::Builder::tolerant) open left out, in key order.
    pub fn undecodable(&self) -> impl ExactSizeIterator<Item = &Undecodable> {
        self.0.damage.undecodable.values()
    }

    /// The exact bytes of the [undecodable](Self::undecodable) keys, which need not be text.
    pub fn undecodable_keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.damage.undecodable.keys().map(Vec::as_slice)
    }

    /// The root path, without a closing slash.
    pub fn root(&self) -> &str {
        self.0.layout.root_path()
    }

    /// The writes of a commit that was half applied when a Milvus started; usually none.
    ///
    /// The snapshot then shows the keys as Milvus left them, and opening for writing fails with
    /// [`Error::JournalConflict`].
    pub fn conflicting_journal(&self) -> &[Write] {
        &self.0.damage.conflicting_journal
    }
}

impl Clone for Snapshot {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.0))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Snapshot")
            .field("commit_number", &self.0.number)
            .finish_non_exhaustive()
    }
}

/// A [`Snapshot`] that dereferences to one domain's state.
#[derive(Clone, Debug)]
pub struct View<D> {
    pub(crate) snapshot: Snapshot,
    pub(crate) slot: usize,
    pub(crate) domain: PhantomData<D>,
}

impl<D: MetaStore> Deref for View<D> {
    type Target = D;

    #[inline]
    fn deref(&self) -> &D {
        self.snapshot.0.at(self.slot)
    }
}
