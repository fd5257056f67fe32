//! Carries out a plan.

use std::path::Path;
use std::sync::Arc;

use segmeta_coordinator::{Meta, MetaSnapshot};
use segmeta_kv::{Kv, Write};
use segmeta_store::{Builder, Error, Order, Root, Store};

use crate::undo_file::{Bytes, KeyChange, UndoFile};
use crate::{Plan, RepairError, Result};

impl Plan {
    /// Saves a new undo file, then makes all of the plan's writes in one commit.
    ///
    /// It becomes the owner of the plan's root meanwhile, so close any owner first. It refuses if the
    /// metadata has changed since the plan was made. If the outcome is unknown, or the future is
    /// dropped, the undo file stays, and [`undo`](crate::undo) is safe either way. An empty plan does
    /// nothing, and saves no file.
    pub async fn apply(&self, kv: impl Kv, undo_file: impl AsRef<Path>) -> Result<()> {
        let (kv, path) = (Arc::new(kv), undo_file.as_ref());
        let root = Root::new(self.base.store.root())?;
        if self.is_empty() {
            return Ok(());
        }
        if !self.base.store.conflicting_journal().is_empty() {
            return discard_journal(kv, &root, self, path).await;
        }
        let store = builder(&root).open(kv.clone()).await?;
        let applied = async {
            require_unchanged(&store, self)?;
            let changes = changes(&*kv, &root, self.writes().collect()).await?;
            UndoFile { root: root.path().into(), changes, given_up: Vec::new() }.save(path)?;
            commit(&store, self.writes.clone()).await.inspect_err(|error| {
                if !matches!(error, RepairError::Store(Error::OutcomeUnknown(_))) {
                    // It describes nothing that happened, and would stand in the way of another try.
                    let _ = std::fs::remove_file(path);
                }
            })
        }
        .await;
        store.close().await;
        applied
    }
}

/// Taking ownership is what discards it, so the file is saved first.
async fn discard_journal(kv: Arc<impl Kv>, root: &Root, plan: &Plan, path: &Path) -> Result<()> {
    root.lock(&*kv).await?.release().await;
    require_unchanged(&builder(root).open_read_only(kv.clone()).await?, plan)?;
    let given_up =
        changes(&*kv, root, plan.base.store.conflicting_journal().iter().collect()).await?;
    UndoFile { root: root.path().into(), changes: Vec::new(), given_up }.save(path)?;
    Store::builder().root(root.path()).discard_conflicting_journal().open(kv).await?.close().await;
    Ok(())
}

pub(crate) fn builder(root: &Root) -> Builder {
    Meta::builder().root(root.path()).tolerant()
}

/// Deletes go first, so that a record which moves is never under two keys.
pub(crate) async fn commit(store: &Store, mut writes: Vec<(Order, Write)>) -> Result<()> {
    writes.sort_by_key(|(_, write)| write.value.is_some());
    let commit = store
        .commit(|tx| writes.into_iter().try_for_each(|(order, write)| tx.write_raw(order, write)));
    Ok(commit.await?)
}

async fn changes(kv: &dyn Kv, root: &Root, writes: Vec<&Write>) -> Result<Vec<KeyChange>> {
    let keys: Vec<&[u8]> = writes.iter().map(|write| &write.key[..]).collect();
    let mut stored = root.read(kv, keys.into_iter()).await?;
    let change = |Write { key, value }: &Write| KeyChange {
        key: Bytes(key.clone()),
        before: stored.remove(key).map(Bytes),
        after: value.clone().map(Bytes),
    };
    Ok(writes.into_iter().map(change).collect())
}

/// Milvus's writes raise no commit number, so the records are compared too.
fn require_unchanged(store: &Store, plan: &Plan) -> Result<()> {
    let (then, now) = (&plan.base, MetaSnapshot::of(&store.snapshot(), store.now())?);
    let is_same = then.store.commit_number() == now.store.commit_number()
        && then.store.undecodable_keys().eq(now.store.undecodable_keys())
        && then.store.conflicting_journal() == now.store.conflicting_journal()
        && then.segments == now.segments
        && then.indexes == now.indexes
        && then.analyze_tasks == now.analyze_tasks
        && then.partition_stats == now.partition_stats
        && then.compactions == now.compactions
        && then.stats_tasks == now.stats_tasks
        && then.channels == now.channels
        && then.collections == now.collections
        && then.garbage == now.garbage;
    if is_same { Ok(()) } else { Err(RepairError::StalePlan) }
}
