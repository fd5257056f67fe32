//! Milvus's estimate of a row's size, from which a segment's capacity follows.

use segmeta_model::{CollectionSchema, DataType, FieldSchema, KeyValuePair};

const MAX_VARCHAR_BYTES: i64 = 256;
const VARIABLE_BYTES: i64 = 512;
const SPARSE_VECTOR_BYTES: i64 = 1200;

/// The bytes that Milvus expects one row of `schema` to take.
pub fn estimate_row_size(schema: &CollectionSchema) -> i64 {
    schema.all_fields().map(field_size).fold(0, i64::saturating_add)
}

fn field_size(field: &FieldSchema) -> i64 {
    let parameter =
        |name| KeyValuePair::find(&field.type_params, name)?.parse::<u32>().ok().map(i64::from);
    let dimension = parameter("dim").unwrap_or(0);
    match field.data_type {
        DataType::Bool | DataType::Int8 => 1,
        DataType::Int16 => 2,
        DataType::Int32 | DataType::Float => 4,
        DataType::Int64 | DataType::Double | DataType::Timestamptz => 8,
        DataType::String | DataType::VarChar | DataType::Text => parameter("max_length")
            .map_or(MAX_VARCHAR_BYTES, |length| length.min(MAX_VARCHAR_BYTES)),
        DataType::BinaryVector => dimension / 8,
        DataType::Int8Vector => dimension,
        DataType::Float16Vector | DataType::BFloat16Vector => dimension * 2,
        DataType::FloatVector => dimension * 4,
        DataType::SparseFloatVector => SPARSE_VECTOR_BYTES,
        _ => VARIABLE_BYTES,
    }
}
