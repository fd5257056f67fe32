//! Parquet files, page by page.
//!
//! The parquet crate handles footers, page headers and every encoding. What it would copy value by
//! value, a plain page of fixed-width values, is shared on reading and gathered directly on writing.

mod page;
mod read;
mod write;

pub(crate) use read::{read, read_events};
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

/// Takes `amount` out of what is `left` of a limit.
fn spend(left: &mut usize, amount: usize, unit: &'static str) -> Result<(), Fault> {
    *left = left.checked_sub(amount).ok_or(Fault::TooLarge { limit: *left, unit })?;
    Ok(())
}
