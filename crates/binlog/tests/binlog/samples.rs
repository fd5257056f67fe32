//! Fields, values and files that several tests share.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use segmeta_binlog::{Codec, Column, ColumnGroup, Field, InsertLog, Origin, Shape};
use segmeta_model::{DataType, FieldId, FieldSchema, KeyValuePair};

pub(crate) fn field(data_type: DataType, nullable: bool) -> Field {
    let mut schema = FieldSchema::new(FieldId(100), "value", data_type);
    (schema.nullable, schema.element_type) = (nullable, DataType::Int8Vector);
    schema.type_params = vec![KeyValuePair::new("dim", "16")];
    Field::new(&schema).unwrap()
}

/// Every type, both required and nullable.
pub(crate) fn fields() -> impl Iterator<Item = Field> {
    let codes = (1..=5).chain(10..=11).chain(20..=26).chain(100..=106);
    codes.flat_map(|code| [false, true].map(|nullable| field(DataType(code), nullable)))
}

pub(crate) fn fits_v1(field: &Field) -> bool {
    field.data_type() != DataType::ArrayOfVector || !field.is_nullable()
}

pub(crate) fn values(field: &Field, rows: usize) -> Column {
    let mut rng = Rng::with_seed(7);
    let value = |_| {
        let length = match (field.data_type(), field.shape()) {
            _ if field.is_nullable() && rng.u8(..4) == 0 => return None,
            (DataType::Int8, _) => return Some(i32::from(rng.i8(..)).to_le_bytes().into()),
            (DataType::Int16, _) => return Some(i32::from(rng.i16(..)).to_le_bytes().into()),
            (_, Shape::Bool) => return Some(vec![rng.u8(..2)]),
            (_, Shape::Fixed(width)) => width,
            (_, Shape::Bytes) => rng.usize(..24),
            (_, Shape::List(width)) => width * rng.usize(..4),
        };
        Some((0..length).map(|_| rng.u8(..128)).collect::<Vec<u8>>())
    };
    Column::from_values(field.shape(), (0..rows).map(value))
}

pub(crate) fn all_rows(column: &Column) -> Vec<u32> {
    (0..column.len() as u32).collect()
}

pub(crate) fn v1(field: &Field, column: &Column, codec: Codec) -> Vec<u8> {
    let mut file = Vec::new();
    InsertLog::write(&mut file, &Origin::default(), field, column, &all_rows(column), codec)
        .unwrap();
    file
}

pub(crate) fn v2(field: &Field, column: &Column, codec: Codec) -> Vec<u8> {
    let (mut file, groups) = (Vec::new(), [vec![field.id()]]);
    ColumnGroup::write(&mut file, &[(field, column)], &groups, &all_rows(column), codec).unwrap();
    file
}

pub(crate) fn int32_at(file: &[u8], offset: usize) -> usize {
    u32::from_le_bytes(file[offset..offset + 4].try_into().unwrap()) as usize
}

pub(crate) fn payload(log: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&log[118 + int32_at(log, 81)..])
}

/// A log as Milvus's stream writer frames it, with -1 for each next offset.
pub(crate) fn container(kind: u8, extras: &str, payloads: &[&[u8]]) -> Vec<u8> {
    let event = |kind: u8, body: &[u8]| {
        [&[0; 8][..], &[kind], &(17 + body.len() as u32).to_le_bytes(), &[0xff; 4], body].concat()
    };
    let length = (extras.len() as u32).to_le_bytes();
    let sizes = [52, 16, 16, 16, 16, 16, 16, 16];
    let descriptor = [&[0; 48][..], &[5, 0, 0, 0], &sizes, &length, extras.as_bytes()].concat();
    let mut log = [&[0xbc, 0xfa, 0xff, 0][..], &event(0, &descriptor)].concat();
    log.extend(payloads.iter().flat_map(|payload| event(kind, &[&[0; 16], *payload].concat())));
    log
}

/// Small pages, and a dictionary that soon gives way to plain values, as Milvus's does.
pub(crate) fn like_milvus() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_encoding(Encoding::PLAIN)
        .set_dictionary_page_size_limit(128)
        .set_write_batch_size(10)
        .set_data_page_row_count_limit(20)
}

pub(crate) fn arrow_file(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub(crate) fn parquet_of(columns: Vec<ArrayRef>) -> Vec<u8> {
    let named = columns.into_iter().enumerate().map(|(place, column)| (place.to_string(), column));
    arrow_file(&RecordBatch::try_from_iter(named).unwrap(), like_milvus())
}

pub(crate) fn text_deletes(rows: &[&str]) -> Vec<u8> {
    container(
        2,
        "{}",
        &[&parquet_of(vec![Arc::new(arrow_array::StringArray::from(rows.to_vec()))])],
    )
}
