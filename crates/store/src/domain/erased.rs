//! Domains without their types, so that one store can hold any set of them.

use std::any::{Any, TypeId};
use std::sync::Arc;

use segmeta_model::{CollectionId, DecodeError, SegmentId};

use crate::{Gauges, Loader, MetaStore, Reject, Scope};

pub(crate) type AnyMemory = Box<dyn Any + Send>;

pub(crate) trait AnyDomain: Any + Send + Sync {
    fn copy(&self) -> Arc<dyn AnyDomain>;
    fn apply_any(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError>;
    fn holds_any(&self, segment: SegmentId) -> bool;
    fn collection_names_any(&self, collection: CollectionId) -> Option<(&str, &str)>;
    fn report_any(&self, gauges: &mut Gauges<'_>);
}

impl<D: MetaStore> AnyDomain for D {
    fn copy(&self) -> Arc<dyn AnyDomain> {
        Arc::new(self.clone())
    }

    fn apply_any(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        self.apply(key, value)
    }

    fn holds_any(&self, segment: SegmentId) -> bool {
        self.holds(segment)
    }

    fn collection_names_any(&self, collection: CollectionId) -> Option<(&str, &str)> {
        self.collection_names(collection)
    }

    fn report_any(&self, gauges: &mut Gauges<'_>) {
        self.report(gauges);
    }
}

pub(crate) trait AnyLoader: Send + Sync {
    fn add_any(&self, entries: &[(&str, &[u8])], reject: Reject<'_>);
    fn finish_any(self: Box<Self>, reject: Reject<'_>) -> Arc<dyn AnyDomain>;
}

impl<D: MetaStore> AnyLoader for Box<dyn Loader<D>> {
    fn add_any(&self, entries: &[(&str, &[u8])], reject: Reject<'_>) {
        self.add(entries, reject);
    }

    fn finish_any(self: Box<Self>, reject: Reject<'_>) -> Arc<dyn AnyDomain> {
        Arc::new((*self).finish(reject))
    }
}

/// What a store needs to know of a domain before it has a state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Registration {
    pub(crate) name: &'static str,
    pub(crate) type_id: TypeId,
    pub(crate) prefixes: fn(Scope) -> Vec<String>,
    pub(crate) concerns: fn(CollectionId, &str, &[u8]) -> bool,
    pub(crate) loader: fn() -> Box<dyn AnyLoader>,
    pub(crate) memory: fn() -> AnyMemory,
}

impl Registration {
    pub(crate) fn of<D: MetaStore>() -> Self {
        Self {
            name: D::NAME,
            type_id: TypeId::of::<D>(),
            prefixes: D::prefixes,
            concerns: D::concerns,
            loader: || Box::new(D::loader()),
            memory: || Box::new(D::Memory::default()),
        }
    }
}
