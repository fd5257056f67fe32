//! Parquet to columns.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::Page;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{self as physical, AsBytes, DataType};
use parquet::file::metadata::RowGroupMetaData;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescriptor};

use super::page::{Replay, pages, plain_values};
use super::{Allowance, Limits, footer};
use crate::{Column, ColumnBuilder, Fault, Shape};

const ROWS_AT_ONCE: usize = 4096;

/// Each column with its field id.
type Columns = Vec<(Option<i32>, Column)>;

/// Some row groups of a file, with the bytes that hold them.
pub(crate) struct Part<'a> {
    pub(crate) schema: &'a SchemaDescriptor,
    pub(crate) groups: &'a [RowGroupMetaData],
    /// Where `stored` begins in the file.
    pub(crate) offset: u64,
    pub(crate) stored: &'a Bytes,
}

/// What a file may still unpack to.
struct Budget {
    rows: Allowance,
    bytes: Allowance,
}

impl From<Limits> for Budget {
    fn from(limits: Limits) -> Self {
        Self {
            rows: Allowance::new(limits.rows, "rows"),
            bytes: Allowance::new(limits.bytes, "bytes"),
        }
    }
}

/// The columns of the payloads of a log's events, end to end.
pub(crate) fn read_events(payloads: Vec<Bytes>, limits: Limits) -> Result<Vec<Column>, Fault> {
    let mut budget = limits.into();
    let mut events = payloads.into_iter().map(|payload| read_within(payload, &mut budget));
    let mut columns: Vec<Column> =
        events.next().transpose()?.into_iter().flatten().map(|(_, column)| column).collect();
    for event in events {
        let event = event?;
        let fits = event.len() == columns.len()
            && columns.iter_mut().zip(event).all(|(column, (_, more))| column.append(more).is_ok());
        if !fits {
            return Err(Fault::malformed("its events differ in their columns"));
        }
    }
    Ok(columns)
}

pub(crate) fn read(file: Bytes, limits: Limits) -> Result<Columns, Fault> {
    read_within(file, &mut limits.into())
}

pub(crate) fn read_part(part: &Part<'_>, limits: Limits) -> Result<Columns, Fault> {
    guarded(|| read_columns(part, &mut limits.into()))
}

fn read_within(file: Bytes, budget: &mut Budget) -> Result<Columns, Fault> {
    guarded(|| {
        let metadata = footer::parse(&file)?;
        let (schema, groups) = (metadata.file_metadata().schema_descr(), metadata.row_groups());
        read_columns(&Part { schema, groups, offset: 0, stored: &file }, budget)
    })
}

/// The parquet crate's decoders assert on some damaged input.
pub(crate) fn guarded<T>(read: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(Fault::malformed("its Parquet data is damaged")))
}

pub(crate) fn column_id(schema: &SchemaDescriptor, position: usize) -> Option<i32> {
    let root = schema.get_column_root(position).get_basic_info();
    root.has_id().then(|| root.id())
}

fn read_columns(part: &Part<'_>, budget: &mut Budget) -> Result<Columns, Fault> {
    let schema = part.schema;
    let count =
        |rows: i64| usize::try_from(rows).map_err(|_| Fault::malformed("a row count is negative"));
    for group in part.groups {
        budget.rows.spend(count(group.num_rows())?)?;
    }

    let mut columns = Vec::new();
    for (position, descriptor) in schema.columns().iter().enumerate() {
        let shape = shape_of(descriptor)?;
        let mut decoder = Decoder {
            descriptor,
            shape,
            builder: ColumnBuilder::new(shape),
            rows_left: 0,
            bytes: &mut budget.bytes,
        };
        for group in part.groups.iter().filter(|group| group.num_rows() != 0) {
            let chunk = group
                .columns()
                .get(position)
                .ok_or_else(|| Fault::malformed("a row group lacks a column"))?;
            decoder.rows_left = count(group.num_rows())?;
            let levels = count(chunk.num_values())?;
            decoder.check_levels(levels)?;
            decoder.chunk(pages(part, chunk, decoder.rows_left, *decoder.bytes)?, levels)?;
            if decoder.rows_left > 0 {
                return Err(Fault::malformed(format_args!(
                    "a column lacks {} of the rows that its footer counts",
                    decoder.rows_left
                )));
            }
        }
        columns.push((column_id(schema, position), decoder.builder.finish()));
    }
    Ok(columns)
}

fn shape_of(column: &ColumnDescriptor) -> Result<Shape, Fault> {
    let width = usize::try_from(column.type_length()).unwrap_or(0);
    Ok(match (column.physical_type(), column.max_rep_level()) {
        (Physical::BOOLEAN, 0) => Shape::Bool,
        (Physical::INT32 | Physical::FLOAT, 0) => Shape::Fixed(4),
        (Physical::INT64 | Physical::DOUBLE, 0) => Shape::Fixed(8),
        (Physical::BYTE_ARRAY, 0) => Shape::Bytes,
        (Physical::FIXED_LEN_BYTE_ARRAY, 0) if width > 0 => Shape::Fixed(width),
        (Physical::FIXED_LEN_BYTE_ARRAY, 1) if width > 0 => Shape::List(width),
        (other, _) => return Err(Fault::Unsupported(format!("this kind of {other} column"))),
    })
}

struct Decoder<'a> {
    descriptor: &'a ColumnDescPtr,
    shape: Shape,
    builder: ColumnBuilder,
    rows_left: usize,
    bytes: &'a mut Allowance,
}

impl Decoder<'_> {
    /// A list is decoded whole before it is counted, so its size is bounded beforehand.
    fn check_levels(&self, levels: usize) -> Result<(), Fault> {
        match self.shape {
            Shape::List(width)
                if levels.saturating_sub(self.rows_left) > self.bytes.left / width =>
            {
                Err(self.bytes.exceeded())
            }
            _ => Ok(()),
        }
    }

    /// One chunk can hold a dictionary, pages that use it, and plain pages after it has filled up.
    fn chunk(
        &mut self,
        pages: impl Iterator<Item = Result<Page, Fault>>,
        mut levels: usize,
    ) -> Result<(), Fault> {
        let miscounted = || Fault::malformed("a column's pages and footer count different values");
        let (mut dictionary, mut encoded) = (None, Vec::new());
        for page in pages {
            let page = page?;
            if page.is_data_page() {
                levels = levels.checked_sub(page.num_values() as usize).ok_or_else(miscounted)?;
            }
            let plain = match self.shape {
                Shape::Fixed(width) => {
                    plain_values(&page, width, self.descriptor.max_def_level() > 0)
                }
                _ => None,
            };
            if page.is_dictionary_page() {
                if page.num_values() as usize > page.buffer().len() {
                    return Err(Fault::malformed("a dictionary counts more entries than it holds"));
                }
                dictionary = Some(page);
            } else if let Some(values) = plain {
                self.decode(&dictionary, &mut encoded)?;
                self.count(page.num_values() as usize, values.len())?;
                self.builder.push_shared(page.num_values() as usize, values);
            } else {
                // Decoding a plain page at once keeps a single one in memory. A list may span pages.
                let stands_alone =
                    page.encoding() == Encoding::PLAIN && !matches!(self.shape, Shape::List(_));
                encoded.push(page);
                if stands_alone {
                    self.decode(&dictionary, &mut encoded)?;
                }
            }
        }
        if levels > 0 { Err(miscounted()) } else { self.decode(&dictionary, &mut encoded) }
    }

    fn decode(&mut self, dictionary: &Option<Page>, pages: &mut Vec<Page>) -> Result<(), Fault> {
        if pages.is_empty() {
            return Ok(());
        }
        let is_needed = pages.iter().any(|page| page.encoding() != Encoding::PLAIN);
        let pages: Vec<Page> =
            dictionary.iter().filter(|_| is_needed).cloned().chain(pages.drain(..)).collect();
        let pages = Replay(pages.into_iter());
        match self.descriptor.physical_type() {
            Physical::BOOLEAN => self.decode_as::<physical::BoolType>(pages),
            Physical::INT32 => self.decode_as::<physical::Int32Type>(pages),
            Physical::INT64 => self.decode_as::<physical::Int64Type>(pages),
            Physical::FLOAT => self.decode_as::<physical::FloatType>(pages),
            Physical::DOUBLE => self.decode_as::<physical::DoubleType>(pages),
            Physical::BYTE_ARRAY => self.decode_as::<physical::ByteArrayType>(pages),
            _ => self.decode_as::<physical::FixedLenByteArrayType>(pages),
        }
    }

    fn decode_as<T: DataType>(&mut self, pages: Replay) -> Result<(), Fault> {
        let mut reader = ColumnReaderImpl::<T>::new(self.descriptor.clone(), Box::new(pages));
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            definitions.clear();
            repetitions.clear();
            values.clear();
            let (rows, _, levels) = reader.read_records(
                ROWS_AT_ONCE,
                Some(&mut definitions),
                Some(&mut repetitions),
                &mut values,
            )?;
            if levels == 0 {
                return Ok(());
            }
            // Nulls and empty values take memory too, for their offsets.
            let overhead = match self.shape.width() {
                Some(width) => width.min(4) * rows.saturating_sub(values.len()),
                None => 4 * rows,
            };
            self.count(
                rows,
                overhead + values.iter().map(|value| value.as_bytes().len()).sum::<usize>(),
            )?;
            let mut values = values.iter().map(AsBytes::as_bytes);
            match (self.shape, self.descriptor.max_def_level()) {
                (Shape::List(_), _) => self.push_lists(&definitions, &repetitions, values)?,
                (_, 0) => values.for_each(|value| self.builder.push(Some(value))),
                (_, present) => definitions.iter().for_each(|&level| {
                    self.builder.push(if level == present { values.next() } else { None })
                }),
            }
        }
    }

    fn push_lists<'v>(
        &mut self,
        definitions: &[i16],
        repetitions: &[i16],
        mut values: impl Iterator<Item = &'v [u8]>,
    ) -> Result<(), Fault> {
        let (present, has_element) =
            (self.descriptor.max_def_level(), self.descriptor.repeated_ancestor_def_level());
        let (mut list, mut next) = (Vec::new(), 0);
        for row in repetitions.chunk_by(|_, level| *level > 0) {
            let levels = definitions.get(next..next + row.len()).ok_or(Fault::Truncated)?;
            next += row.len();
            list.clear();
            for &level in levels.iter().filter(|&&level| level >= has_element) {
                let value = values.next().filter(|_| level == present);
                list.extend_from_slice(value.ok_or_else(|| {
                    Fault::Unsupported("a null inside an array of vectors".into())
                })?);
            }
            self.builder.push((levels[0] >= has_element - 1).then_some(&list));
        }
        Ok(())
    }

    fn count(&mut self, rows: usize, bytes: usize) -> Result<(), Fault> {
        self.rows_left = self
            .rows_left
            .checked_sub(rows)
            .ok_or_else(|| Fault::malformed("a column has more rows than its footer counts"))?;
        self.bytes.spend(bytes)
    }
}
