//! Works out from a whole file what a restore will write, so that each key is written only once.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use segmeta_coordinator::ADOPTION_KEY;
use segmeta_kv::{Entry, Write};
use segmeta_store::{Error, Root};
use xxhash_rust::xxh3::Xxh3Default;

use crate::roots::root_of;
use crate::source::{Origin, Source};
use crate::{BackupError, Result};

/// What the first reading of a file found under one root.
pub(crate) struct Survey {
    pub(crate) root: Root,
    /// Tells this content from any other, however the file is encoded.
    pub(crate) digest: u64,
    pub(crate) keys: u64,
    pub(crate) leased: u64,
    /// The key and size of the largest write that is sure to be made.
    pub(crate) largest: (Vec<u8>, usize),
    /// Final values that replace what was scanned: from later changes, and from the journal.
    overrides: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Survey {
    /// Surveys a backup's own root. Of a dump it takes `wanted`, or else the only root in it.
    pub(crate) fn of(source: &mut Source, wanted: &str) -> Result<Self> {
        let mut others = BTreeSet::new();
        let root = Root::new(source.root().unwrap_or(wanted))?;
        let mut survey = Self::under(source, root, &mut others)?;
        if survey.keys == 0
            && others.len() == 1
            && let Some(only) = others.pop_first()
        {
            survey = Self::under(source, Root::new(&only)?, &mut others)?;
        }
        if survey.keys == 0 {
            let (root, found) = (survey.root.path().into(), others.into_iter().collect());
            return Err(BackupError::EmptyRoot { root, found });
        }
        Ok(survey)
    }

    fn under(source: &mut Source, root: Root, others: &mut BTreeSet<String>) -> Result<Self> {
        let (mut digest, control_ranges) = (Xxh3Default::default(), root.control_ranges());
        let (mut control, mut overrides) = (BTreeMap::new(), BTreeMap::new());
        let (mut keys, mut leased, mut largest) = (0, 0, (Vec::new(), 0));
        source.read(&mut |entry, origin| {
            if root.relative(entry.key).is_none() {
                others.extend(root_of(entry.key).map(|(other, _)| other.to_owned()));
                return Ok(());
            }
            hash(&mut digest, entry);
            let value = entry.value.filter(|_| !entry.leased);
            let size = entry.key.len() + value.map_or(0, <[u8]>::len);
            if control_ranges.iter().any(|range| range.contains(entry.key)) {
                control.insert(entry.key.to_vec(), value.map(Vec::from));
            } else if size > largest.1 {
                largest = (entry.key.to_vec(), size);
            }
            match origin {
                Origin::Change => drop(overrides.insert(entry.key.to_vec(), value.map(Vec::from))),
                Origin::Scan => leased += u64::from(entry.leased),
            }
            keys += u64::from(value.is_some());
            Ok(())
        })?;
        let stored = control.iter().map(|(key, value)| Entry {
            key,
            value: value.as_deref(),
            leased: false,
        });
        match root.finish_journal(stored) {
            Ok(writes) => {
                overrides.extend(writes.into_iter().map(|write| (write.key, write.value)))
            }
            // Damage is copied as it is, to be examined.
            Err(Error::Corrupt { .. }) => {}
            Err(Error::HalfRestored { .. }) => {
                return Err(BackupError::bad_file(&source.path, "it shows a half-restored store"));
            }
            Err(error) => return Err(error.into()),
        }
        overrides.insert(root.key(ADOPTION_KEY), None);
        Ok(Self { root, digest: digest.finish(), keys, leased, largest, overrides })
    }

    /// Reads the file again, and yields its final puts, moved under `target`.
    pub(crate) fn puts(
        &self,
        source: &mut Source,
        target: &Root,
        mut emit: impl FnMut(Write) -> Result<()>,
    ) -> Result<()> {
        let mut put = |key: &[u8], value: Option<&[u8]>| match (self.root.relative(key), value) {
            (Some(key), Some(value)) => emit(Write::put(target.key(key), value)),
            _ => Ok(()),
        };
        let mut digest = Xxh3Default::default();
        source.read(&mut |entry, _| {
            if self.root.relative(entry.key).is_some() {
                hash(&mut digest, entry);
            }
            let is_final = !entry.leased && !self.overrides.contains_key(entry.key);
            put(entry.key, entry.value.filter(|_| is_final))
        })?;
        if digest.finish() != self.digest {
            return Err(BackupError::bad_file(&source.path, "it changed during the restore"));
        }
        self.overrides.iter().try_for_each(|(key, value)| put(key, value.as_deref()))
    }
}

fn hash(digest: &mut Xxh3Default, Entry { key, value, leased }: Entry<'_>) {
    let lengths = [key.len(), value.map_or(0, |value| value.len() + 1), usize::from(leased)];
    digest.write(lengths.map(|length| (length as u32).to_le_bytes()).as_flattened());
    digest.write(key);
    digest.write(value.unwrap_or_default());
}
