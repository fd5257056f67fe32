//! The owner's one background task: it writes staged commits in batches and publishes them.

use std::sync::{Arc, Weak};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use segmeta_kv::{Limits, Lock, Write};

use super::owner::{Outcome, not_applied};
use super::staging::{Duty, Pending, Published, answer};
use super::{Backend, Mode, Owner, RETRY_PAUSE, Shared};
use crate::domain::DraftWrite;
use crate::snapshot::State;
use crate::{Error, Order, Result};

pub(crate) struct Writer {
    duty: Duty,
    backend: Weak<Backend>,
    owner: Owner,
    /// Resolves when the lock lapses or the store is dropped.
    ended: BoxFuture<'static, Error>,
    /// The commits of a write whose outcome is unknown.
    in_doubt: Vec<Published>,
    /// The states that the last write replaced. They are freed while the next is on its way.
    replaced: Vec<Arc<State>>,
}

enum Step {
    Write(Vec<Pending>),
    Recover,
    Wait,
    Stop,
}

impl Writer {
    pub(crate) fn new(
        shared: Arc<Shared>,
        backend: &Arc<Backend>,
        owner: Owner,
        lock: Box<dyn Lock>,
    ) -> Self {
        let (lapsed, dropped) = (lock.lost(), backend.dropped());
        let ended = async {
            tokio::select! {
                biased;
                () = dropped => Error::Closed,
                () = lapsed => Error::Fenced,
            }
        };
        *backend.lock.lock() = Some(lock);
        Self {
            duty: Duty(shared),
            backend: Arc::downgrade(backend),
            owner,
            ended: ended.boxed(),
            in_doubt: Vec::new(),
            replaced: Vec::new(),
        }
    }

    pub(crate) async fn run(mut self) {
        let reason = loop {
            if let Some(reason) =
                self.owner.lost.take().or_else(|| (&mut self.ended).now_or_never())
            {
                break reason;
            }
            let retries = match self.next_step() {
                Step::Stop => break Error::Closed,
                Step::Write(batch) => {
                    let answered = self.write(batch).await;
                    self.let_callers_stage(answered).await;
                    continue;
                }
                Step::Recover if self.recover().await || self.owner.lost.is_some() => continue,
                Step::Recover => true,
                Step::Wait => false,
            };
            self.replaced.clear();
            tokio::select! {
                biased;
                reason = &mut self.ended => break reason,
                () = self.duty.0.work.notified() => {}
                () = async { tokio::time::sleep(RETRY_PAUSE).await }, if retries => {}
            }
        };
        // Whoever hears that we have stopped may open again at once. `close` releases by itself.
        if let Some(backend) = self.backend.upgrade().filter(|_| !matches!(reason, Error::Closed)) {
            backend.release().await;
        }
        self.duty.0.halt(reason);
    }

    fn next_step(&self) -> Step {
        let mut staging = self.duty.0.staging.lock();
        match staging.mode {
            Mode::Recovering => Step::Recover,
            Mode::Owner | Mode::Closing if !staging.queue.is_empty() => {
                let count = batch_length(staging.queue.iter(), self.duty.0.layout.payload);
                Step::Write(staging.queue.drain(..count).collect())
            }
            Mode::Owner => Step::Wait,
            _ => Step::Stop,
        }
    }

    /// Stores and publishes one batch. Returns how long the queue will be if every caller that it
    /// answered comes back with another commit.
    #[tracing::instrument(level = "debug", skip_all, fields(commits = batch.len()))]
    async fn write(&mut self, batch: Vec<Pending>) -> usize {
        let backend = batch[0].backend.clone();
        let (mut writes, mut commits, mut replies, mut places) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // Those who wrote nothing and only wait for the commits that they saw.
        let mut onlookers = Vec::new();
        for pending in batch {
            if pending.writes.is_empty() {
                onlookers.push(pending.reply);
            } else {
                writes.extend(pending.writes);
                commits.push(pending.result);
                replies.push(pending.reply);
            }
            places.push(pending.place);
        }
        let (outcome, written) = match commits.last() {
            Some(last) => {
                let writes = coalesce(writes).map(|(_, write)| write).collect();
                self.store(&backend, writes, last.state.number, commits.len()).await
            }
            None => (Outcome::Stored, Ok(())),
        };
        drop(backend);

        let shared = &self.duty.0;
        let mut staging = shared.staging.lock();
        let mut abandoned = Vec::new();
        match outcome {
            Outcome::Stored => self.replaced.extend(shared.publish(&mut staging, commits)),
            Outcome::Unknown => self.in_doubt = commits,
            Outcome::NotStored => {}
        }
        if written.is_err() {
            abandoned.extend(staging.queue.drain(..));
            staging.staged =
                self.in_doubt.last().map_or(&staging.durable, |last| &last.state).clone();
            if (self.owner.is_behind() || self.owner.lost.is_some())
                && matches!(staging.mode, Mode::Owner)
            {
                staging.mode = Mode::Recovering;
            }
        }
        let expected = staging.queue.len() + replies.len() + onlookers.len();
        drop((staging, places));

        let result = match (outcome, &written) {
            (Outcome::Stored, _) | (_, Ok(())) => Ok(()),
            (Outcome::Unknown, Err(error)) => Err(Error::OutcomeUnknown(error.to_string())),
            (Outcome::NotStored, Err(error)) => Err(error.clone()),
        };
        count_commits(
            Outcome::NotStored,
            abandoned.iter().filter(|pending| !pending.writes.is_empty()).count(),
        );
        // Their hold on the backend goes before anybody is answered, who may open it again.
        let abandoned = abandoned.into_iter().map(|pending| pending.reply).collect();
        answer(replies, &result);
        answer(onlookers, if result.is_ok() { &result } else { &written });
        answer(abandoned, &written);
        expected
    }

    /// The result is `Ok` only if the commits are stored and the next write can follow.
    async fn store(
        &mut self,
        backend: &Backend,
        writes: Vec<Write>,
        number: u64,
        commits: usize,
    ) -> (Outcome, Result<()>) {
        let (started, keys) = (Instant::now(), writes.len());
        let freeing = async {
            if !self.replaced.is_empty() {
                // Lets the backend's own tasks send the request first.
                tokio::task::yield_now().await;
                self.replaced.clear();
            }
        };
        let (written, ()) =
            tokio::join!(biased; self.owner.write(&*backend.kv, writes, number), freeing);
        let mut written = written.map_err(not_applied);
        if let Err(error) = &written {
            tracing::warn!(%error, "a write failed");
            if self.owner.lost.is_none() {
                let recovered = self.owner.recover_persistently(&*backend.kv).await;
                if recovered.is_err() || self.owner.outcome(number) == Outcome::Stored {
                    written = recovered;
                }
            }
        }
        let outcome = self.owner.outcome(number);
        count_commits(outcome, commits);
        metrics::histogram!("segmeta_write_seconds").record(started.elapsed());
        metrics::histogram!("segmeta_write_commits").record(commits as f64);
        metrics::histogram!("segmeta_write_keys").record(keys as f64);
        (outcome, written)
    }

    /// Tries once to get back to writing, and tells the blocked callers how it went.
    async fn recover(&mut self) -> bool {
        let Some(backend) = self.backend.upgrade() else { return false };
        let shared = &self.duty.0;
        // Only those who came before this attempt may be failed by it.
        let mut blocked = std::mem::take(&mut shared.staging.lock().blocked);
        let recovered = self.owner.recover_persistently(&*backend.kv).await;
        drop(backend);

        let mut staging = shared.staging.lock();
        match self.in_doubt.last().map(|last| self.owner.outcome(last.state.number)) {
            Some(Outcome::Stored) => drop(shared.publish(&mut staging, self.in_doubt.drain(..))),
            Some(Outcome::NotStored) => self.in_doubt.clear(),
            Some(Outcome::Unknown) | None => {}
        }
        if recovered.is_ok() && matches!(staging.mode, Mode::Recovering) {
            (staging.mode, staging.staged) = (Mode::Owner, staging.durable.clone());
            blocked.append(&mut staging.blocked);
        }
        drop(staging);
        answer(blocked, &recovered);
        recovered.is_ok()
    }

    /// Draining the queue straight after a write would split busy callers into two half batches
    /// that take turns. So yield, with no timer, for as long as they keep arriving.
    async fn let_callers_stage(&mut self, expected: usize) {
        const IDLE_YIELDS: usize = 2;
        let (mut seen, mut idle) = (0, 0);
        while expected > 1 && idle < IDLE_YIELDS {
            tokio::task::yield_now().await;
            let queued = self.duty.0.staging.lock().queue.len();
            if queued >= expected.min(self.duty.0.layout.payload.max_writes) {
                return;
            }
            idle = if queued == seen { idle + 1 } else { 0 };
            seen = queued;
        }
    }
}

fn count_commits(outcome: Outcome, commits: usize) {
    let label = match outcome {
        Outcome::Stored => "stored",
        Outcome::NotStored => "failed",
        Outcome::Unknown => "unknown",
    };
    if commits > 0 {
        metrics::counter!("segmeta_commits_total", "outcome" => label).increment(commits as u64);
    }
}

/// The longest run of whole commits that fits one transaction, or else the first commit alone.
fn batch_length<'a>(queue: impl Iterator<Item = &'a Pending> + Clone, limits: Limits) -> usize {
    // All that these saw is durable, so they must not wait for a later write, or fail with it.
    let settled = queue.clone().take_while(|pending| pending.writes.is_empty()).count();
    if settled > 0 {
        return settled;
    }
    let (mut writes, mut bytes) = (0, 0);
    let fitting = queue.take_while(|pending| {
        writes += pending.writes.len();
        bytes += pending.bytes;
        limits.admits(writes, bytes)
    });
    fitting.count().max(1)
}

/// Keeps the last write of each key, in the order that a journal would apply them.
pub(super) fn coalesce(mut writes: Vec<DraftWrite>) -> impl Iterator<Item = (Order, Write)> {
    writes.reverse();
    writes.sort_by(|left, right| left.write.key.cmp(&right.write.key));
    writes.dedup_by(|earlier, later| earlier.write.key == later.write.key);
    writes.sort_by_key(|drafted| drafted.order);
    writes.into_iter().map(|drafted| (drafted.order, drafted.write))
}
