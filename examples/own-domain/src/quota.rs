//! How many more segments each collection may open.

use segmeta_segment::model::{CollectionId, DecodeError};
use segmeta_segment::store::{Change, CowMap, Edit, Scope};
use segmeta_segment::{Error, MetaStore, Result};

/// `quotas/{collection}` holds a count, as 8 big-endian bytes.
const PREFIX: &str = "quotas/";

/// The domain's state. Queries are its methods.
#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaMeta(CowMap<CollectionId, u64>);

impl QuotaMeta {
    pub(crate) fn left(&self, collection: CollectionId) -> u64 {
        self.0.get(&collection).copied().unwrap_or(0)
    }
}

impl MetaStore for QuotaMeta {
    const NAME: &str = "quota";
    type Editor<'a> = QuotaEditor<'a>;
    type Change = (CollectionId, Change<u64>);
    type Memory = ();

    fn prefixes(_: Scope) -> Vec<String> {
        vec![PREFIX.into()]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        let id = key.strip_prefix(PREFIX).and_then(|id| id.parse().ok());
        let collection = id.ok_or_else(|| DecodeError::new("the key names no collection"))?;
        let bytes = value.map(<[u8; 8]>::try_from).transpose().map_err(DecodeError::new)?;
        self.0.set(collection, bytes.map(u64::from_be_bytes));
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> QuotaEditor<'_> {
        QuotaEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.0.changes_since(&earlier.0, |collection, change| (*collection, change.cloned()))
    }
}

/// The domain's updates, for use inside a commit.
pub(crate) struct QuotaEditor<'a>(Edit<'a, QuotaMeta>);

impl QuotaEditor<'_> {
    pub(crate) fn set(&mut self, collection: CollectionId, segments: u64) -> Result<()> {
        if self.0.left(collection) == segments {
            return Ok(());
        }
        self.0.put(format!("{PREFIX}{collection}"), segments.to_be_bytes())
    }

    /// Uses up one segment of the quota, or refuses the commit with [`OverQuota`].
    pub(crate) fn take(&mut self, collection: CollectionId) -> Result<()> {
        match self.0.left(collection).checked_sub(1) {
            Some(left) => self.set(collection, left),
            None => Err(Error::custom(OverQuota(collection))),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("collection {0} may open no more segments")]
pub(crate) struct OverQuota(pub(crate) CollectionId);
