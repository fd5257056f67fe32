//! The values of one field, as opaque bytes.

use bytes::{Bytes, BytesMut};

/// Rows per entry of a column's directory.
const BLOCK_BITS: u32 = 8;
/// Keeps offsets within 32 bits, and a growing buffer from doubling a large allocation.
const CHUNK_BYTES: usize = 1 << 20;
/// How many values are fetched from memory together.
const GATHER_ROWS: usize = 64;

/// How the values of a column are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One byte, 0 or 1.
    Bool,
    /// This many bytes: a little-endian number, or a dense vector. 8- and 16-bit integers take 4.
    Fixed(usize),
    /// Any number of bytes.
    Bytes,
    /// Any number of vectors of this many bytes, end to end.
    List(usize),
}

impl Shape {
    /// The bytes of each value, if all take the same.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Bool => Some(1),
            Self::Fixed(width) => Some(width),
            Self::Bytes | Self::List(_) => None,
        }
    }

    pub(crate) fn admits(self, value: &[u8]) -> bool {
        match self {
            Self::List(width) => value.len().is_multiple_of(width),
            _ => self.width().is_none_or(|width| width == value.len()),
        }
    }
}

/// A sequence of values and nulls with constant-time access. It may share the pages of its file.
#[derive(Clone, Debug)]
pub struct Column {
    shape: Shape,
    chunks: Vec<Chunk>,
    /// The chunk in which each block of rows begins.
    directory: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Chunk {
    rows: std::ops::Range<usize>,
    bytes: Bytes,
    /// Where each value ends. Empty if all have the shape's width.
    ends: Vec<u32>,
    /// Empty if no value is null.
    nulls: Vec<bool>,
}

impl Column {
    /// A column without rows.
    pub fn new(shape: Shape) -> Self {
        Self { shape, chunks: Vec::new(), directory: Vec::new() }
    }

    /// A column of these values, where `None` is a null.
    pub fn from_values<V: AsRef<[u8]>>(
        shape: Shape,
        values: impl IntoIterator<Item = Option<V>>,
    ) -> Self {
        let mut builder = ColumnBuilder::new(shape);
        values.into_iter().for_each(|value| builder.push(value.as_ref().map(AsRef::as_ref)));
        builder.finish()
    }

    /// A column of 64-bit integers.
    pub fn from_int64(values: impl IntoIterator<Item = i64>) -> Self {
        Self::from_values(
            Shape::Fixed(8),
            values.into_iter().map(|value| Some(value.to_le_bytes())),
        )
    }

    /// How its values are laid out.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.chunks.last().map_or(0, |chunk| chunk.rows.end)
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// The value of `row`; `None` if that is null or past the end.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let from = *self.directory.get(row >> BLOCK_BITS)? as usize;
        let chunk = self.chunks[from..].iter().find(|chunk| row < chunk.rows.end)?;
        chunk.get(row - chunk.rows.start, self.shape)
    }

    /// The value of `row` as a 64-bit integer, if it is one.
    #[inline]
    pub fn int64(&self, row: usize) -> Option<i64> {
        self.get(row)?.try_into().ok().map(i64::from_le_bytes)
    }

    /// Every value, in order.
    pub fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.chunks
            .iter()
            .flat_map(|chunk| (0..chunk.rows.len()).map(|row| chunk.get(row, self.shape)))
    }

    /// Appends the values of `rows`. Stops and returns false at a null or a value of another width.
    ///
    /// Scattered rows each miss the cache. Finding a group before copying it leaves a loop so
    /// short that the processor waits for many of them at once.
    pub(crate) fn gather(&self, rows: &[u32], out: &mut BytesMut) -> bool {
        let mut values = [&[][..]; GATHER_ROWS];
        for group in rows.chunks(GATHER_ROWS) {
            let values = &mut values[..group.len()];
            for (value, &row) in values.iter_mut().zip(group) {
                match self.get(row as usize) {
                    Some(found) if self.shape == Shape::Fixed(found.len()) => *value = found,
                    _ => return false,
                }
            }
            match self.shape {
                Shape::Fixed(4) => copy_short::<4>(values, out),
                Shape::Fixed(8) => copy_short::<8>(values, out),
                _ => {
                    let ends = values.iter().flat_map(|value| [value.first(), value.last()]);
                    std::hint::black_box(ends.flatten().fold(0, |all, byte| all | byte));
                    values.iter().for_each(|value| out.extend_from_slice(value));
                }
            }
        }
        true
    }

    /// Whether any value is null.
    pub fn has_nulls(&self) -> bool {
        self.chunks.iter().any(|chunk| !chunk.nulls.is_empty())
    }

    /// The bytes that it holds in memory.
    pub fn heap_size(&self) -> usize {
        self.chunks
            .iter()
            .map(|chunk| chunk.bytes.len() + 4 * chunk.ends.len() + chunk.nulls.len())
            .sum()
    }

    /// Moves the rows of `other` to the end, without copying them. Gives it back if its shape differs.
    pub fn append(&mut self, other: Self) -> Result<(), Self> {
        if other.shape != self.shape {
            return Err(other);
        }
        other.chunks.into_iter().for_each(|chunk| {
            self.push_chunk(chunk.rows.len(), chunk.bytes, chunk.ends, chunk.nulls)
        });
        Ok(())
    }

    fn push_chunk(&mut self, count: usize, bytes: Bytes, ends: Vec<u32>, nulls: Vec<bool>) {
        if count > 0 {
            let rows = self.len()..self.len() + count;
            self.directory.resize(rows.end.div_ceil(1 << BLOCK_BITS), self.chunks.len() as u32);
            self.chunks.push(Chunk { rows, bytes, ends, nulls });
        }
    }
}

/// With the width known, each copy is one instruction instead of a call.
fn copy_short<const WIDTH: usize>(values: &[&[u8]], out: &mut BytesMut) {
    let mut copies = [[0; WIDTH]; GATHER_ROWS];
    copies.iter_mut().zip(values).for_each(|(copy, value)| copy.copy_from_slice(value));
    out.extend_from_slice(copies[..values.len()].as_flattened());
}

impl Chunk {
    #[inline]
    fn get(&self, row: usize, shape: Shape) -> Option<&[u8]> {
        if self.nulls.get(row) == Some(&true) {
            return None;
        }
        match self.ends.get(row) {
            Some(&end) => self.bytes.get(
                row.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..end as usize,
            ),
            None => shape.width().and_then(|width| self.bytes.get(row * width..(row + 1) * width)),
        }
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.iter().eq(other.iter())
    }
}

/// Builds a [`Column`] row by row. A value that does not fit the shape is refused when written.
#[derive(Debug)]
pub struct ColumnBuilder {
    column: Column,
    bytes: Vec<u8>,
    ends: Vec<u32>,
    nulls: Vec<bool>,
}

impl ColumnBuilder {
    /// Starts an empty column.
    pub fn new(shape: Shape) -> Self {
        Self { column: Column::new(shape), bytes: Vec::new(), ends: Vec::new(), nulls: Vec::new() }
    }

    /// Appends a value of less than 4 GiB, or with `None` a null.
    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) {
        if self.bytes.len() + 4 * self.ends.len() + value.map_or(0, <[u8]>::len) > CHUNK_BYTES {
            self.flush();
        }
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.ends.push(self.bytes.len() as u32);
        self.nulls.push(value.is_none());
    }

    /// Appends `count` values of the shape's width, without copying them.
    pub(crate) fn push_shared(&mut self, count: usize, bytes: Bytes) {
        self.flush();
        self.column.push_chunk(count, bytes, Vec::new(), Vec::new());
    }

    /// The column.
    pub fn finish(mut self) -> Column {
        self.flush();
        self.column
    }

    fn flush(&mut self) {
        let is_regular = self.column.shape.width().is_some_and(|width| {
            self.ends.iter().zip(1..).all(|(&end, count)| end as usize == count * width)
        });
        let ends = if is_regular { Vec::new() } else { self.ends.clone() };
        let nulls = if self.nulls.contains(&true) { self.nulls.clone() } else { Vec::new() };
        self.column.push_chunk(self.ends.len(), Bytes::copy_from_slice(&self.bytes), ends, nulls);
        self.bytes.clear();
        self.ends.clear();
        self.nulls.clear();
    }
}
