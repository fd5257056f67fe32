//! The stored side of garbage collection: the trash, the adoption and Milvus's snapshots.

use std::ops::Range;
use std::sync::Arc;

use segmeta_model::{CollectionId, DecodeError, keys};
use segmeta_store::{Change, CowMap, CowMultiMap, Edit, MetaStore, Scope};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "segmeta/garbage/";
/// `{name}`: a [`Note`] as JSON.
pub(super) const TRASH: &str = "segmeta/garbage/trash/";
/// The key, relative to the root path, of a token that the adopted object store also holds. A
/// restore leaves it out, so that a copy cannot delete the original's files.
pub const ADOPTION: &str = "segmeta/garbage/adoption";
/// `{collection}/{snapshot}`. Which segments a snapshot pins is listed in the object store.
const MILVUS_SNAPSHOT: &str = "meta/datacoord-meta/snapshot/";

/// Files whose records are gone. Paths are relative to the storage root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trash {
    /// These files.
    Files(Vec<String>),
    /// Everything in this folder.
    Folder(String),
    /// Whatever an attempt at a compaction wrote and no record lists.
    Leftovers {
        /// `{collection}` or `{collection}/{partition}`: where to look in the log folders.
        owner: String,
        /// The attempt's ids.
        ids: Range<i64>,
        /// Whether those name delta logs of other segments, as at level zero, and not segments.
        are_deltas: bool,
    },
}

/// An entry in the trash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// What to delete.
    pub trash: Trash,
    /// The Unix time in seconds before which a worker might still be writing there.
    pub not_before: i64,
}

/// What garbage collection remembers between runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GarbageMeta {
    notes: CowMap<String, Arc<Note>>,
    pub(super) adoption: Option<Arc<[u8]>>,
    /// The keys of Milvus's snapshots, by collection if they name one.
    snapshots: CowMultiMap<Option<CollectionId>, String>,
}

impl GarbageMeta {
    /// The entries in the trash, with their names.
    pub fn notes(&self) -> impl Iterator<Item = (&str, &Note)> {
        self.notes.iter().map(|(name, note)| (name.as_str(), &**note))
    }

    pub(super) fn note(&self, name: &str) -> Option<&Note> {
        self.notes.get(name).map(|note| &**note)
    }

    /// Whether a snapshot of Milvus's may need the dropped segments of `collection`.
    pub fn is_pinned(&self, collection: CollectionId) -> bool {
        self.snapshots.count(&Some(collection)) + self.snapshots.count(&None) > 0
    }

    pub(super) fn has_pins(&self) -> bool {
        self.snapshots.counts().next().is_some()
    }
}

impl MetaStore for GarbageMeta {
    const NAME: &str = "garbage";
    type Editor<'a> = Edit<'a, Self>;
    type Change = Change<Arc<Note>>;
    type Memory = ();

    fn prefixes(_: Scope) -> Vec<String> {
        vec![PREFIX.into(), MILVUS_SNAPSHOT.into()]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        if let Some(name) = key.strip_prefix(TRASH) {
            let note = value.map(serde_json::from_slice).transpose().map_err(DecodeError::new)?;
            self.notes.set(name.into(), note);
        } else if let Some(path) = key.strip_prefix(MILVUS_SNAPSHOT) {
            let collection = keys::ids(path).map(|[collection, _]| CollectionId(collection));
            match value {
                Some(_) => self.snapshots.insert(collection, path.into()),
                None => self.snapshots.remove(collection, &path.into()),
            }
        } else if key == ADOPTION {
            self.adoption = value.map(Arc::from);
        }
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> Edit<'_, Self> {
        edit
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.notes.changes_since(&earlier.notes, |_, change| change.cloned())
    }
}
