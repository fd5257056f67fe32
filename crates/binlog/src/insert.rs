//! Insert logs of storage version 1: some rows of one field.

use bytes::Bytes;
use segmeta_model::{DataType, FieldId};

use crate::container::{self, Descriptor, Event, Extras};
use crate::payload::{self, Writer};
use crate::{Codec, Column, Error, Fault, Field, Limits, Origin};

/// One insert log.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct InsertLog {
    /// Whose rows it holds.
    pub origin: Origin,
    /// The field.
    pub field: FieldId,
    /// The field's type.
    pub data_type: DataType,
    /// Whether the field may be null.
    pub is_nullable: bool,
    /// The values.
    pub column: Column,
}

impl InsertLog {
    /// Reads the file that errors will call `name`.
    pub fn read(name: &str, file: Bytes, limits: Limits) -> Result<Self, Error> {
        let read = || {
            let (Descriptor { origin, field, data_type, extras }, payloads) =
                container::read(file, Event::Insert)?;
            let [column] = payload::read_events(payloads, limits)?
                .try_into()
                .map_err(|_| Fault::malformed("it does not have exactly one column"))?;
            Ok(Self {
                origin,
                field,
                data_type,
                is_nullable: extras.nullable.unwrap_or(false),
                column,
            })
        };
        read().map_err(|fault: Fault| fault.reading(name))
    }

    /// Replaces the contents of `out` by a log of the given `rows` of `column`, in that order.
    /// Returns their [size in memory](Field::memory_size).
    pub fn write(
        out: &mut Vec<u8>,
        origin: &Origin,
        field: &Field,
        column: &Column,
        rows: &[u32],
        codec: Codec,
    ) -> Result<usize, Error> {
        if field.data_type() == DataType::ArrayOfVector && field.is_nullable() {
            let what = "a nullable array of vectors in storage version 1";
            return Err(Fault::Unsupported(what.into()).writing(field.id()));
        }
        let size = field.memory_size(column, rows);
        let extras = Extras {
            nullable: Some(field.is_nullable()),
            original_size: size.to_string(),
            ..Extras::default()
        };
        let descriptor = Descriptor {
            origin: origin.clone(),
            field: field.id(),
            data_type: field.data_type(),
            extras,
        };
        let written = container::write(out, &descriptor, Event::Insert, |out| {
            let mut writer = Writer::new(out, vec![field.arrow().clone().with_name("val")], codec)?;
            writer.row_group(&[(field.shape(), column)], rows)?;
            writer.finish(Vec::new())
        });
        written.map(|()| size).map_err(|fault| fault.writing(field.id()))
    }
}
