//! The trait that every domain implements.

use segmeta_kv::Kv;
use segmeta_model::{CollectionId, DecodeError, SegmentId};

use super::loader::InOrder;
use crate::{Edit, Gauges, Handle, Loader, Result, Store};

/// One kind of metadata: its keys, its state in memory and its updates.
///
/// The implementing type is that state, and queries are its plain methods. It is cloned for every
/// commit, so build it from [`CowMap`](crate::CowMap)s and [`Table`](crate::Table)s.
pub trait MetaStore: Clone + Default + Send + Sync + 'static {
    /// Its name in errors and traces.
    const NAME: &str;

    /// Offers its updates inside a commit.
    type Editor<'a>;

    /// What the change feed says about it.
    type Change;

    /// What it keeps in the owner's memory only, outside snapshots. Usually `()`.
    type Memory: Default + Send + 'static;

    /// The prefixes of the keys that `scope` needs, relative to the root path and ending in `/`.
    fn prefixes(scope: Scope) -> Vec<String>;

    /// Takes in a stored put, or with `None` a delete. The key is relative to the root path.
    ///
    /// The state must depend only on each key's latest value, whatever order the keys come in.
    /// An error must leave the state as it was.
    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError>;

    /// Wraps the engine's access to this domain in its editor.
    fn editor(edit: Edit<'_, Self>) -> Self::Editor<'_>;

    /// How this state differs from an earlier one.
    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change>;

    /// Builds the state from a scan. The default [applies](Self::apply) key after key.
    fn loader() -> Box<dyn Loader<Self>> {
        Box::<InOrder>::default()
    }

    /// Whether a load of [`Scope::Collection`] needs this key. Only for prefixes that cannot leave
    /// out the other collections. When in doubt, as with an undecodable value, say that it does.
    fn concerns(_collection: CollectionId, _key: &str, _value: &[u8]) -> bool {
        true
    }

    /// Whether an unfinished task of this domain is rewriting `segment`, so that nobody else may
    /// claim it.
    fn holds(&self, _segment: SegmentId) -> bool {
        false
    }

    /// The names of a collection's database and of the collection, for other domains' gauges.
    fn collection_names(&self, _collection: CollectionId) -> Option<(&str, &str)> {
        None
    }

    /// Adds its gauges.
    fn report(&self, _gauges: &mut Gauges<'_>) {}

    /// Becomes the owner of a store of this one domain, under the default root path.
    fn open(kv: impl Kv) -> impl Future<Output = Result<Handle<Self>>> + Send {
        async { Store::builder().with::<Self>().open(kv).await?.handle() }
    }
}

/// How much of a domain to load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Everything.
    All,
    /// What belongs to one collection.
    Collection(CollectionId),
}

impl Scope {
    /// This scope's part of a key family whose first component is the collection.
    pub fn within(self, prefix: &str) -> String {
        match self {
            Self::All => prefix.to_owned(),
            Self::Collection(collection) => format!("{prefix}{collection}/"),
        }
    }
}
