//! Turns stored keys into a state.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use segmeta_kv::{Entry, Kv, KvError, Page, Revision};
use segmeta_model::DecodeError;

use super::Layout;
use super::control::{Control, corrupt};
use super::loading::Loading;
use crate::snapshot::{Damage, State};
use crate::{Error, Result, Undecodable};

/// The state that the backend held at one revision, with any sealed journal laid over it.
pub(crate) struct Replica {
    pub(crate) state: State,
    pub(crate) revision: Revision,
    pub(super) control: Control,
    /// The commit whose journal is in `state` although it is not fully applied in the backend.
    overlaid: Option<u64>,
}

/// What a page of changes did to a replica.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Unchanged,
    Changed,
    /// An overlaid journal will never be applied, and only a load can take it out again.
    NeedsReload,
}

impl Replica {
    #[tracing::instrument(skip_all)]
    pub(crate) async fn load(kv: &dyn Kv, layout: &Arc<Layout>) -> Result<Self> {
        // A backend outlasts a compaction during a scan, unless something else fails with it.
        const RESTARTS: usize = 3;
        for _ in 0..RESTARTS {
            match Self::scan(kv, layout).await {
                Err(Error::Backend(KvError::Compacted)) => {}
                loaded => return loaded,
            }
        }
        Self::scan(kv, layout).await
    }

    async fn scan(kv: &dyn Kv, layout: &Arc<Layout>) -> Result<Self> {
        // In a newer format, the first value that we fail to decode would hide the real cause.
        Control::read(kv, layout).await?.head(layout)?;

        let (mut loading, mut revision) = (Loading::new(layout), Revision::default());
        let mut pages = kv
            .scan(layout.control_ranges().into_iter().chain(layout.domain_ranges()).collect())
            .await?;
        let mut amendments = Vec::new();
        while let Some(page) = pages.try_next().await? {
            if page.holds_changes() {
                amendments.push(page);
                continue;
            }
            revision = page.revision();
            loading.add(page).await?;
        }
        let (state, control) = loading.finish().await?;
        let mut replica = Self { state, revision, control, overlaid: None };
        for page in &amendments {
            replica.apply_page(page);
        }
        replica.overlay()?;
        replica.require_decodable()?;
        Ok(replica)
    }

    /// Takes in a page of a watch.
    pub(super) fn advance(&mut self, page: &Page) -> Result<Progress> {
        let (server_id, had_overlay) = (self.control.server_id.clone(), self.overlaid.is_some());
        let changed = self.apply_page(page);
        if had_overlay && self.control.server_id != server_id {
            return Ok(Progress::NeedsReload);
        }
        let before = (self.state.number, self.state.damage.conflicting_journal.len());
        self.overlay()?;
        self.require_decodable()?;
        let changed =
            changed || before != (self.state.number, self.state.damage.conflicting_journal.len());
        Ok(if changed { Progress::Changed } else { Progress::Unchanged })
    }

    /// Fails, unless the store is tolerant, if a key was left out. This comes last, as the rest of
    /// a commit may replace the key or clear its way.
    fn require_decodable(&self) -> Result<()> {
        match self.state.damage.undecodable.first_key_value() {
            Some((key, found)) if !self.state.layout.tolerant => {
                Err(corrupt(key, found.reason.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether any domain's key was in the page.
    fn apply_page(&mut self, page: &Page) -> bool {
        self.revision = page.revision();
        page.iter().for_each(|entry| self.control.absorb(&self.state.layout, entry));
        self.apply_all(page.iter())
    }

    /// Applies the last change of each key. Deletes go first, so that a record which moves to
    /// another key is never found under both.
    fn apply_all<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>) -> bool {
        let latest: BTreeMap<_, _> = entries.map(|entry| (entry.key, entry)).collect();
        let (deletes, puts): (Vec<_>, Vec<_>) =
            latest.into_values().partition(|entry| entry.value.is_none());
        deletes.into_iter().chain(puts).fold(false, |changed, entry| self.apply(entry) | changed)
    }

    fn apply(&mut self, entry: Entry<'_>) -> bool {
        let layout = self.state.layout.clone();
        let key = layout.relative(entry.key).unwrap_or_default();
        let Some(slot) = layout.route(key) else { return false };
        if self.state.damage.undecodable.contains_key(entry.key) {
            Arc::make_mut(&mut self.state.damage).undecodable.remove(entry.key);
        }
        let domain = self.state.domain_mut(slot);
        let mut apply = |value: Option<&[u8]>| {
            let key = text(key)?;
            domain.apply_any(key, value.filter(|value| layout.needs(slot, key, value)))
        };
        // A key that could not be read is not in the state, so deleting it cannot fail.
        if let (Err(reason), Some(_)) = (apply(entry.value), entry.value) {
            // A load would not find the key's earlier value either.
            let _ = apply(None);
            note(&mut self.state.damage, entry.key, reason);
        }
        true
    }

    /// Brings the state to the head's commit, which may still be in the journal.
    fn overlay(&mut self) -> Result<()> {
        let head = self.control.head(&self.state.layout)?;
        self.state.number = head.commit;
        if head.sealed.is_some() && self.overlaid == Some(head.commit) {
            return Ok(());
        }
        self.overlaid = None;
        let journal =
            head.sealed.map(|seal| self.control.journal(&self.state.layout, &seal)).transpose()?;
        let conflicting = match journal {
            Some((writes, false)) => {
                self.apply_all(writes.iter().map(|write| Entry {
                    key: &write.key,
                    value: write.value.as_deref(),
                    leased: false,
                }));
                self.overlaid = Some(head.commit);
                Vec::new()
            }
            Some((writes, true)) => writes,
            None => Vec::new(),
        };
        if self.state.damage.conflicting_journal != conflicting {
            Arc::make_mut(&mut self.state.damage).conflicting_journal = conflicting;
        }
        Ok(())
    }
}

pub(super) fn text(key: &[u8]) -> Result<&str, DecodeError> {
    str::from_utf8(key).map_err(|_| DecodeError::new("the key is not UTF-8"))
}

pub(super) fn note(damage: &mut Arc<Damage>, key: &[u8], reason: DecodeError) {
    let undecodable = Undecodable { key: String::from_utf8_lossy(key).into_owned(), reason };
    Arc::make_mut(damage).undecodable.insert(key.to_vec(), undecodable);
}
