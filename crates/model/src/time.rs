//! The three ways in which Milvus stores a time, and a clock that tests can replace.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use crate::wire::newtypes;

const COUNTER_BITS: u32 = 18;

newtypes! {
    Timestamp(u64) "A hybrid timestamp, Milvus's TSO: Unix milliseconds above an 18-bit counter.",
    UnixNanos(u64) "Nanoseconds since 1970. Zero means that no time was stored.",
    UnixSeconds(i64) "Seconds since 1970. Zero means that no time was stored.",
}

impl Timestamp {
    /// Later than any real time. As a checkpoint, it marks a dropped channel.
    pub const MAX: Self = Self(u64::MAX);

    /// The first timestamp of a millisecond.
    pub fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1 << COUNTER_BITS))
    }

    /// Unix milliseconds.
    pub fn millis(self) -> u64 {
        self.0 >> COUNTER_BITS
    }

    /// The timestamp that is `duration` later.
    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(Self::from_millis(millis).0))
    }
}

impl UnixNanos {
    /// The whole seconds.
    pub fn seconds(self) -> UnixSeconds {
        UnixSeconds((self.0 / 1_000_000_000) as i64)
    }

    /// The first timestamp of this millisecond.
    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millis(self.0 / 1_000_000)
    }

    /// The time that has passed since `earlier`, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Tells the time of day.
pub trait Clock: Send + Sync + 'static {
    /// The time now. It may go backwards.
    fn now(&self) -> UnixNanos;
}

/// The operating system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> UnixNanos {
        UnixNanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
    }
}

/// A clock that moves only when told to. Clones show the same time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: UnixNanos) -> Self {
        Self(Arc::new(AtomicU64::new(now.0)))
    }

    /// Moves it forwards.
    pub fn advance(&self, duration: Duration) {
        self.0.fetch_add(duration.as_nanos() as u64, Ordering::Relaxed);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> UnixNanos {
        UnixNanos(self.0.load(Ordering::Relaxed))
    }
}
