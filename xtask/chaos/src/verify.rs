//! The checks: etcd's history is replayed, and then held against what the nodes said.

mod counts;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use self::counts::Counts;
use crate::history::{Head, Revision};
use crate::report::{Outcome, Publication};
use crate::workload::{CommitId, Contents, Stamp};

/// All that the nodes have reported.
#[derive(Default)]
pub(crate) struct Testimony {
    pub(crate) answers: Vec<(CommitId, Outcome)>,
    pub(crate) publications: Vec<Publication>,
    /// How many owners stopped because they had been replaced.
    pub(crate) fenced: usize,
}

#[derive(Default)]
pub(crate) struct Audit {
    pub(crate) violations: Vec<String>,
    pub(crate) counts: Counts,
    head: Head,
    contents: Contents,
    stored: HashSet<CommitId>,
    /// The digest of the contents at each commit number that ended a write.
    digests: HashMap<u64, u64>,
    /// The incarnations whose data has landed, in order.
    authors: Vec<u32>,
    /// The epoch and the incarnation of the latest write outside a journal.
    reign: Option<(u64, u32)>,
}

impl Audit {
    pub(crate) fn of(history: &[Revision]) -> Self {
        let mut audit = Self::default();
        audit.digests.insert(0, audit.contents.digest());
        history.iter().for_each(|revision| audit.replay(revision));
        audit.counts.takeovers = audit.authors.len().saturating_sub(1);
        audit
    }

    pub(crate) fn compare_with_load(&mut self, commit: u64, loaded: &Contents) {
        if self.digests.get(&commit) != Some(&loaded.digest()) {
            self.violations.push("a fresh load differs from the history".into());
        }
    }

    pub(crate) fn hear(&mut self, testimony: &Testimony) {
        self.counts.fenced = testimony.fenced;
        self.counts.stored_unanswered = self.stored.len();
        for &(id, outcome) in &testimony.answers {
            let is_stored = self.stored.contains(&id);
            self.counts.stored_unanswered -= usize::from(is_stored);
            match (outcome, is_stored) {
                (Outcome::Acknowledged, true) => self.counts.acknowledged += 1,
                (Outcome::NotApplied, false) => self.counts.not_applied += 1,
                (Outcome::Unknown, true) => self.counts.unknown_stored += 1,
                (Outcome::Unknown, false) => self.counts.unknown_absent += 1,
                (Outcome::Acknowledged, false) => {
                    self.violations.push(format!("{id} was acknowledged and is lost"));
                }
                (Outcome::NotApplied, true) => {
                    self.violations.push(format!("{id} was reported as not applied and is stored"));
                }
            }
        }
        let mut latest = HashMap::new();
        for publication in &testimony.publications {
            let Publication { incarnation, by_follower, commit, digest, is_whole } = *publication;
            self.counts.snapshots += 1;
            self.counts.standby_snapshots += usize::from(by_follower);
            let earlier = latest.insert(incarnation, commit);
            let flaw = match self.digests.get(&commit) {
                _ if !is_whole => "holds part of a commit",
                _ if earlier > Some(commit) => "is older than the one before it",
                Some(stored) if *stored == digest => continue,
                // An owner also publishes the states between the commits of one write.
                None if !by_follower && commit < self.head.commit => continue,
                _ => "was never stored",
            };
            self.violations.push(format!("snapshot {commit} of incarnation {incarnation} {flaw}"));
        }
    }

    /// A run in which too little happened proves nothing.
    pub(crate) fn require_activity(&mut self, takeovers: usize) {
        let counts = &self.counts;
        let needs = [
            ("acknowledged commits", counts.acknowledged, 1),
            ("commits reported as not applied", counts.not_applied, 1),
            ("unknown outcomes", counts.unknown_stored + counts.unknown_absent, 1),
            ("journals", counts.journals, 1),
            ("takeovers", counts.takeovers, takeovers),
            ("fenced owners", counts.fenced, 1),
            ("snapshots of a standby", counts.standby_snapshots, 1),
        ];
        for (what, count, _) in needs.into_iter().filter(|(_, count, least)| count < least) {
            self.violations.push(format!("too few {what}: {count}"));
        }
    }

    fn replay(&mut self, revision: &Revision) {
        let Revision { number, head, stamps, added, removed } = revision;
        let has_data = !(stamps.is_empty() && added.is_empty() && removed.is_empty());
        let Some(head) = *head else {
            return self.require(!has_data, *number, "data was written without a head");
        };
        let before = std::mem::replace(&mut self.head, head);
        self.require(head.epoch >= before.epoch, *number, "the epoch went back");
        self.require(head.commit >= before.commit, *number, "the commit number went back");
        let (was_sealed, is_sealed) = (before.sealed.is_some(), head.sealed.is_some());
        self.counts.journals += usize::from(is_sealed && !was_sealed);
        self.counts.inherited_journals += usize::from(was_sealed && head.epoch > before.epoch);

        let stampers = stamps.iter().map(|stamp| stamp.id.incarnation);
        for author in stampers.chain(added.iter().copied().map(Stamp::author)) {
            self.check_author(author, *number);
        }
        for stamp in stamps {
            let last = self.contents.stamps.insert(stamp.writer, *stamp).map(|last| last.id);
            // A journal's writes may be applied twice.
            if !(is_sealed && last == Some(stamp.id)) {
                self.require(stamp.previous == last, *number, "a commit ignored the one before it");
            }
            self.stored.insert(stamp.id);
        }
        self.contents.tasks.extend(added);
        removed.iter().for_each(|task| _ = self.contents.tasks.remove(task));
        if !is_sealed {
            self.require(self.contents.is_whole(), *number, "part of a commit is stored");
            let digest = self.contents.digest();
            let first = *self.digests.entry(head.commit).or_insert(digest);
            self.require(first == digest, *number, "data changed without a new commit number");
        }
    }

    fn check_author(&mut self, author: u32, revision: i64) {
        if !self.authors.contains(&author) {
            self.authors.push(author);
        }
        self.require(self.authors.last() == Some(&author), revision, "a replaced owner wrote");
        // A journal may be finished by the next owner, under its own epoch.
        if self.head.sealed.is_none()
            && let Some((epoch, owner)) = self.reign.replace((self.head.epoch, author))
        {
            let agrees = (epoch == self.head.epoch) == (owner == author);
            self.require(agrees, revision, "an owner wrote under another's epoch");
        }
    }

    fn require(&mut self, holds: bool, revision: i64, flaw: &str) {
        if !holds {
            self.violations.push(format!("{flaw} at revision {revision}"));
        }
    }
}
