//! How much happened in a run.

use std::fmt;

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(super) acknowledged: usize,
    pub(super) not_applied: usize,
    pub(super) unknown_stored: usize,
    pub(super) unknown_absent: usize,
    pub(super) stored_unanswered: usize,
    pub(super) journals: usize,
    pub(super) inherited_journals: usize,
    pub(super) takeovers: usize,
    pub(super) fenced: usize,
    pub(super) snapshots: usize,
    pub(super) standby_snapshots: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            (self.acknowledged, "commits acknowledged, and stored"),
            (self.not_applied, "commits reported as not applied, and absent"),
            (self.unknown_stored, "commits of unknown outcome that were stored"),
            (self.unknown_absent, "commits of unknown outcome that were not"),
            (self.stored_unanswered, "commits stored whose answer was never heard"),
            (self.journals, "journals sealed"),
            (self.inherited_journals, "journals left to the next owner"),
            (self.takeovers, "takeovers"),
            (self.fenced, "owners that stopped as fenced"),
            (self.snapshots, "snapshots checked"),
            (self.standby_snapshots, "of them a standby's"),
        ];
        rows.iter().try_for_each(|(count, what)| writeln!(formatter, "{count:>8}  {what}"))
    }
}
