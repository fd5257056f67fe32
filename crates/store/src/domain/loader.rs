//! Building a domain's state in bulk.

use parking_lot::Mutex;
use segmeta_model::DecodeError;

use crate::MetaStore;

/// Builds a domain's state from a scan. The result must equal that of [`MetaStore::apply`].
pub trait Loader<D>: Send + Sync {
    /// Takes in keys with their values, and passes those that it leaves out to `reject`.
    ///
    /// The keys of one call share one of the domain's prefixes. Each key comes once, in any order.
    /// A large load calls this on several threads at once, so decode before you take a lock.
    fn add(&self, entries: &[(&str, &[u8])], reject: Reject<'_>);

    /// The state.
    fn finish(self: Box<Self>) -> D;
}

/// Takes a key that a [`Loader`] leaves out, and the reason.
pub type Reject<'a> = &'a mut dyn FnMut(&str, DecodeError);

#[derive(Default)]
pub(super) struct OneByOne<D>(Mutex<D>);

impl<D: MetaStore> Loader<D> for OneByOne<D> {
    fn add(&self, entries: &[(&str, &[u8])], reject: Reject<'_>) {
        let mut state = self.0.lock();
        for (key, value) in entries {
            state.apply(key, Some(value)).unwrap_or_else(|reason| reject(key, reason));
        }
    }

    fn finish(self: Box<Self>) -> D {
        self.0.into_inner()
    }
}
