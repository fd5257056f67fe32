//! Columns to Parquet, in the forms that every Milvus reads: plain version-1 pages, with zstd or
//! nothing, and without statistics.

use std::io::Write as _;
use std::sync::Arc;

use buffa::encoding::encode_varint;
use bytes::{BufMut, Bytes, BytesMut};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, encode_arrow_schema};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter,
    RowGroupMetaData,
};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescPtr};

use super::Codec;
use crate::{Column, Fault, Shape};

/// Small enough to stay in the processor's cache between being gathered and being copied out.
const PAGE_BYTES: usize = 256 << 10;
const SAMPLE_BYTES: usize = 64 << 10;
const FAST_LEVEL: i32 = 1;

/// Appends one Parquet file to a buffer.
pub(crate) struct Writer<'a> {
    sink: TrackedWrite<&'a mut Vec<u8>>,
    arrow: arrow_schema::Schema,
    schema: SchemaDescPtr,
    /// Each column's codec. `Auto` is settled by its first page.
    codecs: Vec<Codec>,
    row_groups: Vec<RowGroupMetaData>,
    zstd: zstd::bulk::Compressor<'static>,
    page: PageBuilder,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(
        out: &'a mut Vec<u8>,
        fields: Vec<arrow_schema::Field>,
        codec: Codec,
    ) -> Result<Self, Fault> {
        let (codecs, arrow) = (vec![codec; fields.len()], arrow_schema::Schema::new(fields));
        let schema = Arc::new(ArrowSchemaConverter::new().schema_root("schema").convert(&arrow)?);
        let mut sink = TrackedWrite::new(out);
        sink.write_all(b"PAR1").map_err(Fault::malformed)?;
        let level = if let Codec::Zstd(level) = codec { level } else { FAST_LEVEL };
        let zstd = zstd::bulk::Compressor::new(level).map_err(Fault::malformed)?;
        Ok(Self {
            sink,
            arrow,
            schema,
            codecs,
            row_groups: Vec::new(),
            zstd,
            page: PageBuilder::default(),
        })
    }

    /// Writes these `rows` of each column, which must have the shape that is given with it.
    pub(crate) fn row_group(
        &mut self,
        columns: &[(Shape, &Column)],
        rows: &[u32],
    ) -> Result<(), Fault> {
        let (start, last) = (self.sink.bytes_written() as i64, rows.iter().max());
        let mut chunks = Vec::new();
        for (position, &(shape, column)) in columns.iter().enumerate() {
            if column.shape() != shape || last.is_some_and(|&last| last as usize >= column.len()) {
                return Err(Fault::malformed(format_args!(
                    "a column of {} {:?} values lacks a row, or is not {shape:?}",
                    column.len(),
                    column.shape()
                )));
            }
            chunks.push(self.chunk(position, column, rows)?);
        }
        let group = RowGroupMetaData::builder(self.schema.clone())
            .set_num_rows(rows.len() as i64)
            .set_total_byte_size(chunks.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
            .set_file_offset(start)
            .set_column_metadata(chunks);
        self.row_groups.push(group.build()?);
        Ok(())
    }

    fn chunk(
        &mut self,
        position: usize,
        column: &Column,
        mut rows: &[u32],
    ) -> Result<ColumnChunkMetaData, Fault> {
        let descriptor: ColumnDescPtr = self.schema.column(position);
        let (start, mut levels, mut plain_size) = (self.sink.bytes_written(), 0, 0);
        // Even a chunk without rows has a page.
        while self.sink.bytes_written() == start || !rows.is_empty() {
            let (body, count) = self.page.gather(&descriptor, column, &mut rows)?;
            let size = body.len();
            let buf = self.compress(position, body)?;
            let page = Page::DataPage {
                buf,
                num_values: count,
                encoding: Encoding::PLAIN,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let written = SerializedPageWriter::new(&mut self.sink)
                .write_page(CompressedPage::new(page, size))?;
            (levels, plain_size) =
                (levels + i64::from(count), plain_size + written.uncompressed_size);
        }
        let compression = if self.codecs[position] == Codec::Uncompressed {
            Compression::UNCOMPRESSED
        } else {
            Compression::ZSTD(Default::default())
        };
        let chunk = ColumnChunkMetaData::builder(descriptor)
            .set_compression(compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_num_values(levels)
            .set_data_page_offset(start as i64)
            .set_total_compressed_size((self.sink.bytes_written() - start) as i64)
            .set_total_uncompressed_size(plain_size as i64);
        Ok(chunk.build()?)
    }

    fn compress(&mut self, position: usize, body: Bytes) -> Result<Bytes, Fault> {
        if self.codecs[position] == Codec::Auto {
            let sample = &body[..body.len().min(SAMPLE_BYTES)];
            let pays =
                self.zstd.compress(sample).map_err(Fault::malformed)?.len() * 5 <= sample.len() * 4;
            self.codecs[position] =
                if pays { Codec::Zstd(FAST_LEVEL) } else { Codec::Uncompressed };
        }
        match self.codecs[position] {
            Codec::Uncompressed => Ok(body),
            _ => Ok(self.zstd.compress(&body).map_err(Fault::malformed)?.into()),
        }
    }

    /// Writes the footer, with these keys.
    pub(crate) fn finish(self, keys: Vec<(&str, String)>) -> Result<(), Fault> {
        let mut keys: Vec<KeyValue> =
            keys.into_iter().map(|(key, value)| KeyValue::new(key.into(), value)).collect();
        // Readers obey this key, so it is there only to carry a dimension that Parquet cannot.
        if self.arrow.fields().iter().any(|field| field.metadata().contains_key("dim")) {
            keys.push(KeyValue::new(
                ARROW_SCHEMA_META_KEY.into(),
                encode_arrow_schema(&self.arrow),
            ));
        }
        let rows = self.row_groups.iter().map(RowGroupMetaData::num_rows).sum();
        let created_by = concat!("segmeta version ", env!("CARGO_PKG_VERSION")).into();
        let file = FileMetaData::new(
            1,
            rows,
            Some(created_by),
            Some(keys).filter(|keys| !keys.is_empty()),
            self.schema,
            None,
        );
        Ok(ParquetMetaDataWriter::new_with_tracked(
            self.sink,
            &ParquetMetaData::new(file, self.row_groups),
        )
        .finish()?)
    }
}

/// Buffers that every page reuses.
#[derive(Default)]
struct PageBuilder {
    values: BytesMut,
    repetitions: Vec<u8>,
    definitions: Vec<u8>,
}

impl PageBuilder {
    /// Takes a page's worth from the front of `rows`. Returns its body and its number of levels.
    fn gather(
        &mut self,
        descriptor: &ColumnDescriptor,
        column: &Column,
        rows: &mut &[u32],
    ) -> Result<(Bytes, u32), Fault> {
        let (shape, present) = (column.shape(), descriptor.max_def_level() as u8);
        let is_nullable = present > if matches!(shape, Shape::List(_)) { 2 } else { 0 };
        self.values.reserve(2 * PAGE_BYTES);
        if let (Shape::Fixed(width), 0) = (shape, present) {
            let (page, rest) = rows.split_at(rows.len().min(PAGE_BYTES.div_ceil(width.max(1))));
            if column.gather(page, &mut self.values) {
                *rows = rest;
                return Ok((self.values.split().freeze(), page.len() as u32));
            }
            // The loop below says which row is at fault.
            self.values.clear();
        }
        self.repetitions.clear();
        self.definitions.clear();
        while self.values.len() + self.definitions.len() < PAGE_BYTES {
            let Some(&row) = rows.split_off_first() else { break };
            match (column.get(row as usize), shape) {
                (None, _) if is_nullable => self.push_level(0, 0),
                (None, _) => {
                    return Err(Fault::malformed(format_args!(
                        "row {row} is null, and the field is not nullable"
                    )));
                }
                (Some(value), _) if !shape.admits(value) => {
                    return Err(Fault::malformed(format_args!(
                        "row {row} has {} bytes, which is not {shape:?}",
                        value.len()
                    )));
                }
                (Some([]), Shape::List(_)) => self.push_level(0, present - 2),
                (Some(value), Shape::List(width)) => {
                    (0..value.len() / width)
                        .for_each(|element| self.push_level(u8::from(element > 0), present));
                    self.values.extend_from_slice(value);
                }
                (Some(value), _) => {
                    self.definitions.push(present);
                    if shape == Shape::Bytes {
                        self.values.put_u32_le(value.len() as u32);
                    }
                    self.values.extend_from_slice(value);
                }
            }
        }
        let (values, count) = (self.values.split().freeze(), self.definitions.len() as u32);
        if present == 0 && shape != Shape::Bool {
            return Ok((values, count));
        }
        let mut body = Vec::with_capacity(values.len() + self.definitions.len() / 2 + 16);
        put_levels(&mut body, &self.repetitions, descriptor.max_rep_level() as u8);
        put_levels(&mut body, &self.definitions, present);
        match shape {
            Shape::Bool => put_bits(&mut body, &values, 1),
            _ => body.extend_from_slice(&values),
        }
        Ok((body.into(), count))
    }

    fn push_level(&mut self, repetition: u8, definition: u8) {
        self.repetitions.push(repetition);
        self.definitions.push(definition);
    }
}

/// Writes levels as one bit-packed run behind its length, unless all must be zero.
fn put_levels(out: &mut Vec<u8>, levels: &[u8], highest: u8) {
    if highest > 0 {
        let mut run = Vec::new();
        encode_varint((levels.len().div_ceil(8) as u64) << 1 | 1, &mut run);
        put_bits(&mut run, levels, highest.ilog2() as usize + 1);
        out.put_u32_le(run.len() as u32);
        out.extend_from_slice(&run);
    }
}

/// Packs numbers of `width` bits from the lowest bit up, in whole groups of eight.
fn put_bits(out: &mut Vec<u8>, numbers: &[u8], width: usize) {
    let mask = (1 << width) - 1;
    for group in numbers.chunks(8) {
        let packed = group
            .iter()
            .rev()
            .fold(0u64, |packed, &number| packed << width | u64::from(number) & mask);
        out.extend_from_slice(&packed.to_le_bytes()[..width]);
    }
}
