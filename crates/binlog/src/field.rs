//! How a field of Milvus's is stored in Parquet.

use std::collections::HashMap;

use arrow_schema::DataType as Arrow;
use segmeta_model::{DataType, FieldId, FieldSchema, KeyValuePair};

use crate::{Column, Error, Fault, Shape};

/// A field, as far as files are concerned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    id: FieldId,
    data_type: DataType,
    shape: Shape,
    arrow: arrow_schema::Field,
}

impl Field {
    /// Fails for a type that has no known stored form, and for a vector without its dimension.
    pub fn new(schema: &FieldSchema) -> Result<Self, Error> {
        let (shape, arrow_type, metadata) =
            stored_form(schema).map_err(|fault| fault.writing(schema.field_id))?;
        let arrow = arrow_schema::Field::new(&schema.name, arrow_type, schema.nullable)
            .with_metadata(metadata);
        Ok(Self { id: schema.field_id, data_type: schema.data_type, shape, arrow })
    }

    /// Its id.
    pub fn id(&self) -> FieldId {
        self.id
    }

    /// Its type.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// How its values are laid out.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Whether it may be null.
    pub fn is_nullable(&self) -> bool {
        self.arrow.is_nullable()
    }

    /// What Milvus's Arrow readers see it as.
    pub fn arrow(&self) -> &arrow_schema::Field {
        &self.arrow
    }

    /// What Milvus counts as the size in memory of these `rows`: a log's `memory_size`.
    pub fn memory_size(&self, column: &Column, rows: &[u32]) -> usize {
        let count = rows.len();
        let values = match (self.data_type, self.shape.width()) {
            (DataType::Bool, _) => count.div_ceil(8),
            (DataType::Int8, _) => count,
            (DataType::Int16, _) => 2 * count,
            (_, Some(width)) => width * count,
            (_, None) => {
                4 * (count + 1)
                    + rows
                        .iter()
                        .filter_map(|&row| column.get(row as usize))
                        .map(<[u8]>::len)
                        .sum::<usize>()
            }
        };
        values + count.div_ceil(8)
    }
}

fn stored_form(schema: &FieldSchema) -> Result<(Shape, Arrow, HashMap<String, String>), Fault> {
    let plain = |shape, arrow| Ok((shape, arrow, HashMap::new()));
    let dimension = || {
        let dimension = KeyValuePair::find(&schema.type_params, "dim")
            .and_then(|text| text.parse::<u32>().ok());
        dimension.ok_or_else(|| Fault::malformed("the vector has no dimension"))
    };
    match schema.data_type {
        DataType::Bool => plain(Shape::Bool, Arrow::Boolean),
        DataType::Int8 => plain(Shape::Fixed(4), Arrow::Int8),
        DataType::Int16 => plain(Shape::Fixed(4), Arrow::Int16),
        DataType::Int32 => plain(Shape::Fixed(4), Arrow::Int32),
        DataType::Int64 | DataType::Timestamptz => plain(Shape::Fixed(8), Arrow::Int64),
        DataType::Float => plain(Shape::Fixed(4), Arrow::Float32),
        DataType::Double => plain(Shape::Fixed(8), Arrow::Float64),
        DataType::String | DataType::VarChar | DataType::Text => plain(Shape::Bytes, Arrow::Utf8),
        DataType::Array | DataType::Json | DataType::Geometry | DataType::SparseFloatVector => {
            plain(Shape::Bytes, Arrow::Binary)
        }
        DataType::ArrayOfVector => {
            let width = vector_width(schema.element_type, dimension()?)?;
            let metadata = [
                ("elementType".into(), schema.element_type.0.to_string()),
                ("dim".into(), dimension()?.to_string()),
            ];
            Ok((
                Shape::List(width as usize),
                Arrow::new_list(Arrow::FixedSizeBinary(width), true),
                metadata.into(),
            ))
        }
        dense if dense.is_vector() => match vector_width(dense, dimension()?)? {
            _ if schema.nullable => {
                Ok((Shape::Bytes, Arrow::Binary, [("dim".into(), dimension()?.to_string())].into()))
            }
            width => plain(Shape::Fixed(width as usize), Arrow::FixedSizeBinary(width)),
        },
        other => Err(Fault::Unsupported(format!("the type {other}"))),
    }
}

fn vector_width(data_type: DataType, dimension: u32) -> Result<i32, Fault> {
    let bits = match data_type {
        DataType::BinaryVector => 1,
        DataType::Int8Vector => 8,
        DataType::Float16Vector | DataType::BFloat16Vector => 16,
        DataType::FloatVector => 32,
        other => return Err(Fault::Unsupported(format!("the vector type {other}"))),
    };
    let bits: u64 = u64::from(dimension) * bits;
    let width = i32::try_from(bits / 8).ok().filter(|width| *width > 0 && bits.is_multiple_of(8));
    width.ok_or_else(|| {
        Fault::malformed(format_args!("{dimension} is no dimension for a {data_type}"))
    })
}
