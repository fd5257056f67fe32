//! The two marks below which Milvus and we have handed out all ids and timestamps.

use std::ops::Range;

use segmeta_model::{DecodeError, Timestamp, UnixNanos};
use segmeta_store::{Change, CowMap, Edit, MetaStore, Scope};

pub(crate) const ID_MARK: &str = "kv/gid/idTimestamp";
pub(crate) const TIMESTAMP_MARK: &str = "kv/gid/timestamp";
/// Where Milvus 2.2 kept that.
const OLD_TIMESTAMP_MARK: &str = "kv/tso/timestamp";

/// Each mark is a time, stored as 8 big-endian bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Marks(CowMap<&'static str, UnixNanos>);

/// What this owner may hand out without a write. Both are empty until their first renewal.
#[derive(Debug, Default)]
pub(crate) struct Windows {
    pub(crate) ids: Range<Timestamp>,
    pub(crate) timestamps: Range<Timestamp>,
}

impl Marks {
    pub(crate) fn ids(&self) -> UnixNanos {
        self.get(ID_MARK)
    }

    pub(crate) fn timestamps(&self) -> UnixNanos {
        self.get(TIMESTAMP_MARK).max(self.get(OLD_TIMESTAMP_MARK))
    }

    fn get(&self, key: &str) -> UnixNanos {
        self.0.get(key).copied().unwrap_or_default()
    }
}

impl MetaStore for Marks {
    const NAME: &str = "id and timestamp";
    type Editor<'a> = Edit<'a, Self>;
    type Change = Change<UnixNanos>;
    type Memory = Windows;

    fn prefixes(_: Scope) -> Vec<String> {
        vec!["kv/gid/".into(), "kv/tso/".into()]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        let Some(key) =
            [ID_MARK, TIMESTAMP_MARK, OLD_TIMESTAMP_MARK].into_iter().find(|mark| *mark == key)
        else {
            return Ok(());
        };
        let bytes = value.filter(|value| !value.is_empty()).map(<[u8; 8]>::try_from).transpose();
        let bytes = bytes.map_err(|_| DecodeError::new("a mark takes 8 bytes"))?;
        self.0.set(key, bytes.map(|bytes| UnixNanos(u64::from_be_bytes(bytes))));
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> Edit<'_, Self> {
        edit
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.0.changes_since(&earlier.0, |_, change| change.cloned())
    }
}
