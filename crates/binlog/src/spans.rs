//! A column group's file read in parts: first its footer, then runs of whole row groups.

use std::ops::Range;

use bytes::Bytes;
use parquet::file::metadata::ParquetMetaData;
use segmeta_model::FieldId;

use crate::column_group::{ROW_GROUP_SIZES_KEY, field_id};
use crate::payload::{self, Part, footer};
use crate::{ColumnGroup, Error, Fault, Limits};

/// What the end of a [`ColumnGroup`]'s file says about the rest.
#[derive(Debug)]
pub struct GroupFooter {
    name: String,
    metadata: ParquetMetaData,
    fields: Vec<FieldId>,
    row_groups: Vec<Span>,
}

/// Consecutive row groups of one file.
#[derive(Clone, Debug)]
pub struct Span {
    /// Their rows, counted from the file's first.
    pub rows: Range<usize>,
    /// Where they lie in the file.
    pub stored: Range<u64>,
    /// What the file claims that they take in memory. Nothing has checked it.
    pub claimed_bytes: u64,
    groups: Range<usize>,
}

impl GroupFooter {
    /// How many of a file's last bytes [`Self::length`] needs.
    pub const TRAILER_BYTES: u64 = footer::TRAILER_BYTES as u64;

    /// How many of a file's last bytes [`Self::read`] needs.
    pub fn length(name: &str, trailer: &[u8], file_bytes: u64) -> Result<u64, Error> {
        let length = footer::length(trailer, file_bytes).map_err(|fault| fault.reading(name))?;
        Ok(length as u64 + Self::TRAILER_BYTES)
    }

    /// Reads the end of the file that errors will call `name`.
    pub fn read(name: &str, tail: &Bytes, file_bytes: u64) -> Result<Self, Error> {
        let read = || {
            let metadata = footer::parse_tail(tail, file_bytes)?;
            let schema = metadata.file_metadata().schema_descr();
            let ids = (0..schema.num_columns()).map(|column| payload::column_id(schema, column));
            Ok(Self {
                name: name.into(),
                fields: ids.map(field_id).collect::<Result<_, _>>()?,
                row_groups: row_groups(&metadata, file_bytes)?,
                metadata,
            })
        };
        payload::guarded(read).map_err(|fault| fault.reading(name))
    }

    /// The file's fields, in column order.
    pub fn fields(&self) -> &[FieldId] {
        &self.fields
    }

    /// The file's rows.
    pub fn rows(&self) -> usize {
        self.row_groups.last().map_or(0, |group| group.rows.end)
    }

    /// The bytes that it holds in memory.
    pub fn heap_size(&self) -> usize {
        self.metadata.memory_size() + size_of_val(&self.row_groups[..])
    }

    /// Each row group that has rows, in order.
    pub fn row_groups(&self) -> &[Span] {
        &self.row_groups
    }

    /// Reads one of its spans from `stored`, the bytes at [`Span::stored`].
    pub fn read_span(
        &self,
        span: &Span,
        stored: Bytes,
        limits: Limits,
    ) -> Result<ColumnGroup, Error> {
        let read = || {
            if span.stored.start == 0 {
                footer::check_start(&stored)?;
            }
            let groups = self.metadata.row_groups().get(span.groups.clone());
            let part = Part {
                schema: self.metadata.file_metadata().schema_descr(),
                groups: groups.ok_or_else(|| Fault::malformed("the span is of another file"))?,
                offset: span.stored.start,
                stored: &stored,
            };
            ColumnGroup::named(payload::read_part(&part, limits)?)
        };
        read().map_err(|fault| fault.reading(&self.name))
    }
}

impl Span {
    /// This span and the one that follows it, as one.
    pub fn join(self, next: Self) -> Self {
        Self {
            rows: self.rows.start..next.rows.end,
            stored: self.stored.start..next.stored.end,
            groups: self.groups.start..next.groups.end,
            claimed_bytes: self.claimed_bytes.saturating_add(next.claimed_bytes),
        }
    }
}

/// They may not overlap, so reading them all fetches no more than the file holds.
fn row_groups(metadata: &ParquetMetaData, file_bytes: u64) -> Result<Vec<Span>, Fault> {
    let (mut spans, mut sizes) = (Vec::<Span>::new(), memory_sizes(metadata));
    for (place, group) in metadata.row_groups().iter().enumerate() {
        let claimed = sizes.next().flatten().unwrap_or(group.total_byte_size().max(0) as u64);
        if group.num_rows() == 0 {
            continue;
        }
        let (first, mut end) = spans.last().map_or((0, 0), |last| (last.rows.end, last.stored.end));
        let start = end;
        for chunk in group.columns() {
            let stored = payload::chunk_range(chunk, &(start..file_bytes))?;
            end = end.max(stored.end);
        }
        spans.push(Span {
            rows: first..first + group.num_rows() as usize,
            stored: start..end,
            claimed_bytes: claimed,
            groups: place..place + 1,
        });
    }
    Ok(spans)
}

/// Milvus's note of each row group's size. Parquet's own is too small where there is a dictionary.
fn memory_sizes(metadata: &ParquetMetaData) -> impl Iterator<Item = Option<u64>> {
    let keys = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let note = keys.filter(|pair| pair.key == ROW_GROUP_SIZES_KEY).find_map(|p| p.value.as_deref());
    note.unwrap_or_default().split(';').map(|entry| entry.split('|').next()?.parse().ok())
}
