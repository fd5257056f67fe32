//! Parquet files, page by page.
//!
//! The parquet crate handles footers, page headers and dictionaries. What it would copy value by
//! value, a plain page of fixed-width values, is shared on reading and gathered directly on writing.

pub(crate) mod footer;
mod page;
mod read;
mod write;

pub(crate) use page::chunk_range;
pub(crate) use read::{Part, column_id, guarded, read, read_events, read_part};
pub(crate) use write::Writer;

use crate::Fault;

/// Whether to compress a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// With fast zstd, for each column where a sample shrinks by a fifth or more.
    #[default]
    Auto,
    /// Never.
    Uncompressed,
    /// Always, with zstd at this level. Milvus uses 3.
    Zstd(i32),
}

/// The most that one file may unpack to. A few bytes of Parquet can claim any amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Rows. The default is 2^28.
    pub rows: usize,
    /// Bytes of values, in all columns. The default is 4 GiB.
    pub bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rows: 1 << 28, bytes: u32::MAX as usize }
    }
}

/// What is left of one of the [`Limits`].
#[derive(Clone, Copy)]
struct Allowance {
    limit: usize,
    left: usize,
    unit: &'static str,
}

impl Allowance {
    fn new(limit: usize, unit: &'static str) -> Self {
        Self { limit, left: limit, unit }
    }

    fn exceeded(&self) -> Fault {
        Fault::TooLarge { limit: self.limit, unit: self.unit }
    }

    fn spend(&mut self, amount: usize) -> Result<(), Fault> {
        self.left = self.left.checked_sub(amount).ok_or_else(|| self.exceeded())?;
        Ok(())
    }
}
