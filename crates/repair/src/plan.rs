//! What a repair would do.

use std::fmt;

use segmeta_coordinator::{Finding, Meta, MetaSnapshot, Subject};
use segmeta_kv::Write;
use segmeta_store::{Error, Order, Tx};

use crate::Result;

/// A repair that has been worked out, down to its bytes, but not [applied](Self::apply).
#[derive(Clone, Debug)]
pub struct Plan {
    steps: Vec<Step>,
    unmended: Vec<Unmended>,
    pub(crate) writes: Vec<(Order, Write)>,
    pub(crate) base: MetaSnapshot,
}

/// One thing that a plan does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// What is done.
    pub action: Action,
    /// To what.
    pub subject: Subject,
    /// Why.
    pub reason: &'static str,
}

/// What a step does to its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Deletes its keys.
    Remove,
    /// Marks a segment as dropped, and leaves the rest to garbage collection.
    MarkDropped,
    /// Leaves a key as it is, and gives up a half-applied commit's write to it.
    KeepStored,
}

/// An error or a warning that a plan does not mend.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmended {
    /// What the check found.
    pub finding: Finding,
    /// Why it is not mended.
    pub reason: &'static str,
}

impl Plan {
    /// Gives up the rest of a commit that was half applied when a Milvus started, so that the root
    /// can be written again. The plan is empty if there is none.
    ///
    /// No record changes, so there is nothing to undo. The undo file keeps the writes that were
    /// given up.
    pub fn discard_journal(meta: &Meta) -> Self {
        let base = meta.snapshot();
        let step = |write: &Write| Step {
            action: Action::KeepStored,
            subject: key_subject(&write.key),
            reason: "Milvus has run since a commit was interrupted",
        };
        let steps = base.store.conflicting_journal().iter().map(step).collect();
        Self { steps, unmended: Vec::new(), writes: Vec::new(), base }
    }

    /// What it does.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// What [`mend`](Self::mend) leaves as it is.
    pub fn unmended(&self) -> &[Unmended] {
        &self.unmended
    }

    /// The puts and deletes that carry out the steps.
    pub fn writes(&self) -> impl ExactSizeIterator<Item = &Write> {
        self.writes.iter().map(|(_, write)| write)
    }

    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Records what `edit` would do to the latest snapshot.
    pub(crate) fn draft(
        meta: &Meta,
        edit: impl FnOnce(&mut Draft<'_, '_>) -> segmeta_store::Result<()>,
    ) -> Result<Self> {
        let base = meta.snapshot();
        let ((steps, unmended), writes) = meta.store().dry_run(&base.store, |tx| {
            let mut draft = Draft { tx, base: &base, steps: Vec::new(), unmended: Vec::new() };
            edit(&mut draft).map(|()| (draft.steps, draft.unmended))
        })?;
        match base.store.conflicting_journal().len() {
            writes if writes > 0 && !steps.is_empty() => {
                Err(Error::JournalConflict { commit: base.store.commit_number(), writes }.into())
            }
            _ => Ok(Self { steps, unmended, writes, base }),
        }
    }
}

/// A plan in the making.
pub(crate) struct Draft<'a, 'tx> {
    pub(crate) tx: &'a mut Tx<'tx>,
    pub(crate) base: &'a MetaSnapshot,
    pub(crate) unmended: Vec<Unmended>,
    steps: Vec<Step>,
}

impl Draft<'_, '_> {
    pub(crate) fn note(&mut self, action: Action, subject: Subject, reason: &'static str) {
        self.steps.push(Step { action, subject, reason });
    }
}

pub(crate) fn key_subject(key: &[u8]) -> Subject {
    Subject::Key(String::from_utf8_lossy(key).into_owned())
}

/// The undecodable keys under a relative prefix: each whole, and as the rest after the prefix.
pub(crate) fn undecodable_under<'a>(
    meta: &'a MetaSnapshot,
    prefix: &str,
) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
    let prefix = format!("{}/{prefix}", meta.store.root());
    meta.store
        .undecodable_keys()
        .filter_map(move |key| Some((key, key.strip_prefix(prefix.as_bytes())?)))
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Remove => "remove",
            Self::MarkDropped => "mark as dropped",
            Self::KeepStored => "keep as stored",
        })
    }
}
