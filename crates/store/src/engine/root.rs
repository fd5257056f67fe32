//! What a program needs to work on a root's raw keys without opening a store.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use segmeta_kv::{Entry, KeyRange, Kv, Limits, Lock, LockWait, Write};

use super::Layout;
use super::control::{Control, HEAD, Head, RESTORING};
use super::owner::LOCK;
use crate::{Result, Scope};

/// A backend may send a request for each range of a scan, all at once.
const KEYS_PER_SCAN: usize = 256;

/// A valid root path, and the engine's own keys under it. For backups and repairs.
pub struct Root(Layout);

impl Root {
    /// Refuses a path that no store could be opened under.
    pub fn new(path: &str) -> Result<Self> {
        Layout::new(path, Vec::new(), Scope::All, Limits::NONE).map(Self)
    }

    /// The path, without a closing slash.
    pub fn path(&self) -> &str {
        self.0.root_path()
    }

    /// Every key under it.
    pub fn range(&self) -> KeyRange {
        KeyRange::prefix(self.0.root.clone())
    }

    /// The whole key for a relative one.
    pub fn key(&self, relative: impl AsRef<[u8]>) -> Vec<u8> {
        self.0.key(relative)
    }

    /// The rest of a whole key, if it is under this root.
    pub fn relative<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        self.0.relative(key)
    }

    /// While this key exists, opening fails with [`HalfRestored`](crate::Error::HalfRestored).
    pub fn restore_marker(&self) -> Vec<u8> {
        self.0.own_key(RESTORING)
    }

    /// The name of the lock that elects the owner.
    pub fn owner_lock(&self) -> Vec<u8> {
        self.0.own_key(LOCK)
    }

    /// The keys that [`finish_journal`](Self::finish_journal) needs to see.
    pub fn control_ranges(&self) -> Vec<KeyRange> {
        self.0.control_ranges()
    }

    /// Takes the owner's lock, unless an owner or a Milvus is running.
    pub async fn lock(&self, kv: &dyn Kv) -> Result<Box<dyn Lock>> {
        Control::read(kv, &self.0).await?.require_no_milvus()?;
        Ok(kv.lock(self.owner_lock(), LockWait::Refuse).await?)
    }

    /// The writes that finish and delete the journal among the `stored` keys. There are none for a
    /// [conflicting](crate::Error::JournalConflict) one.
    pub fn finish_journal<'a>(
        &self,
        stored: impl Iterator<Item = Entry<'a>>,
    ) -> Result<Vec<Write>> {
        let mut control = Control::default();
        stored.for_each(|entry| control.absorb(&self.0, entry));
        self.finishing_writes(control)
    }

    /// The values of those of `keys` that exist, with a sealed journal laid over them. They are of
    /// one revision only if nobody writes meanwhile.
    pub async fn read<'k>(
        &self,
        kv: &dyn Kv,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let journal = self.finishing_writes(Control::read(kv, &self.0).await?)?;
        let mut found: BTreeMap<_, _> = keys.map(|key| (key.to_vec(), None)).collect();
        let ranges: Vec<_> = found.keys().cloned().map(KeyRange::key).collect();
        for ranges in ranges.chunks(KEYS_PER_SCAN) {
            let mut pages = kv.scan(ranges.to_vec()).await?;
            while let Some(page) = pages.try_next().await? {
                found.extend(
                    page.iter().map(|entry| (entry.key.into(), entry.value.map(Vec::from))),
                );
            }
        }
        for Write { key, value } in journal {
            found.entry(key).and_modify(|stored| *stored = value);
        }
        Ok(found.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    fn finishing_writes(&self, control: Control) -> Result<Vec<Write>> {
        let (head, mut writes) = (control.head(&self.0)?, Vec::new());
        if let Some(seal) = &head.sealed {
            let (journal, false) = control.journal(&self.0, seal)? else { return Ok(writes) };
            writes = journal;
            writes.push(Write::put(self.0.own_key(HEAD), Head { sealed: None, ..head }.encode()));
        }
        writes.extend(control.parts.into_keys().map(Write::delete));
        Ok(writes)
    }
}
