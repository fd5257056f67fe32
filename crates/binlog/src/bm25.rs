//! BM25 statistics: how common each token is in a sparse field.

use std::collections::HashMap;

use bytes::{Buf, BufMut};

use crate::{Error, Fault};

const VERSION: i32 = 0;

/// The statistics of some rows of a BM25 function's output. Counts saturate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bm25Stats {
    rows: i64,
    tokens: i64,
    rows_with: HashMap<u32, i32>,
}

impl Bm25Stats {
    /// Reads the file that errors will call `name`.
    pub fn read(name: &str, mut file: &[u8]) -> Result<Self, Error> {
        let mut read = || {
            let version = file.try_get_i32_le()?;
            if version != VERSION {
                return Err(Fault::Unsupported(format!("version {version} of BM25 statistics")));
            }
            let (rows, tokens) = (file.try_get_i64_le()?, file.try_get_i64_le()?);
            let mut stats = Self { rows, tokens, ..Self::default() };
            while !file.is_empty() {
                stats.count(file.try_get_u32_le()?, file.try_get_i32_le()?);
            }
            if rows < 0 || stats.rows_with.values().any(|count| *count < 0) {
                return Err(Fault::malformed("a row count is negative"));
            }
            Ok(stats)
        };
        read().map_err(|fault| fault.reading(name))
    }

    /// The number of rows.
    pub fn rows(&self) -> i64 {
        self.rows
    }

    /// The number of tokens in all rows, repeats included.
    pub fn tokens(&self) -> i64 {
        self.tokens
    }

    /// The number of rows that contain `token`.
    pub fn rows_with(&self, token: u32) -> i32 {
        self.rows_with.get(&token).copied().unwrap_or(0)
    }

    /// Counts a sparse vector. One that is not whole pairs is refused, and changes nothing.
    pub fn add_row(&mut self, mut sparse: &[u8]) -> Result<(), Fault> {
        if !sparse.len().is_multiple_of(8) {
            return Err(Fault::malformed(format_args!(
                "a sparse vector has {} bytes",
                sparse.len()
            )));
        }
        while !sparse.is_empty() {
            self.count(sparse.get_u32_le(), 1);
            self.tokens = self.tokens.saturating_add(sparse.get_f32_le() as i64);
        }
        self.rows = self.rows.saturating_add(1);
        Ok(())
    }

    /// Adds the rows that `other` counts.
    pub fn merge(&mut self, other: &Self) {
        self.rows = self.rows.saturating_add(other.rows);
        self.tokens = self.tokens.saturating_add(other.tokens);
        other.rows_with.iter().for_each(|(&token, &rows)| self.count(token, rows));
    }

    /// The file, with its tokens in rising order.
    pub fn encode(&self) -> Vec<u8> {
        let mut pairs = Vec::from_iter(&self.rows_with);
        pairs.sort_unstable();
        let mut file = Vec::new();
        file.put_i32_le(VERSION);
        file.put_i64_le(self.rows);
        file.put_i64_le(self.tokens);
        for (&token, &rows) in pairs {
            file.put_u32_le(token);
            file.put_i32_le(rows);
        }
        file
    }

    fn count(&mut self, token: u32, rows: i32) {
        let count = self.rows_with.entry(token).or_default();
        *count = count.saturating_add(rows);
    }
}
