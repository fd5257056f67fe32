//! Takes a repair back.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use segmeta_kv::{Kv, Write};
use segmeta_model::keys;
use segmeta_store::{Order, Root};

use crate::apply::{builder, commit};
use crate::undo_file::{Bytes, KeyChange, UndoFile};
use crate::{RepairError, Result};

/// What an undo does to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UndoStep {
    /// What is done.
    pub action: UndoAction,
    /// The whole key.
    pub key: String,
}

/// How a key gets back to what it was before a repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UndoAction {
    /// It gets its earlier value.
    Restore,
    /// The repair had created it.
    Delete,
}

/// What [`undo`] would do, or why it would refuse. This only reads.
pub async fn preview_undo(
    kv: &dyn Kv,
    root: &str,
    undo_file: impl AsRef<Path>,
) -> Result<Vec<UndoStep>> {
    let root = Root::new(root)?;
    let changes = load(&root, undo_file.as_ref())?;
    Ok(reversal(kv, &root, changes).await?.iter().map(step).collect())
}

/// Gives each key of a repair its earlier bytes, in one commit, as the owner of `root`.
///
/// It refuses, and changes nothing, if any of them has changed since. Repeating it writes nothing.
/// It cannot bring back files that a sweep has deleted meanwhile.
pub async fn undo(kv: impl Kv, root: &str, undo_file: impl AsRef<Path>) -> Result<Vec<UndoStep>> {
    let (kv, root) = (Arc::new(kv), Root::new(root)?);
    let changes = load(&root, undo_file.as_ref())?;
    let store = builder(&root).open(kv.clone()).await?;
    let undone = async {
        let writes = reversal(&*kv, &root, changes).await?;
        let steps = writes.iter().map(step).collect();
        let records = root.key(keys::SEGMENT);
        let ordered = |write: Write| match write.value {
            None => (Order::Removal, write),
            Some(_) if write.key.starts_with(&records) => (Order::Record, write),
            Some(_) => (Order::Dependency, write),
        };
        commit(&store, writes.into_iter().map(ordered).collect()).await.map(|()| steps)
    }
    .await;
    store.close().await;
    undone
}

fn load(root: &Root, path: &Path) -> Result<Vec<KeyChange>> {
    let file = UndoFile::load(path)?;
    if file.root != root.path() {
        return Err(RepairError::bad_file(path, format!("it is for the root {:?}", file.root)));
    }
    if !file.given_up.is_empty() {
        let reason = "it lists the writes of a discarded journal, and no record was changed";
        return Err(RepairError::bad_file(path, reason));
    }
    Ok(file.changes)
}

/// The writes that are still needed to take `changes` back.
async fn reversal(kv: &dyn Kv, root: &Root, changes: Vec<KeyChange>) -> Result<Vec<Write>> {
    let keys: Vec<&[u8]> = changes.iter().map(|change| &change.key.0[..]).collect();
    let mut stored = root.read(kv, keys.into_iter()).await?;
    let (mut writes, mut changed) = (Vec::new(), Vec::new());
    for KeyChange { key: Bytes(key), before, after } in changes {
        match stored.remove(&key).map(Bytes) {
            now if now == before => {}
            now if now == after => writes.push(Write { key, value: before.map(|value| value.0) }),
            _ => changed.push(String::from_utf8_lossy(&key).into_owned()),
        }
    }
    if changed.is_empty() { Ok(writes) } else { Err(RepairError::ChangedSince(changed)) }
}

fn step(write: &Write) -> UndoStep {
    let action = if write.value.is_some() { UndoAction::Restore } else { UndoAction::Delete };
    UndoStep { action, key: String::from_utf8_lossy(&write.key).into_owned() }
}

impl fmt::Display for UndoAction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Restore => "restore",
            Self::Delete => "delete",
        })
    }
}
