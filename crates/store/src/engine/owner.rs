//! Fenced writes: taking ownership, settling lost replies and running the journal.

use std::collections::VecDeque;
use std::sync::Arc;

use segmeta_kv::{Guard, Kv, KvError, Lock, LockWait, Revision, Txn, Write};
use segmeta_model::keys;

use super::control::{Control, HEAD, Head};
use super::{Layout, Replica, journal};
use crate::{Error, Result};

/// How often an open contends with late requests, lost replies or another opener.
const CLAIM_ATTEMPTS: usize = 8;
pub(super) const LOCK: &str = "owner";

/// The right to write under a root.
///
/// Every request is guarded by the head that the last one stored, and stores a new one. So
/// requests form a chain, and whatever is not next in it, from a replaced owner or delayed in the
/// network, is rejected.
pub(crate) struct Owner {
    layout: Arc<Layout>,
    head: Head,
    /// The head's stored bytes, and Milvus's server id when we took over.
    seen: Control,
    next_nonce: u32,
    doubt: Option<Doubt>,
    /// The runs of a sealed journal that are still to be applied.
    unapplied: VecDeque<Vec<Write>>,
    /// Journal parts that are, or may be, stored.
    leftovers: Vec<Vec<u8>>,
    /// Why ownership has ended, if it has.
    pub(super) lost: Option<Error>,
}

/// A request that got no answer.
struct Doubt {
    /// The head that it stores.
    sent: Head,
    /// The head that we store in its place, to make sure that it never lands.
    fence: Head,
}

/// What is known of a commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Stored,
    NotStored,
    Unknown,
}

impl Owner {
    /// Takes the owner's lock. That can be a write, so a root that Milvus or a later version uses is
    /// refused first.
    pub(crate) async fn lock(
        kv: &dyn Kv,
        layout: &Layout,
        wait: LockWait,
    ) -> Result<Box<dyn Lock>> {
        match Control::read(kv, layout).await {
            Ok(control) => {
                control.require_no_milvus()?;
                control.head(layout)?;
            }
            // A standby outlasts an outage, and the claim checks all this again.
            Err(Error::Backend(KvError::Unreachable(_))) if wait == LockWait::UntilFree => {}
            Err(error) => return Err(error),
        }
        Ok(kv.lock(layout.own_key(LOCK), wait).await?)
    }

    /// Loads the root and takes it over. Loading comes first, so that a failed open writes nothing.
    pub(crate) async fn load(kv: &dyn Kv, layout: &Arc<Layout>) -> Result<(Self, Replica)> {
        let mut replica = Replica::load(kv, layout).await?;
        let had_conflict = !replica.state.damage.conflicting_journal.is_empty();
        let mut owner = match Self::claim(kv, layout, replica.control.clone()).await? {
            Some((owner, _)) => owner,
            None => {
                // Somebody wrote during the load. Shut them out before loading again.
                let (owner, _) = Self::seize(kv, layout).await?;
                replica = Replica::load(kv, layout).await?;
                owner
            }
        };
        owner.recover_persistently(kv).await?;
        if had_conflict {
            Arc::make_mut(&mut replica.state.damage).conflicting_journal.clear();
        }
        Ok((owner, replica))
    }

    /// Takes over whatever head is stored. Returns the revision from which on nobody else writes.
    pub(super) async fn seize(kv: &dyn Kv, layout: &Arc<Layout>) -> Result<(Self, Revision)> {
        for _ in 0..CLAIM_ATTEMPTS {
            if let Some(claimed) = Self::claim(kv, layout, Control::read(kv, layout).await?).await?
            {
                return Ok(claimed);
            }
        }
        Err(KvError::Unreachable(format!("no attempt to take over {} was confirmed", layout.root))
            .into())
    }

    /// Raises the epoch, provided that `seen` is still what is stored.
    async fn claim(
        kv: &dyn Kv,
        layout: &Arc<Layout>,
        mut seen: Control,
    ) -> Result<Option<(Self, Revision)>> {
        seen.require_no_milvus()?;
        let mut head = seen.head(layout)?.succeeded();
        let mut unapplied = VecDeque::new();
        match head.sealed.as_ref().map(|seal| seen.journal(layout, seal)).transpose()? {
            None => {}
            Some((writes, false)) => unapplied.extend(layout.payload.split(writes)),
            Some(_) if layout.discards_conflicting_journal => head.sealed = None,
            Some((writes, _)) => {
                return Err(Error::JournalConflict { commit: head.commit, writes: writes.len() });
            }
        }
        let mut owner = Self {
            layout: layout.clone(),
            leftovers: std::mem::take(&mut seen.parts).into_keys().collect(),
            seen,
            next_nonce: head.nonce,
            head: head.clone(),
            doubt: None,
            unapplied,
            lost: None,
        };
        match kv.commit(owner.guarded(Vec::new(), &head)).await {
            Ok(revision) => {
                tracing::info!(epoch = head.epoch, commit = head.commit, "took ownership");
                owner.advance_to(head);
                Ok(Some((owner, revision)))
            }
            Err(KvError::GuardFailed | KvError::OutcomeUnknown(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Stores `writes`, whose keys are distinct, as commit `number`.
    ///
    /// It stops at the first failure; [`outcome`](Self::outcome) then says how far it got.
    pub(super) async fn write(
        &mut self,
        kv: &dyn Kv,
        writes: Vec<Write>,
        number: u64,
    ) -> Result<()> {
        let committed = Head { commit: number, ..self.head.clone() };
        if self.layout.payload.admits(writes.len(), writes.iter().map(Write::size).sum()) {
            return self.send(kv, writes, committed).await;
        }
        metrics::counter!("segmeta_journalled_commits_total").increment(1);
        let parts = journal::parts(&self.layout, &writes);
        let count = parts.len();
        self.unapplied = self.layout.payload.split(writes).collect();
        for (index, part) in (1..).zip(parts) {
            self.leftovers.push(part.key.clone());
            // The last part seals the journal. From then on the commit is durable.
            let sealed = Head { sealed: Some(self.seen.seal(count)), ..committed.clone() };
            self.send(kv, vec![part], if index == count { sealed } else { self.head.clone() })
                .await?;
        }
        self.recover(kv).await
    }

    pub(super) fn outcome(&self, number: u64) -> Outcome {
        match &self.doubt {
            _ if self.head.commit == number => Outcome::Stored,
            Some(doubt) if doubt.sent.commit == number => Outcome::Unknown,
            _ => Outcome::NotStored,
        }
    }

    /// Whether [`recover`](Self::recover) must succeed before the next write.
    pub(super) fn is_behind(&self) -> bool {
        self.doubt.is_some() || self.head.sealed.is_some() || !self.leftovers.is_empty()
    }

    /// Settles a lost reply, applies a sealed journal, and deletes the journal's parts.
    pub(super) async fn recover(&mut self, kv: &dyn Kv) -> Result<()> {
        self.settle(kv).await?;
        // A run is sent again after a failure, which is harmless: no other write comes between.
        while let Some(run) = self.unapplied.front().filter(|_| self.head.sealed.is_some()) {
            self.send(kv, run.clone(), self.head.clone()).await?;
            self.unapplied.pop_front();
        }
        self.unapplied.clear();
        while self.is_behind() {
            let deletes = self.leftovers.iter().rev().cloned().map(Write::delete);
            let run = self.layout.payload.split(deletes).next().unwrap_or_default();
            let left = self.leftovers.len() - run.len();
            self.send(kv, run, Head { sealed: None, ..self.head.clone() }).await?;
            self.leftovers.truncate(left);
        }
        Ok(())
    }

    /// [`recover`](Self::recover), tried again at once for as long as that gets somewhere.
    pub(super) async fn recover_persistently(&mut self, kv: &dyn Kv) -> Result<()> {
        const FRUITLESS_ATTEMPTS: usize = 3;
        let work = |owner: &Self| owner.unapplied.len() + owner.leftovers.len();
        let mut fruitless = 0;
        loop {
            let before = work(self);
            let Err(error) = self.recover(kv).await else { return Ok(()) };
            fruitless = if work(self) < before { 0 } else { fruitless + 1 };
            if self.lost.is_some() || fruitless == FRUITLESS_ATTEMPTS {
                return Err(not_applied(error));
            }
        }
    }

    /// Reading the head is not enough, as the request may still be on its way. So we race it.
    async fn settle(&mut self, kv: &dyn Kv) -> Result<()> {
        let Some(Doubt { sent, fence }) = &self.doubt else { return Ok(()) };
        let winner = match kv.commit(self.guarded(Vec::new(), fence)).await {
            Ok(_) => fence.clone(),
            Err(KvError::GuardFailed) => {
                let stored = Control::read(kv, &self.layout).await?;
                let ours =
                    [sent, fence].into_iter().find(|head| stored.head == Some(head.encode()));
                ours.cloned().ok_or_else(|| self.lose(&stored))?
            }
            Err(error) => return Err(error.into()),
        };
        self.doubt = None;
        self.advance_to(winner);
        Ok(())
    }

    async fn send(&mut self, kv: &dyn Kv, writes: Vec<Write>, next: Head) -> Result<()> {
        let next = self.with_new_nonce(next);
        match kv.commit(self.guarded(writes, &next)).await {
            Ok(_) => {
                self.advance_to(next);
                Ok(())
            }
            Err(KvError::GuardFailed) => {
                let stored = Control::read(kv, &self.layout).await;
                Err(self.lose(&stored.unwrap_or_default()))
            }
            Err(error) => {
                if matches!(error, KvError::OutcomeUnknown(_)) {
                    self.doubt =
                        Some(Doubt { sent: next, fence: self.with_new_nonce(self.head.clone()) });
                }
                Err(error.into())
            }
        }
    }

    fn guarded(&self, mut writes: Vec<Write>, next: &Head) -> Txn {
        let head_key = self.layout.own_key(HEAD);
        writes.push(Write::put(head_key.clone(), next.encode()));
        let guards = vec![
            Guard::Value { key: head_key, value: self.seen.head.clone() },
            Guard::Value {
                key: self.layout.key(keys::SERVER_ID),
                value: self.seen.server_id.clone(),
            },
            // A Milvus may have raised the counter just before we read it, and registered since.
            Guard::Unleased(self.layout.key(keys::SESSION)),
        ];
        Txn { guards, writes }
    }

    fn with_new_nonce(&mut self, head: Head) -> Head {
        self.next_nonce = self.next_nonce.wrapping_add(1);
        Head { nonce: self.next_nonce, ..head }
    }

    fn advance_to(&mut self, head: Head) {
        self.seen.head = Some(head.encode());
        self.head = head;
    }

    /// Gives up after a guard has failed, and works out from what is `stored` which one it was.
    fn lose(&mut self, stored: &Control) -> Error {
        let counter = self.layout.key(keys::SERVER_ID);
        let reason = if stored.head == self.seen.head {
            let key = stored.sessions.first().unwrap_or(&counter);
            Error::MilvusRunning { key: String::from_utf8_lossy(key).into_owned() }
        } else {
            Error::Fenced
        };
        self.lost.insert(reason).clone()
    }
}

/// `error` for a caller whose own change is known not to be stored.
pub(super) fn not_applied(error: Error) -> Error {
    match error {
        Error::Backend(KvError::OutcomeUnknown(detail)) => KvError::Unreachable(detail).into(),
        error => error,
    }
}
