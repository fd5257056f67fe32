//! The keys that say who may write: our own, and Milvus's sessions.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use segmeta_kv::{Entry, Kv, Write};
use segmeta_model::{DecodeError, keys};
use serde::{Deserialize, Serialize};

use super::layout::OWN_PREFIX;
use super::{Layout, journal};
use crate::{Error, Result};

/// The version of everything under [`OWN_PREFIX`].
const FORMAT: u32 = 1;
pub(super) const HEAD: &str = "head";
/// Exists from the first write of a restore to its last.
pub(super) const RESTORING: &str = "restoring";

/// The key that every write tests and replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) format: u32,
    /// Rises with each new owner.
    pub(super) epoch: u64,
    /// The number of the latest commit.
    pub(super) commit: u64,
    /// Differs in every request, so that no two of them can be mistaken for each other.
    pub(super) nonce: u32,
    /// Present while that commit is in the journal but not fully applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sealed: Option<Seal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seal {
    pub(super) parts: usize,
    /// Milvus's server id counter when the journal was sealed.
    pub(super) server_id: Option<String>,
}

impl Head {
    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers and text always serialize")
    }

    /// The first head of the next owner.
    pub(super) fn succeeded(self) -> Self {
        Self {
            format: FORMAT,
            epoch: self.epoch.saturating_add(1),
            nonce: fastrand::u32(..),
            ..self
        }
    }
}

/// Those keys at one revision.
#[derive(Clone, Debug, Default)]
pub(super) struct Control {
    pub(super) head: Option<Vec<u8>>,
    pub(super) server_id: Option<Vec<u8>>,
    pub(super) is_restoring: bool,
    /// The journal's parts, by whole key.
    pub(super) parts: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The whole keys of running Milvus processes.
    pub(super) sessions: BTreeSet<Vec<u8>>,
}

impl Control {
    pub(super) async fn read(kv: &dyn Kv, layout: &Layout) -> Result<Self> {
        let (mut control, mut pages) = (Self::default(), kv.scan(layout.control_ranges()).await?);
        while let Some(page) = pages.try_next().await? {
            page.iter().for_each(|entry| control.absorb(layout, entry));
        }
        Ok(control)
    }

    /// Takes in `entry` if it is one of these keys.
    pub(super) fn absorb(&mut self, layout: &Layout, entry: Entry<'_>) {
        let key = layout.relative(entry.key).unwrap_or_default();
        let value = || entry.value.map(Vec::from);
        match key.strip_prefix(OWN_PREFIX.as_bytes()) {
            Some(name) if name == HEAD.as_bytes() => self.head = value(),
            Some(name) if name == RESTORING.as_bytes() => self.is_restoring = entry.value.is_some(),
            Some(name) if name.starts_with(journal::PREFIX.as_bytes()) => match value() {
                Some(part) => drop(self.parts.insert(entry.key.to_vec(), part)),
                None => drop(self.parts.remove(entry.key)),
            },
            _ if key == keys::SERVER_ID.as_bytes() => self.server_id = value(),
            _ if !key.starts_with(keys::SESSION.as_bytes()) => {}
            _ if entry.leased && entry.value.is_some() => {
                self.sessions.insert(entry.key.to_vec());
            }
            _ => {
                self.sessions.remove(entry.key);
            }
        }
    }

    pub(super) fn require_no_milvus(&self) -> Result<()> {
        let running = |key: &Vec<u8>| {
            Err(Error::MilvusRunning { key: String::from_utf8_lossy(key).into_owned() })
        };
        self.sessions.first().map_or(Ok(()), running)
    }

    /// The head; the default one if segmeta has never written here. Every way of opening a
    /// store asks for it, so this is where a half-restored one is refused.
    pub(super) fn head(&self, layout: &Layout) -> Result<Head> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format: u32,
        }
        if self.is_restoring {
            return Err(Error::HalfRestored { root: layout.root_path().into() });
        }
        let Some(head) = &self.head else { return Ok(Head::default()) };
        let undecodable = |error| corrupt(&layout.own_key(HEAD), DecodeError::new(error));
        match serde_json::from_slice(head).map_err(undecodable)? {
            AnyFormat { format: found } if found > FORMAT => {
                Err(Error::NewerFormat { found, supported: FORMAT })
            }
            _ => serde_json::from_slice(head).map_err(undecodable),
        }
    }

    /// The seal that a journal would get now.
    pub(super) fn seal(&self, parts: usize) -> Seal {
        Seal {
            parts,
            server_id: self.server_id.as_ref().map(|id| String::from_utf8_lossy(id).into_owned()),
        }
    }

    /// The writes of the journal under `seal`, and whether Milvus has run since.
    pub(super) fn journal(&self, layout: &Layout, seal: &Seal) -> Result<(Vec<Write>, bool)> {
        Ok((journal::read(layout, &self.parts, seal.parts)?, self.seal(seal.parts) != *seal))
    }
}

pub(super) fn corrupt(key: &[u8], reason: DecodeError) -> Error {
    Error::Corrupt { key: String::from_utf8_lossy(key).into_owned(), reason }
}
