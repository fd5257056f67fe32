//! Which keys belong to whom, and how much fits in one write.

use std::any::TypeId;

use segmeta_kv::{KeyRange, Limits};
use segmeta_model::keys;

use crate::domain::{DraftWrite, Registration};
use crate::{Error, MetaStore, Record, Result, Scope};

/// The engine's own keys, relative to the root path.
pub(super) const OWN_PREFIX: &str = "segmeta/store/";

/// Covers the head, written and guarded, and the two other guards, apart from the root in them.
const CONTROL_BYTES: usize = 768;
const CONTROL_KEYS: usize = 5;
/// Less than this would leave a journal part no room beside its key.
const MIN_PAYLOAD_BYTES: usize = 256;

/// What is fixed when a store is opened.
pub(crate) struct Layout {
    /// The root path with its closing slash.
    pub(crate) root: String,
    /// A domain's position here is its *slot* everywhere.
    pub(crate) domains: Vec<Registration>,
    pub(crate) scope: Scope,
    pub(crate) tolerant: bool,
    pub(crate) discards_conflicting_journal: bool,
    /// What a transaction can carry beside the head and the guards.
    pub(super) payload: Limits,
    /// Each relative prefix with its domain's slot.
    routes: Vec<(String, usize)>,
}

impl Layout {
    pub(crate) fn new(
        root: &str,
        domains: Vec<Registration>,
        scope: Scope,
        limits: Limits,
    ) -> Result<Self> {
        let trimmed = root.trim_end_matches('/');
        if trimmed.is_empty() || trimmed.contains(char::is_control) {
            return Err(
                Record::new("root path", root).invalid("it is empty or holds a control character")
            );
        }
        let mut routes: Vec<(String, usize)> = Vec::new();
        for (slot, domain) in domains.iter().enumerate() {
            for prefix in (domain.prefixes)(scope) {
                let taken = routes
                    .iter()
                    .map(|(taken, _)| taken.as_str())
                    .chain([OWN_PREFIX, keys::SESSION]);
                let overlap =
                    { taken }.find(|taken| taken.starts_with(&prefix) || prefix.starts_with(taken));
                let fault = match overlap {
                    Some(taken) => format!("its prefix {prefix:?} overlaps {taken:?}"),
                    None if !prefix.ends_with('/') => {
                        format!("its prefix {prefix:?} does not end in a slash")
                    }
                    None => {
                        routes.push((prefix, slot));
                        continue;
                    }
                };
                return Err(Record::new("domain", domain.name).invalid(fault));
            }
        }
        let payload = Limits {
            max_writes: limits.max_writes.saturating_sub(1),
            max_bytes: limits.max_bytes.saturating_sub(CONTROL_BYTES + CONTROL_KEYS * root.len()),
        };
        if !payload.admits(1, MIN_PAYLOAD_BYTES + root.len()) {
            return Err(Record::new("backend", format!("{limits:?}"))
                .invalid("its transactions are too small"));
        }
        let root = format!("{trimmed}/");
        Ok(Self {
            root,
            domains,
            scope,
            tolerant: false,
            discards_conflicting_journal: false,
            payload,
            routes,
        })
    }

    pub(crate) fn root_path(&self) -> &str {
        self.root.trim_end_matches('/')
    }

    pub(crate) fn slot<D: MetaStore>(&self) -> Option<usize> {
        self.domains.iter().position(|domain| domain.type_id == TypeId::of::<D>())
    }

    pub(super) fn key(&self, relative: impl AsRef<[u8]>) -> Vec<u8> {
        [self.root.as_bytes(), relative.as_ref()].concat()
    }

    pub(crate) fn own_key(&self, name: &str) -> Vec<u8> {
        [&self.root, OWN_PREFIX, name].concat().into()
    }

    pub(super) fn relative<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        key.strip_prefix(self.root.as_bytes())
    }

    /// The slot of the domain that a relative key belongs to.
    pub(super) fn route(&self, key: &[u8]) -> Option<usize> {
        self.family(key).map(|(_, slot)| slot)
    }

    /// The prefix that a relative key lies under, and its domain's slot.
    pub(super) fn family(&self, key: &[u8]) -> Option<(&str, usize)> {
        let found = self.routes.iter().find(|(prefix, _)| key.starts_with(prefix.as_bytes()));
        found.map(|(prefix, slot)| (prefix.as_str(), *slot))
    }

    /// Whether a put, with a relative key, is within the scope.
    pub(super) fn needs(&self, slot: usize, key: &str, value: &[u8]) -> bool {
        match self.scope {
            Scope::All => true,
            Scope::Collection(collection) => (self.domains[slot].concerns)(collection, key, value),
        }
    }

    pub(super) fn control_ranges(&self) -> Vec<KeyRange> {
        [OWN_PREFIX, keys::SESSION].map(|prefix| KeyRange::prefix(self.key(prefix))).into()
    }

    pub(super) fn domain_ranges(&self) -> impl Iterator<Item = KeyRange> {
        self.routes.iter().map(|(prefix, _)| KeyRange::prefix(self.key(prefix)))
    }

    /// Refuses a write, with a relative key, that its domain would not load again or that cannot
    /// be stored.
    pub(super) fn admit(&self, DraftWrite { slot, write, .. }: &DraftWrite) -> Result<()> {
        let key = || String::from_utf8_lossy(&self.key(&write.key)).into_owned();
        if self.route(&write.key) != Some(*slot) {
            let reason =
                format!("it is under no prefix of the {} domain", self.domains[*slot].name);
            return Err(Record::new("key", key()).invalid(reason));
        }
        match (write.size() + self.root.len(), self.payload.max_bytes) {
            (bytes, limit) if bytes > limit => Err(Error::TooLarge { key: key(), bytes, limit }),
            _ => Ok(()),
        }
    }
}
