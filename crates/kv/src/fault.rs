//! A wrapper that makes any backend misbehave.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{KeyRange, Kv, KvError, Limits, Lock, LockWait, Pages, Revision, Txn};

/// What goes wrong with one commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It is not applied, and the caller is told so.
    Refuse,
    /// It is applied, but the caller gets [`KvError::OutcomeUnknown`].
    LoseReply,
    /// The caller gets [`KvError::OutcomeUnknown`]. The request reaches the store only after
    /// this many later ones; with 0, just before the next.
    LandLate(usize),
    /// It is delayed, then handled normally.
    Stall(Duration),
}

/// What has reached the wrapped backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Applied commits.
    pub commits: usize,
    /// The puts and deletes in them.
    pub writes: usize,
}

/// Injects scripted or seeded random faults into a backend. Clones share their controls.
///
/// ```
/// use segmeta_kv::{Fault, FaultyKv, Kv, KvError, KvExt, MemoryKv, Txn, Write};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), KvError> {
/// let kv = FaultyKv::new(MemoryKv::new());
/// kv.inject(Fault::LoseReply);
/// let result = kv.commit(Txn::new([Write::put("a", "1")])).await;
///
/// assert!(matches!(result, Err(KvError::OutcomeUnknown(_))));
/// assert!(kv.get(b"a").await?.is_some());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct FaultyKv {
    inner: Arc<dyn Kv>,
    controls: Arc<Mutex<Controls>>,
}

#[derive(Default)]
struct Controls {
    script: VecDeque<Fault>,
    random: Option<(fastrand::Rng, f64)>,
    commits_until_down: Option<usize>,
    ignores_locks: bool,
    /// Requests in transit, each with the number of commits that will overtake it.
    late: Vec<(usize, Txn)>,
    traffic: Traffic,
}

impl FaultyKv {
    /// Wraps `inner`, with no faults yet.
    pub fn new(inner: impl Kv) -> Self {
        Self { inner: Arc::new(inner), controls: Arc::default() }
    }

    /// Hits the next commit that has no fault scripted yet.
    pub fn inject(&self, fault: Fault) {
        self.controls.lock().script.push_back(fault);
    }

    /// Hits each commit with the given probability. The same seed gives the same faults.
    pub fn inject_randomly(&self, seed: u64, probability: f64) {
        self.controls.lock().random = Some((fastrand::Rng::with_seed(seed), probability));
    }

    /// Lets `commits` more commits in, then refuses every request, as if the caller had crashed.
    pub fn go_down_after(&self, commits: usize) {
        self.controls.lock().commits_until_down = Some(commits);
    }

    /// Grants every lock without asking the backend, as if its holder's lease had lapsed.
    pub fn ignore_locks(&self) {
        self.controls.lock().ignores_locks = true;
    }

    /// Ends all faults. Late requests stay in transit.
    pub fn heal(&self) {
        let mut controls = self.controls.lock();
        controls.script.clear();
        (controls.random, controls.commits_until_down) = (None, None);
    }

    /// Delivers every request that is still in transit.
    pub async fn deliver_late(&self) {
        self.deliver(|_| true).await;
    }

    /// What has been applied so far.
    pub fn traffic(&self) -> Traffic {
        self.controls.lock().traffic
    }

    async fn deliver(&self, mut is_due: impl FnMut(&mut usize) -> bool) {
        let due: Vec<_> =
            self.controls.lock().late.extract_if(.., |(wait, _)| is_due(wait)).collect();
        for (_, txn) in due {
            // Its sender stopped listening.
            let _ = self.forward(txn).await;
        }
    }

    async fn forward(&self, txn: Txn) -> Result<Revision, KvError> {
        let writes = txn.writes.len();
        let revision = self.inner.commit(txn).await?;
        let traffic = &mut self.controls.lock().traffic;
        traffic.commits += 1;
        traffic.writes += writes;
        Ok(revision)
    }

    fn check_up(&self) -> Result<(), KvError> {
        match self.controls.lock().commits_until_down {
            Some(0) => Err(refusal()),
            _ => Ok(()),
        }
    }
}

fn refusal() -> KvError {
    KvError::Unreachable("injected fault".into())
}

impl Controls {
    fn next_fault(&mut self) -> Option<Fault> {
        if let Some(commits) = &mut self.commits_until_down {
            *commits = commits.saturating_sub(1);
        }
        self.script.pop_front().or_else(|| {
            let (rng, probability) = self.random.as_mut()?;
            (rng.f64() < *probability).then(|| match rng.u8(..4) {
                0 => Fault::Refuse,
                1 => Fault::LoseReply,
                2 => Fault::LandLate(rng.usize(..3)),
                _ => Fault::Stall(Duration::from_millis(rng.u64(1..5))),
            })
        })
    }
}

#[async_trait]
impl Kv for FaultyKv {
    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    async fn scan(&self, ranges: Vec<KeyRange>) -> Result<Pages, KvError> {
        self.check_up()?;
        self.inner.scan(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, KvError> {
        self.check_up()?;
        self.deliver(|wait| std::mem::replace(wait, wait.saturating_sub(1)) == 0).await;
        let fault = self.controls.lock().next_fault();
        match fault {
            None => return self.forward(txn).await,
            Some(Fault::Refuse) => return Err(refusal()),
            Some(Fault::Stall(delay)) => {
                tokio::time::sleep(delay).await;
                return self.forward(txn).await;
            }
            Some(Fault::LoseReply) => drop(self.forward(txn).await),
            Some(Fault::LandLate(wait)) => self.controls.lock().late.push((wait, txn)),
        }
        Err(KvError::OutcomeUnknown("injected fault".into()))
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Pages, KvError> {
        self.check_up()?;
        self.inner.watch(range, after).await
    }

    async fn lock(&self, key: Vec<u8>, wait: LockWait) -> Result<Box<dyn Lock>, KvError> {
        self.check_up()?;
        if self.controls.lock().ignores_locks {
            return Ok(Box::new(()));
        }
        self.inner.lock(key, wait).await
    }
}
