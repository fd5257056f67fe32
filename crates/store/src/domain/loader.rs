//! Building a domain's state in bulk.

use parking_lot::Mutex;
use segmeta_model::DecodeError;

use crate::MetaStore;

/// Builds a domain's state from a scan. The result must equal that of [`MetaStore::apply`] in the
/// order of the keys: of a record that is stored twice, the lower key counts.
pub trait Loader<D>: Send + Sync {
    /// Takes in keys with their values, and passes those that it leaves out to `reject`.
    ///
    /// The keys of one call share one of the domain's prefixes. Each key comes once, in any order.
    /// A large load calls this on several threads at once, so decode before you take a lock.
    fn add(&self, entries: &[(&str, &[u8])], reject: Reject<'_>);

    /// The state.
    fn finish(self: Box<Self>, reject: Reject<'_>) -> D;
}

/// Takes a key that a [`Loader`] leaves out, and the reason.
pub type Reject<'a> = &'a mut dyn FnMut(&str, DecodeError);

/// Applies the keys one by one once they have all come, so that every load gives the same.
#[derive(Default)]
pub(super) struct InOrder(Mutex<Vec<(String, Vec<u8>)>>);

impl<D: MetaStore> Loader<D> for InOrder {
    fn add(&self, entries: &[(&str, &[u8])], _: Reject<'_>) {
        self.0.lock().extend(entries.iter().map(|&(key, value)| (key.into(), value.into())));
    }

    fn finish(self: Box<Self>, reject: Reject<'_>) -> D {
        let (mut entries, mut state) = (self.0.into_inner(), D::default());
        // The stable sort merges the pages, each of which is in order already.
        entries.sort();
        for (key, value) in entries {
            state.apply(&key, Some(&value)).unwrap_or_else(|reason| reject(&key, reason));
        }
        state
    }
}
