//! The fields to write, and the rules that refuse a segment by its record alone.

use segmeta_binlog::{Field, KeyType, Shape};
use segmeta_model::{
    CollectionSchema, DataType, FieldId, FieldSchema, FunctionType, KeyValuePair, SegmentInfo,
    SegmentLevel,
};

use crate::Refusal;

const ROW_ID: FieldId = FieldId(0);
pub(crate) const TIMESTAMP: FieldId = FieldId(1);
pub(crate) const INSERT_LOGS: i64 = 0;
pub(crate) const COLUMN_GROUPS: i64 = 2;
/// What a value of variable width takes beside its bytes: an offset and a null flag.
pub(crate) const VALUE_OVERHEAD: usize = 5;

/// A field of the output.
pub(crate) struct Slot {
    pub(crate) field: Field,
    /// What stands for a null, and for the value of a row older than the field.
    pub(crate) default: Option<Vec<u8>>,
    pub(crate) has_bm25: bool,
}

impl Slot {
    pub(crate) fn may_be_absent(&self) -> bool {
        self.field.is_nullable() || self.default.is_some()
    }

    pub(crate) fn is_variable(&self) -> bool {
        self.field.shape().width().is_none()
    }

    /// The bytes of each row that do not depend on its value.
    pub(crate) fn fixed_bytes(&self) -> usize {
        let flagged = |width| width + VALUE_OVERHEAD * usize::from(self.field.is_nullable());
        self.field.shape().width().map_or(VALUE_OVERHEAD, flagged)
    }
}

/// Elsewhere a field is known by its place in `slots`.
pub(crate) struct Schema {
    pub(crate) slots: Vec<Slot>,
    pub(crate) key: usize,
    pub(crate) key_type: KeyType,
    pub(crate) time: usize,
    pub(crate) expiry: Option<usize>,
}

impl Schema {
    pub(crate) fn new(schema: &CollectionSchema) -> Result<Self, Refusal> {
        let property = |name| KeyValuePair::find(&schema.properties, name);
        let is_on = |name| property(name).is_some_and(|text| text.eq_ignore_ascii_case("true"));
        if is_on("cipher.enabled") || property("cipher.ezID").is_some() {
            return Err(Refusal::Encrypted);
        }
        if schema.enable_namespace || is_on("namespace.enabled") {
            return Err(Refusal::Namespaces);
        }
        let system = [(ROW_ID, "RowID"), (TIMESTAMP, "Timestamp")]
            .map(|(id, name)| FieldSchema::new(id, name, DataType::Int64));
        let mut fields: Vec<&FieldSchema> = schema.all_fields().chain(&system).collect();
        fields.sort_by_key(|field| field.field_id);
        fields.dedup_by_key(|field| field.field_id);

        let find = |what: &str, is_it: &dyn Fn(&FieldSchema) -> bool| {
            let place = fields.iter().position(|field| is_it(field));
            place.ok_or_else(|| Refusal::Schema(format!("it lacks {what}")))
        };
        let is_int64 = |field: &FieldSchema| {
            matches!(field.data_type, DataType::Int64 | DataType::Timestamptz)
        };
        let is_required = |field: &FieldSchema| !field.nullable && field.default_value.is_none();
        let key = find("a primary key", &|field| field.is_primary_key && is_required(field))?;
        let time = find("row timestamps", &|field| {
            field.field_id == TIMESTAMP && is_int64(field) && is_required(field)
        })?;
        let expiry = property("ttl_field").filter(|name| !name.is_empty()).map(|name| {
            find(&format!("its ttl_field {name:?}"), &|field| field.name == name && is_int64(field))
        });
        Ok(Self {
            slots: fields.iter().map(|field| slot(schema, field)).collect::<Result<_, _>>()?,
            key,
            key_type: KeyType::of(fields[key].data_type)
                .ok_or_else(|| Refusal::Schema("its key is neither Int64 nor VarChar".into()))?,
            time,
            expiry: expiry.transpose()?,
        })
    }

    /// `None` for a field that was dropped.
    pub(crate) fn slot_of(&self, field: FieldId) -> Option<usize> {
        self.slots.binary_search_by_key(&field, |slot| slot.field.id()).ok()
    }

    /// The files of key and BM25 statistics in each output.
    pub(crate) fn stats_files(&self) -> usize {
        1 + self.slots.iter().filter(|slot| slot.has_bm25).count()
    }

    pub(crate) fn id(&self, slot: usize) -> FieldId {
        self.slots[slot].field.id()
    }

    /// Whether the field has a say in which rows stay, or in their order.
    pub(crate) fn decides_order(&self, slot: usize) -> bool {
        slot == self.key || slot == self.time || Some(slot) == self.expiry
    }

    pub(crate) fn fixed_bytes(&self, slots: impl IntoIterator<Item = usize>) -> usize {
        slots.into_iter().map(|slot| self.slots[slot].fixed_bytes()).sum()
    }
}

pub(crate) fn check_format(segment: &SegmentInfo) -> Result<(), Refusal> {
    match segment.storage_version {
        _ if segment.level == SegmentLevel::L0 => Err(Refusal::LevelZero),
        _ if !segment.manifest_path.is_empty() => Err(Refusal::Manifest),
        INSERT_LOGS | COLUMN_GROUPS => Ok(()),
        3 => Err(Refusal::Manifest),
        other => Err(Refusal::StorageVersion(other)),
    }
}

fn slot(schema: &CollectionSchema, source: &FieldSchema) -> Result<Slot, Refusal> {
    let field = Field::new(source).map_err(|error| Refusal::Schema(error.to_string()))?;
    let default =
        source.default_value.as_ref().filter(|message| !message.0.is_empty()).map(|message| {
            stored_default(&message.0, &field).ok_or_else(|| {
                Refusal::Schema(format!("the default of {:?} cannot be read", source.name))
            })
        });
    let has_bm25 = schema.functions.iter().any(|function| {
        function.r#type == FunctionType::Bm25 && function.output_field_ids.contains(&field.id())
    });
    Ok(Slot { default: default.transpose()?, field, has_bm25 })
}

/// Turns a `ValueField` message, which has one member, into the bytes that a column holds.
fn stored_default(message: &[u8], field: &Field) -> Option<Vec<u8>> {
    let (tag, body) = varint(message)?;
    match (tag & 7, field.shape()) {
        (0, shape) => Some(varint(body)?.0.to_le_bytes().get(..shape.width()?)?.to_vec()),
        (1, Shape::Fixed(width @ 8)) | (5, Shape::Fixed(width @ 4)) => {
            Some(body.get(..width)?.to_vec())
        }
        // A geometry's default is text, and its column is binary.
        (2, Shape::Bytes) if field.data_type() != DataType::Geometry => {
            let (length, rest) = varint(body)?;
            Some(rest.get(..usize::try_from(length).ok()?)?.to_vec())
        }
        _ => None,
    }
}

fn varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (number, rest) = bytes.split_at(bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1);
    Some((number.iter().rfold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)), rest))
}
