//! Both designs on one backend, and the updates that both understand.

use std::sync::Arc;

use anyhow::{Result, ensure};
use segmeta_model::{SegmentId, SegmentInfo, Timestamp};
use segmeta_segment::{FlushReport, SegmentMeta};
use segmeta_store::{Handle, MetaStore};

use crate::backend::Backend;
use crate::baseline::Baseline;
use crate::data::{Data, rng};

/// A durable change to one segment.
#[derive(Clone)]
pub(crate) enum Update {
    Add(Box<SegmentInfo>),
    Seal(SegmentId),
    SetExpiry(SegmentId, Timestamp),
    Flush(Box<FlushReport>),
    Remove(SegmentId),
}

/// Makes `updates` one commit of ours.
pub(crate) async fn commit(
    ours: &Handle<SegmentMeta>,
    updates: impl IntoIterator<Item = Update>,
) -> Result<()> {
    let committed = ours.commit(|tx| {
        updates.into_iter().try_for_each(|update| match update {
            Update::Add(info) => tx.add(*info),
            Update::Seal(id) => tx.seal(id),
            Update::SetExpiry(id, time) => tx.update(id, |info| info.last_expire_time = time),
            Update::Flush(report) => tx.report_flush(*report),
            Update::Remove(id) => tx.remove(id),
        })
    });
    Ok(committed.await?)
}

/// Fails unless both sides computed the same.
pub(crate) fn agree<T: PartialEq + std::fmt::Debug>(ours: T, baseline: T) -> Result<()> {
    ensure!(ours == baseline, "we answer {ours:?}, and the baseline {baseline:?}");
    Ok(())
}

pub(crate) struct Pair {
    pub(crate) ours: Handle<SegmentMeta>,
    pub(crate) baseline: Baseline,
    pub(crate) data: Data,
    pub(crate) backend: Arc<Backend>,
    pub(crate) runtime: tokio::runtime::Handle,
}

impl Pair {
    pub(crate) fn open(
        data: Data,
        backend: &Arc<Backend>,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Self> {
        let ours = runtime.block_on(SegmentMeta::open(backend.clone()))?;
        let baseline = Baseline::load(backend.clone(), runtime)?;
        agree(ours.snapshot().len(), baseline.len())?;
        Ok(Self { ours, baseline, data, backend: backend.clone(), runtime: runtime.clone() })
    }

    /// Runs `work` with `count` more segments on both sides, growing and in random order.
    pub(crate) fn with_growing<T>(
        &self,
        count: usize,
        work: impl FnOnce(&[SegmentInfo]) -> Result<T>,
    ) -> Result<T> {
        let mut growing: Vec<_> =
            (0..count).map(|extra| self.data.growing(self.data.segments + extra)).collect();
        rng(count).shuffle(&mut growing);
        self.commit_both(growing.iter().map(|info| Update::Add(info.clone().into())).collect())?;
        let outcome = work(&growing)?;
        self.commit_both(growing.iter().map(|info| Update::Remove(info.id)).collect())?;
        Ok(outcome)
    }

    fn commit_both(&self, updates: Vec<Update>) -> Result<()> {
        self.runtime.block_on(commit(&self.ours, updates.clone()))?;
        self.baseline.commit(updates)
    }
}
