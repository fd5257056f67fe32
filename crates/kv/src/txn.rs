//! Guarded atomic writes, and the limits on their size.

use crate::KvError;

/// Covers the framing that a protocol adds to each write or guard.
const FRAMING_BYTES: usize = 32;

/// A put or a delete of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// The exact key.
    pub key: Vec<u8>,
    /// The new value, or `None` to delete. An empty value is not a delete.
    pub value: Option<Vec<u8>>,
}

impl Write {
    /// Sets `key` to `value`.
    pub fn put(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }

    /// Deletes `key`, if it exists.
    pub fn delete(key: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: None }
    }

    /// What this write counts towards [`Limits::max_bytes`].
    pub fn size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Vec::len) + FRAMING_BYTES
    }
}

/// A condition that must hold at the moment of a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The key has this value.
    Value {
        /// The key to test.
        key: Vec<u8>,
        /// Its value, or `None` if it must be absent.
        value: Option<Vec<u8>>,
    },
    /// No key under this prefix has a lease. Always true on a backend without leases.
    Unleased(Vec<u8>),
}

impl Guard {
    /// Holds if `key` has `value`.
    pub fn equals(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self::Value { key: key.into(), value: Some(value.into()) }
    }

    /// Holds if `key` does not exist.
    pub fn absent(key: impl Into<Vec<u8>>) -> Self {
        Self::Value { key: key.into(), value: None }
    }

    /// What this guard counts towards [`Limits::max_bytes`].
    pub fn size(&self) -> usize {
        FRAMING_BYTES
            + match self {
                Self::Value { key, value } => key.len() + value.as_ref().map_or(0, Vec::len),
                Self::Unleased(prefix) => 2 * prefix.len(),
            }
    }
}

/// Writes that are applied together if every guard holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Txn {
    /// The conditions.
    pub guards: Vec<Guard>,
    /// The writes. A key may appear only once.
    pub writes: Vec<Write>,
}

impl Txn {
    /// An unguarded transaction.
    pub fn new(writes: impl IntoIterator<Item = Write>) -> Self {
        Self { guards: Vec::new(), writes: writes.into_iter().collect() }
    }

    /// Adds a guard.
    #[must_use]
    pub fn when(mut self, guard: Guard) -> Self {
        self.guards.push(guard);
        self
    }
}

/// The largest transaction that a backend accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The number of writes.
    pub max_writes: usize,
    /// The summed sizes of its writes and guards.
    pub max_bytes: usize,
}

impl Limits {
    /// No limit.
    pub const NONE: Self = Self { max_writes: usize::MAX, max_bytes: usize::MAX };

    /// Whether `writes` writes of `bytes` bytes in total fit.
    pub fn admits(self, writes: usize, bytes: usize) -> bool {
        writes <= self.max_writes && bytes <= self.max_bytes
    }

    /// Refuses a transaction that does not fit.
    pub fn check(self, txn: &Txn) -> Result<(), KvError> {
        let sizes = txn.writes.iter().map(Write::size).chain(txn.guards.iter().map(Guard::size));
        let (writes, bytes) = (txn.writes.len(), sizes.sum());
        if self.admits(writes, bytes) {
            return Ok(());
        }
        Err(KvError::TooLarge(format!(
            "{writes} writes of {bytes} bytes, where {} writes of {} bytes fit",
            self.max_writes, self.max_bytes
        )))
    }

    /// Cuts `writes` into the longest runs that fit. A write that fits nowhere is a run of its own.
    pub fn split(
        self,
        writes: impl IntoIterator<Item = Write>,
    ) -> impl Iterator<Item = Vec<Write>> {
        let mut writes = writes.into_iter().peekable();
        std::iter::from_fn(move || {
            let mut run = vec![writes.next()?];
            let mut bytes = run[0].size();
            while let Some(write) =
                writes.next_if(|write| self.admits(run.len() + 1, bytes + write.size()))
            {
                bytes += write.size();
                run.push(write);
            }
            Some(run)
        })
    }
}
