//! Delta logs: which keys were deleted, and when.

use bytes::Bytes;
use segmeta_model::{DataType, FieldId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::container::{self, Descriptor, Event, Extras};
use crate::key::JsonKey;
use crate::payload::{self, Writer};
use crate::{Codec, Column, ColumnBuilder, Error, Fault, KeyType, Limits, Origin, Shape};

/// What a delta log has in place of a field id.
const NO_FIELD: FieldId = FieldId(-1);
const TWO_COLUMNS: &str = "MULTI_FIELD";

/// One delta log. Its rows have no order, and a key may repeat.
#[derive(Clone, Debug, PartialEq)]
pub struct DeltaLog {
    /// The type of the keys. A log without rows may not record it, and then reads as `Int64`.
    pub key_type: KeyType,
    /// The deleted keys.
    pub keys: Column,
    /// When each was deleted.
    pub times: Vec<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    pk: JsonKey<'a>,
    ts: u64,
    #[serde(rename = "pkType")]
    pk_type: Option<i32>,
}

impl DeltaLog {
    /// Reads the file that errors will call `name`, whether it holds JSON, `key,time` text or two
    /// columns.
    pub fn read(name: &str, file: Bytes, limits: Limits) -> Result<Self, Error> {
        let read = || {
            let (descriptor, payloads) = container::read(file, Event::Delete)?;
            let has_two = descriptor.extras.version.as_deref() == Some(TWO_COLUMNS);
            match (&payload::read_events(payloads, limits)?[..], has_two) {
                ([keys, times], true) => Self::from_columns(keys, times),
                ([rows], false) if rows.shape() == Shape::Bytes => Self::from_text(rows),
                _ => Err(Fault::malformed("its columns are not those of a delta log")),
            }
        };
        read().map_err(|fault: Fault| fault.reading(name))
    }

    /// Replaces the contents of `out` by this log as JSON rows, which every Milvus reads. Returns
    /// the size in memory of its keys and times.
    pub fn write(&self, out: &mut Vec<u8>, origin: &Origin) -> Result<usize, Error> {
        let mut write = || {
            let text = self.to_text()?;
            let count = u32::try_from(text.len())
                .map_err(|_| Fault::TooLarge { limit: u32::MAX as usize, unit: "rows" })?;
            let size: usize = self.keys.iter().flatten().map(|key| key.len() + 8).sum();
            let descriptor = Descriptor {
                origin: origin.clone(),
                field: NO_FIELD,
                data_type: DataType::String,
                extras: Extras { original_size: size.to_string(), ..Extras::default() },
            };
            container::write(out, &descriptor, Event::Delete, |out| {
                let field = arrow_schema::Field::new("val", arrow_schema::DataType::Utf8, false);
                let mut writer = Writer::new(out, vec![field], Codec::Auto)?;
                writer.row_group(&[(Shape::Bytes, &text)], &Vec::from_iter(0..count))?;
                writer.finish(Vec::new())
            })?;
            Ok(size)
        };
        write().map_err(|fault: Fault| fault.writing(NO_FIELD))
    }

    fn from_columns(keys: &Column, times: &Column) -> Result<Self, Fault> {
        let key_type = [KeyType::Int64, KeyType::VarChar]
            .into_iter()
            .find(|key_type| key_type.shape() == keys.shape() && !keys.has_nulls())
            .ok_or_else(|| Fault::malformed("its first column does not hold keys"))?;
        let times = (0..times.len())
            .map(|row| times.int64(row).map(|time| Timestamp(time.cast_unsigned())))
            .collect::<Option<_>>()
            .filter(|_| times.shape() == Shape::Fixed(8))
            .ok_or_else(|| Fault::malformed("its second column does not hold timestamps"))?;
        Ok(Self { key_type, keys: keys.clone(), times })
    }

    fn from_text(rows: &Column) -> Result<Self, Fault> {
        let parse = |row| {
            Row::parse(rows.get(row).unwrap_or_default())
                .ok_or_else(|| Fault::malformed(format_args!("row {row} is not a delete")))
        };
        let key_type = if rows.is_empty() { KeyType::Int64 } else { parse(0)?.pk.key_type() };
        let (mut keys, mut times) = (ColumnBuilder::new(key_type.shape()), Vec::new());
        for row in 0..rows.len() {
            let Row { pk, ts, .. } = parse(row)?;
            keys.push(Some(pk.bytes(key_type)?));
            times.push(Timestamp(ts));
        }
        Ok(Self { key_type, keys: keys.finish(), times })
    }

    fn to_text(&self) -> Result<Column, Fault> {
        if self.keys.len() != self.times.len() {
            return Err(Fault::malformed("the deletes have not as many times as keys"));
        }
        let (mut rows, mut text) = (ColumnBuilder::new(Shape::Bytes), Vec::new());
        let pk_type = Some(self.key_type.data_type().0);
        for (key, time) in self.keys.iter().zip(&self.times) {
            let pk = key.and_then(|key| JsonKey::new(self.key_type, key)).ok_or_else(|| {
                Fault::malformed(format_args!("a deleted key is no {:?}", self.key_type))
            })?;
            text.clear();
            serde_json::to_writer(&mut text, &Row { pk, ts: time.0, pk_type })
                .map_err(Fault::malformed)?;
            rows.push(Some(&text));
        }
        Ok(rows.finish())
    }
}

impl<'a> Row<'a> {
    fn parse(row: &'a [u8]) -> Option<Self> {
        let row = str::from_utf8(row).ok()?;
        if row.trim_ascii_start().starts_with('{') {
            let row: Self = serde_json::from_str(row).ok()?;
            return row
                .pk_type
                .is_none_or(|code| code == row.pk.key_type().data_type().0)
                .then_some(row);
        }
        let (key, time) = row.split_once(',')?;
        Some(Self { pk: key.parse::<i64>().ok()?.into(), ts: time.parse().ok()?, pk_type: None })
    }
}
