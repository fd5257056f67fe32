//! Checks the invariants that span records, graded so that a healthy Milvus shows no errors.

mod files;
mod indexes;
mod kind;
mod report;
mod segments;
mod tasks;

pub use kind::{FindingKind, Severity};
use report::Findings;
pub use report::{Finding, Report, Subject};

use crate::MetaSnapshot;

impl MetaSnapshot {
    /// Checks all metadata. [`check_files`](Self::check_files) does the same for the object store.
    ///
    /// To hear of every undecodable key, open the store with
    /// [`tolerant`](segmeta_store::Builder::tolerant). Other findings may then follow from the
    /// records that were left out.
    pub fn check(&self) -> Report {
        let mut findings = Findings::default();
        check_keys(self, &mut findings);
        check_channels(self, &mut findings);
        segments::check(self, &mut findings);
        indexes::check(self, &mut findings);
        tasks::check(self, &mut findings);
        findings.into_report()
    }
}

/// Loading refuses a value that disagrees with its key, and a second key for one id.
fn check_keys(meta: &MetaSnapshot, findings: &mut Findings) {
    for left_out in meta.store.undecodable() {
        let key = Subject::Key(left_out.key.clone());
        findings.explain(FindingKind::Undecodable, None, key, &left_out.reason);
    }
    for write in meta.store.conflicting_journal() {
        let key = Subject::Key(String::from_utf8_lossy(&write.key).into());
        findings.add(FindingKind::ConflictingJournal, None, key);
    }
}

fn check_channels(meta: &MetaSnapshot, findings: &mut Findings) {
    for status in meta.channels.iter().filter(|status| !status.is_dropped()) {
        let owner = meta.collections.by_channel(status.name()).map(|collection| collection.id());
        let kind = match status.checkpoint() {
            None if status.is_live() => FindingKind::ChannelWithoutCheckpoint,
            Some(_) if owner.is_none() => FindingKind::CheckpointWithoutCollection,
            _ => continue,
        };
        findings.add(kind, owner, Subject::Channel(status.name().clone()));
    }
}
