//! How databases and collections are stored.

use segmeta_model::{
    CollectionId, CollectionInfo, CollectionSchema, DatabaseId, DatabaseInfo, DatabaseState,
    DecodeError, FieldId, FieldSchema, FunctionId, FunctionSchema, PartitionId, PartitionInfo,
    Stored, StructArrayFieldSchema, keys,
};
use segmeta_store::{Order, Schema};

/// The name of [`DatabaseId::DEFAULT`], which exists even without a record.
pub const DEFAULT_DATABASE: &str = "default";

/// The table of databases. Live ones are indexed by name.
#[derive(Debug)]
pub(crate) struct Databases;

impl Schema for Databases {
    type Row = DatabaseInfo;
    type Id = DatabaseId;
    type Lookup = String;

    const KIND: &str = "database";
    const PREFIX: &str = keys::DATABASE;
    const ORDER: Order = Order::Dependency;

    fn id(database: &DatabaseInfo) -> DatabaseId {
        database.id
    }

    fn path(database: &DatabaseInfo) -> String {
        database.id.to_string()
    }

    fn id_in(path: &str) -> Option<DatabaseId> {
        path.parse().ok()
    }

    fn lookups(database: &DatabaseInfo) -> Vec<String> {
        is_database_live(database).then(|| database.name.clone()).into_iter().collect()
    }
}

/// A record that leaves its state out is in use too.
pub(crate) fn is_database_live(database: &DatabaseInfo) -> bool {
    matches!(database.state, DatabaseState::Created | DatabaseState::Unknown)
}

/// One key within a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// Under a database or, without one, in the legacy family.
    Record(Option<DatabaseId>),
    Field(FieldId),
    StructArray(FieldId),
    Function(FunctionId),
    Partition(PartitionId),
}

/// The value under a [`Key`].
pub(crate) enum Value {
    Record(Box<CollectionInfo>),
    Field(FieldSchema),
    StructArray(StructArrayFieldSchema),
    Function(FunctionSchema),
    Partition(PartitionInfo),
    Tombstone,
}

impl Key {
    pub(crate) fn parse(text: &str) -> Option<(CollectionId, Self)> {
        let pair = |prefix| keys::ids::<2>(text.strip_prefix(prefix)?);
        let child = |prefix, key: fn(i64) -> Self| {
            pair(prefix).map(|[collection, id]| (CollectionId(collection), key(id)))
        };
        child(keys::FIELD, |id| Self::Field(id.into()))
            .or_else(|| child(keys::PARTITION, |id| Self::Partition(id.into())))
            .or_else(|| child(keys::FUNCTION, |id| Self::Function(id.into())))
            .or_else(|| child(keys::STRUCT_ARRAY_FIELD, |id| Self::StructArray(id.into())))
            .or_else(|| {
                let [database, collection] = pair(keys::COLLECTION)?;
                Some((collection.into(), Self::Record(Some(database.into()))))
            })
            .or_else(|| {
                let [collection] = keys::ids(text.strip_prefix(keys::LEGACY_COLLECTION)?)?;
                Some((collection.into(), Self::Record(None)))
            })
    }

    pub(crate) fn text(self, collection: CollectionId) -> String {
        match self {
            Self::Record(Some(database)) => format!("{}{database}/{collection}", keys::COLLECTION),
            Self::Record(None) => format!("{}{collection}", keys::LEGACY_COLLECTION),
            Self::Field(id) => format!("{}{collection}/{id}", keys::FIELD),
            Self::StructArray(id) => format!("{}{collection}/{id}", keys::STRUCT_ARRAY_FIELD),
            Self::Function(id) => format!("{}{collection}/{id}", keys::FUNCTION),
            Self::Partition(id) => format!("{}{collection}/{id}", keys::PARTITION),
        }
    }

    pub(crate) fn is_record(self) -> bool {
        matches!(self, Self::Record(_))
    }

    pub(crate) fn decode(
        self,
        collection: CollectionId,
        bytes: &[u8],
    ) -> Result<Value, DecodeError> {
        if bytes == keys::TOMBSTONE {
            return Ok(Value::Tombstone);
        }
        let (agrees, value) = match self {
            Self::Record(_) => {
                let record = CollectionInfo::decode(bytes)?;
                (record.id == collection, Value::Record(Box::new(record)))
            }
            Self::Field(id) => {
                let field = FieldSchema::decode(bytes)?;
                (field.field_id == id, Value::Field(field))
            }
            Self::StructArray(id) => {
                let array = StructArrayFieldSchema::decode(bytes)?;
                (array.field_id == id, Value::StructArray(array))
            }
            Self::Function(id) => {
                let function = FunctionSchema::decode(bytes)?;
                (function.id == id, Value::Function(function))
            }
            Self::Partition(id) => {
                let partition = PartitionInfo::decode(bytes)?;
                let is_ours = [collection, CollectionId(0)].contains(&partition.collection_id);
                (is_ours && partition.partition_id == id, Value::Partition(partition))
            }
        };
        agrees.then_some(value).ok_or_else(|| DecodeError::new("its ids are not those in its key"))
    }
}

/// Takes the fields and functions out of `schema`, and encodes them and `partitions` for keys of
/// their own.
pub(crate) fn split_children<'a>(
    schema: &mut CollectionSchema,
    partitions: impl IntoIterator<Item = &'a PartitionInfo>,
) -> Vec<(Key, Vec<u8>)> {
    let fields = schema.fields.drain(..).map(|field| (Key::Field(field.field_id), field.encode()));
    let arrays = schema.struct_array_fields.drain(..);
    let functions = schema.functions.drain(..);
    let partitions = partitions.into_iter();
    fields
        .chain(arrays.map(|array| (Key::StructArray(array.field_id), array.encode())))
        .chain(functions.map(|function| (Key::Function(function.id), function.encode())))
        .chain(partitions.map(|info| (Key::Partition(info.partition_id), info.encode())))
        .collect()
}
