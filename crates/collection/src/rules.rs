//! What a new name, partition or schema must satisfy. Each check returns the reason for a refusal.

use std::collections::HashSet;
use std::hash::Hash;

use segmeta_model::{CollectionSchema, DataType, FieldId, FieldSchema, KeyValuePair, PartitionId};

pub(crate) type Verdict = Result<(), String>;

pub(crate) const FIRST_USER_FIELD: FieldId = FieldId(100);
pub(crate) const DYNAMIC_FIELD: &str = "$meta";
const MAX_NAME_BYTES: usize = 255;

/// Returns the formatted reason unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+));
        }
    };
}
pub(crate) use ensure;

pub(crate) fn distinct<T: Copy + Eq + Hash + ToString>(
    what: &str,
    items: impl IntoIterator<Item = T>,
) -> Verdict {
    let mut seen = HashSet::new();
    match items.into_iter().find(|item| !seen.insert(*item)) {
        Some(item) => Err(format!("the {what} {:?} is used twice", item.to_string())),
        None => Ok(()),
    }
}

fn word(name: &str) -> Verdict {
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        "the name {name:?} is not 1 to {MAX_NAME_BYTES} ASCII letters, digits and underscores"
    );
    Ok(())
}

pub(crate) fn name(name: &str) -> Verdict {
    ensure!(
        !name.starts_with(|first: char| first.is_ascii_digit()),
        "the name {name:?} starts with a digit"
    );
    word(name)
}

/// Unlike other names, a partition's may start with a digit.
pub(crate) fn partition(id: PartitionId, name: &str) -> Verdict {
    ensure!(id.0 > 0, "the partition id {id} is not positive");
    word(name)
}

pub(crate) fn properties(properties: &[KeyValuePair]) -> Verdict {
    ensure!(properties.iter().all(|pair| !pair.key.is_empty()), "a property has no name");
    distinct("property", properties.iter().map(|pair| &pair.key))
}

/// Checks a schema that does not have its system fields yet.
pub(crate) fn schema(schema: &CollectionSchema) -> Verdict {
    name(&schema.name)?;
    properties(&schema.properties)?;
    if let Some(id) = field_ids(schema).find(|id| *id < FIRST_USER_FIELD) {
        return Err(format!("the field id {id} is below {FIRST_USER_FIELD}"));
    }
    distinct("field id", field_ids(schema))?;

    let arrays = &schema.struct_array_fields;
    let names = schema.fields.iter().map(|field| &field.name);
    distinct("field name", names.chain(arrays.iter().map(|array| &array.name)))?;
    for field in &schema.fields {
        if !(field.is_dynamic && field.name == DYNAMIC_FIELD) {
            name(&field.name)?;
        }
    }
    for array in arrays {
        name(&array.name)?;
        // Milvus spells members as `array[member]`, so their names follow no word rule.
        ensure!(
            !array.fields.is_empty() && array.fields.iter().all(|field| !field.name.is_empty()),
            "the struct array {:?} needs members, each with a name",
            array.name
        );
        distinct("field name", array.fields.iter().map(|field| &field.name))?;
    }
    schema.all_fields().try_for_each(field_type)?;

    let keys = schema.all_fields().filter(|field| field.is_primary_key).count();
    let key_type = schema.primary_key().map(|key| key.data_type);
    ensure!(
        keys == 1 && matches!(key_type, Some(DataType::Int64 | DataType::VarChar)),
        "it needs exactly one primary key, of type Int64 or VarChar"
    );
    functions(schema)
}

pub(crate) fn field_ids(schema: &CollectionSchema) -> impl Iterator<Item = FieldId> {
    let arrays = schema.struct_array_fields.iter().map(|array| array.field_id);
    schema.all_fields().map(|field| field.field_id).chain(arrays)
}

fn field_type(field: &FieldSchema) -> Verdict {
    let FieldSchema { name, data_type, type_params, .. } = field;
    ensure!(*data_type != DataType::None, "the field {name:?} has no type");
    if data_type.is_vector() && *data_type != DataType::SparseFloatVector {
        let dim = KeyValuePair::find(type_params, "dim").and_then(|dim| dim.parse::<u32>().ok());
        let dim = dim.unwrap_or_default();
        ensure!(dim > 0, "the vector field {name:?} needs a positive dim");
        ensure!(
            *data_type != DataType::BinaryVector || dim.is_multiple_of(8),
            "the dim of the binary vector field {name:?} is not a multiple of 8"
        );
    }
    Ok(())
}

fn functions(schema: &CollectionSchema) -> Verdict {
    distinct("function id", schema.functions.iter().map(|function| function.id))?;
    distinct("function name", schema.functions.iter().map(|function| &function.name))?;
    let fields: HashSet<_> = field_ids(schema).collect();
    for function in &schema.functions {
        name(&function.name)?;
        ensure!(function.id.0 > 0, "the function id {} is not positive", function.id);
        let mut used = function.input_field_ids.iter().chain(&function.output_field_ids);
        ensure!(
            used.all(|id| fields.contains(id)),
            "the function {:?} uses a field that does not exist",
            function.name
        );
    }
    Ok(())
}
