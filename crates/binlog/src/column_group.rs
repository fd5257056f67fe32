//! Insert logs of storage version 2: some rows of several fields, as a plain Parquet file.

use bytes::Bytes;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use segmeta_model::FieldId;

use crate::payload::{self, Writer};
use crate::{Codec, Column, Error, Fault, Field, Limits};

/// Milvus loads and evicts by the row group.
const ROW_GROUP_BYTES: usize = 1 << 20;
pub(crate) const ROW_GROUP_SIZES_KEY: &str = "row_group_metadata";

/// One file of a column group.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ColumnGroup {
    /// Its fields in column order, each with its values.
    pub columns: Vec<(FieldId, Column)>,
}

impl ColumnGroup {
    /// Reads the file that errors will call `name`.
    pub fn read(name: &str, file: Bytes, limits: Limits) -> Result<Self, Error> {
        payload::read(file, limits).and_then(Self::named).map_err(|fault| fault.reading(name))
    }

    pub(crate) fn named(columns: Vec<(Option<i32>, Column)>) -> Result<Self, Fault> {
        let named = columns.into_iter().map(|(id, column)| Ok((field_id(id)?, column)));
        Ok(Self { columns: named.collect::<Result<_, Fault>>()? })
    }

    /// Replaces the contents of `out` by a file with the given `rows` of `columns`, in that order.
    /// Returns their [size in memory](Field::memory_size).
    ///
    /// `all_groups` lists the fields of every group of the segment, the groups by rising id and the
    /// fields in column order. Milvus finds a field by its place there.
    pub fn write(
        out: &mut Vec<u8>,
        columns: &[(&Field, &Column)],
        all_groups: &[Vec<FieldId>],
        rows: &[u32],
        codec: Codec,
    ) -> Result<usize, Error> {
        let first = columns.first().map(|(field, _)| field.id()).unwrap_or_default();
        write(out, columns, all_groups, rows, codec).map_err(|fault| fault.writing(first))
    }
}

pub(crate) fn field_id(id: Option<i32>) -> Result<FieldId, Fault> {
    id.map(|id| FieldId(id.into())).ok_or_else(|| Fault::malformed("a column has no field id"))
}

fn write(
    out: &mut Vec<u8>,
    columns: &[(&Field, &Column)],
    all_groups: &[Vec<FieldId>],
    rows: &[u32],
    codec: Codec,
) -> Result<usize, Fault> {
    let own = || columns.iter().map(|(field, _)| field.id());
    if columns.is_empty() || !all_groups.iter().any(|group| own().eq(group.iter().copied())) {
        return Err(Fault::malformed("its column group is not among those of the segment"));
    }
    let with_id = |(field, _): &(&Field, &Column)| {
        let mut arrow = field.arrow().clone();
        arrow.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), field.id().to_string());
        arrow
    };
    out.clear();
    let mut writer = Writer::new(out, columns.iter().map(with_id).collect(), codec)?;
    let shaped: Vec<_> = columns.iter().map(|(field, column)| (field.shape(), *column)).collect();
    let fixed_bytes: usize = shaped.iter().filter_map(|(shape, _)| shape.width()).sum();
    let variable: Vec<&Column> = shaped
        .iter()
        .filter(|(shape, _)| shape.width().is_none())
        .map(|(_, column)| *column)
        .collect();
    let row_bytes = |row: u32| {
        fixed_bytes
            + variable
                .iter()
                .map(|column| 4 + column.get(row as usize).map_or(0, <[u8]>::len))
                .sum::<usize>()
    };

    let (mut row_groups, mut total, mut first) = (Vec::new(), 0, 0);
    while first < rows.len() {
        let mut bytes = 0;
        let fitting = rows[first..].iter().take_while(|&&row| {
            bytes += row_bytes(row);
            bytes <= ROW_GROUP_BYTES
        });
        let group = &rows[first..first + fitting.count().max(1)];
        writer.row_group(&shaped, group)?;
        let size: usize =
            columns.iter().map(|(field, column)| field.memory_size(column, group)).sum();
        row_groups.push(format!("{size}|{}|{first}", group.len()));
        (total, first) = (total + size, first + group.len());
    }
    let ids =
        |group: &Vec<FieldId>| group.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let field_ids = all_groups.iter().map(ids).collect::<Vec<_>>().join(";");
    writer.finish(vec![
        (ROW_GROUP_SIZES_KEY, row_groups.join(";")),
        ("group_field_id_list", field_ids),
        ("storage_version", "1.0.0".into()),
    ])?;
    Ok(total)
}
