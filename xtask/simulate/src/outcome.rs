//! What a run records: its trace, its counts and its first failure.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// What one seed did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Every call and commit, with its simulated time.
    pub trace: Vec<String>,
    /// How often each event happened.
    pub counts: Counts,
    /// The first broken invariant.
    pub failure: Option<Failure>,
}

/// A broken invariant. It prints with the command that replays it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The seed.
    pub seed: u64,
    /// What was broken.
    pub invariant: Invariant,
    /// How.
    pub detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, invariant, detail } = self;
        writeln!(formatter, "seed {seed} broke {invariant:?}: {detail}")?;
        write!(formatter, "Replay it with: cargo xtask simulate --seed {seed}")
    }
}

/// What must always hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// Each live row is served.
    NoRowLost,
    /// No row is served twice.
    NoRowDoubled,
    /// No deleted or dropped row is served.
    NoRowReturns,
    /// Every served file exists.
    NoServedFileGone,
    /// The checker finds no error.
    CheckerClean,
    /// A new owner has every commit that was published.
    NoCommitLost,
    /// The auditor misses no commit.
    FeedKeepsUp,
    /// No well-formed call is refused as invalid, and a healthy store can be opened.
    NoUnexpectedError,
    /// Nothing panics.
    NoPanic,
}

macro_rules! events {
    ($($name:ident)*) => {
        /// Something that a useful simulation must bring about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(missing_docs, reason = "the names say it all")]
        pub enum Event { $($name),* }

        impl Event {
            /// Every event.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

events! {
    SnapshotAudited FallbackServed RowInserted RowDeleted
    FlushReported FlushOvertook ReportRepeated LevelZeroReported DeleteAttached AttachmentRefused
    CheckpointMoved
    MixCompleted MixRefused SortCompleted SortRefused LevelZeroCompleted LevelZeroRefused
    ClusteringCompleted ClusteringRefused AnalysisFinished DraftSorted ClusteringPublished
    WorkerLost StaleResultRefused CompactionRequeued CompactionFailed
    IndexBuilt IndexDropped PartitionDropped ChannelDropped CollectionDropped
    RecordsCollected FileDeleted FilesSwept
    StoreFault Crash Takeover OwnerFenced Promotion
}

/// How often each [`Event`] happened. It prints as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(BTreeMap<Event, u64>);

impl Counts {
    /// How often `event` happened.
    pub fn get(&self, event: Event) -> u64 {
        self.0.get(&event).copied().unwrap_or(0)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(event, count)| *self.0.entry(*event).or_default() += count);
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |event: &Event| writeln!(formatter, "{:>10}  {event:?}", self.get(*event));
        Event::ALL.iter().try_for_each(&mut line)
    }
}

/// Builds an [`Outcome`]. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Recorder {
    seed: u64,
    started: Instant,
    outcome: Arc<Mutex<Outcome>>,
    failed: Arc<Notify>,
}

impl Recorder {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed, started: Instant::now(), outcome: Arc::default(), failed: Arc::default() }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn note(&self, line: impl fmt::Display) {
        let line = format!("{:>6} ms  {line}", self.elapsed().as_millis());
        self.outcome.lock().trace.push(line);
    }

    pub(crate) fn count(&self, event: Event) {
        *self.outcome.lock().counts.0.entry(event).or_default() += 1;
    }

    pub(crate) fn fail(&self, invariant: Invariant, detail: String) {
        self.note(format_args!("BROKEN {invariant:?}: {detail}"));
        self.outcome.lock().failure.get_or_insert(Failure { seed: self.seed, invariant, detail });
        self.failed.notify_one();
    }

    /// Runs `actor`, and records its panic, which the runtime would swallow.
    pub(crate) async fn guard(&self, actor: impl Future<Output = ()>) {
        if let Err(panic) = AssertUnwindSafe(actor).catch_unwind().await {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            self.fail(Invariant::NoPanic, text.into());
        }
    }

    pub(crate) async fn failed(&self) {
        self.failed.notified().await;
    }

    pub(crate) fn finish(self) -> Outcome {
        std::mem::take(&mut self.outcome.lock())
    }
}
