//! A backup or a dump as a read-only backend.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use segmeta_kv::{
    Entry, KeyRange, Kv, KvError, Limits, Lock, LockWait, Page, Pages, Revision, Txn,
};

use crate::source::Source;
use crate::{Result, blocking};

const PAGE_BYTES: usize = 1 << 20;
const READ_ONLY: KvError = KvError::Unsupported("writing to a backup or a dump");

/// The keys of a backup or a dump, in memory. It can only be scanned. Clones share the keys.
#[derive(Clone)]
pub struct Archive {
    root: Option<String>,
    revision: Revision,
    keys: Arc<BTreeMap<Vec<u8>, Stored>>,
}

struct Stored {
    value: Box<[u8]>,
    leased: bool,
}

impl Archive {
    /// Checks and loads a backup, or the output of `etcdctl get --prefix "" -w json`.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        blocking(|| {
            let (mut source, mut keys) = (Source::open(path)?, BTreeMap::new());
            let revision = source.read(&mut |Entry { key, value, leased }, _| {
                match value {
                    Some(value) => {
                        keys.insert(key.to_vec(), Stored { value: value.into(), leased })
                    }
                    None => keys.remove(key),
                };
                Ok(())
            })?;
            Ok(Self { root: source.root().map(String::from), revision, keys: Arc::new(keys) })
        })
        .await
    }

    /// The root path that a backup was taken of. For a dump, see [`find_roots`](crate::find_roots).
    pub fn root(&self) -> Option<&str> {
        self.root.as_deref()
    }

    /// The revision that it shows.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// A page from the start of `range`, and what is left of the range.
    fn page(&self, range: KeyRange) -> (Page, Option<KeyRange>) {
        let mut page = Page::of_keys(self.revision);
        let keys = self.keys.range(range.start.clone()..);
        for (key, stored) in keys.take_while(|(key, _)| range.contains(key)) {
            if page.size() >= PAGE_BYTES {
                return (page, Some(KeyRange { start: key.clone(), end: range.end.clone() }));
            }
            page.push(Entry { key, value: Some(&stored.value), leased: stored.leased });
        }
        (page, None)
    }
}

#[async_trait]
impl Kv for Archive {
    fn limits(&self) -> Limits {
        Limits::NONE
    }

    async fn scan(&self, mut ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        let nothing = ranges.is_empty().then(|| Page::of_keys(self.revision));
        let archive = self.clone();
        let pages = std::iter::from_fn(move || {
            let (page, rest) = archive.page(ranges.pop()?);
            ranges.extend(rest);
            Some(page)
        });
        Ok(stream::iter(pages.chain(nothing).map(Ok)).boxed())
    }

    async fn commit(&self, _: Txn) -> Result<Revision, KvError> {
        Err(READ_ONLY)
    }

    async fn watch(&self, _: KeyRange, _: Revision) -> Result<Pages, KvError> {
        Err(KvError::Unsupported("watching"))
    }

    async fn lock(&self, _: Vec<u8>, _: LockWait) -> Result<Box<dyn Lock>, KvError> {
        Err(READ_ONLY)
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Archive").field("root", &self.root).finish_non_exhaustive()
    }
}
