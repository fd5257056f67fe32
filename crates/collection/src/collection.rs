//! One collection, assembled from its keys.

use std::mem::take;
use std::sync::Arc;

use segmeta_model::{
    Channel, CollectionId, CollectionInfo, CollectionSchema, CollectionState, DatabaseId,
    KeyValuePair, MsgPosition, PartitionId, PartitionInfo, Stored,
};
use segmeta_store::CowMap;

use crate::partitions::{self, Partitions};
use crate::schema::{Key, Value};

/// A collection with its schema and partitions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Collection {
    /// The record in force, or an empty one while there is none.
    record: Arc<CollectionInfo>,
    /// Every stored record, by the database in its key. A move to another database can leave two.
    records: Vec<(Option<DatabaseId>, Arc<CollectionInfo>)>,
    /// What the child keys hold. Each key changes it in place, which keeps loading linear.
    keyed: Contents,
    /// What a record of Milvus 2.1 holds. It hides the child keys.
    inline: Option<Box<Contents>>,
    /// Kept so that a removal can delete them too.
    tombstones: CowMap<Key, ()>,
}

// This lets `Arc<Collection>` compare by address first.
impl Eq for Collection {}

#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    schema: Arc<CollectionSchema>,
    partitions: Partitions,
}

impl Collection {
    /// Its id.
    pub fn id(&self) -> CollectionId {
        self.record.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.record.schema.name
    }

    /// Its database. A collection from before there were databases is in the default one.
    pub fn database_id(&self) -> DatabaseId {
        match self.record.db_id {
            DatabaseId(0) => DatabaseId::DEFAULT,
            id => id,
        }
    }

    /// Its record as stored, whose schema usually has no fields.
    pub fn record(&self) -> &CollectionInfo {
        &self.record
    }

    /// Where it is in its life.
    pub fn state(&self) -> CollectionState {
        self.record.state
    }

    /// Whether it is in state `Created`.
    pub fn is_live(&self) -> bool {
        self.state() == CollectionState::Created
    }

    /// Its whole schema, with the system fields and a copy of its properties. Fields and functions
    /// are ordered by id, except that a record of Milvus 2.1 keeps its own order.
    pub fn schema(&self) -> &Arc<CollectionSchema> {
        &self.contents().schema
    }

    /// Its settings.
    pub fn properties(&self) -> &[KeyValuePair] {
        &self.record.properties
    }

    /// The value of one setting.
    pub fn property(&self, key: &str) -> Option<&str> {
        KeyValuePair::find(self.properties(), key)
    }

    /// Its virtual channels, in shard order.
    pub fn channels(&self) -> &[Channel] {
        &self.record.virtual_channel_names
    }

    /// Where it begins in one of its virtual channels, at the time of its creation.
    pub fn start_position(&self, channel: &Channel) -> Option<MsgPosition> {
        let shard = self.channels().iter().position(|own| own == channel)?;
        let listed = self.record.physical_channel_names.get(shard);
        let physical = listed.map_or_else(|| physical_name(channel), Channel::as_str);
        let start = self.record.start_positions.iter().find(|start| start.key == physical)?;
        Some(MsgPosition::new(channel.clone(), start.data.0.clone(), self.record.create_time))
    }

    /// The partition with this id, in any state.
    pub fn partition(&self, id: PartitionId) -> Option<&PartitionInfo> {
        self.contents().partitions.get(id)
    }

    /// The live partition with this name.
    pub fn partition_by_name(&self, name: &str) -> Option<&PartitionInfo> {
        self.contents().partitions.by_name(name)
    }

    /// Its partitions in any state, in no particular order.
    pub fn partitions(&self) -> impl Iterator<Item = &PartitionInfo> {
        self.contents().partitions.iter()
    }

    /// Its partitions in state `Created`, in no particular order.
    pub fn live_partitions(&self) -> impl Iterator<Item = &PartitionInfo> {
        self.partitions().filter(|partition| partitions::is_live(partition))
    }

    fn contents(&self) -> &Contents {
        self.inline.as_deref().unwrap_or(&self.keyed)
    }

    pub(crate) fn is_inline(&self) -> bool {
        self.inline.is_some()
    }

    pub(crate) fn has_record(&self) -> bool {
        !self.records.is_empty()
    }

    /// The key of the record in force.
    pub(crate) fn record_key(&self) -> Key {
        Key::Record(self.records.last().and_then(|(home, _)| *home))
    }

    pub(crate) fn has_tombstone(&self, key: Key) -> bool {
        self.tombstones.contains_key(&key)
    }

    /// The value under a child key.
    pub(crate) fn child(&self, key: Key) -> Option<Vec<u8>> {
        let Contents { schema, partitions } = &self.keyed;
        match key {
            Key::Record(_) => None,
            Key::Partition(id) => partitions.get(id).map(Stored::encode),
            Key::Field(id) => schema.fields.iter().find(|it| it.field_id == id).map(Stored::encode),
            Key::StructArray(id) => {
                schema.struct_array_fields.iter().find(|it| it.field_id == id).map(Stored::encode)
            }
            Key::Function(id) => schema.functions.iter().find(|it| it.id == id).map(Stored::encode),
        }
    }

    /// Every stored key.
    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        let Contents { schema, partitions } = &self.keyed;
        let records = self.records.iter().map(|(home, _)| Key::Record(*home));
        records
            .chain(schema.fields.iter().map(|field| Key::Field(field.field_id)))
            .chain(schema.struct_array_fields.iter().map(|array| Key::StructArray(array.field_id)))
            .chain(schema.functions.iter().map(|function| Key::Function(function.id)))
            .chain(partitions.iter().map(|partition| Key::Partition(partition.partition_id)))
            .chain(self.tombstones.keys().copied())
    }

    /// Takes in the value that `key` decoded to, or its deletion.
    pub(crate) fn apply(&mut self, key: Key, value: Option<Value>) {
        self.tombstones.set(key, matches!(value, Some(Value::Tombstone)).then_some(()));
        macro_rules! unless_gone {
            ($variant:ident) => {
                if let Some(Value::$variant(inner)) = value { Some(inner) } else { None }
            };
        }
        match key {
            Key::Record(home) => self.set_record(home, unless_gone!(Record).map(Arc::from)),
            Key::Partition(id) => self.keyed.partitions.set(id, unless_gone!(Partition)),
            Key::Field(id) => {
                let fields = &mut self.keyed_schema().fields;
                set_sorted(fields, id, unless_gone!(Field), |field| field.field_id);
            }
            Key::StructArray(id) => {
                let arrays = &mut self.keyed_schema().struct_array_fields;
                set_sorted(arrays, id, unless_gone!(StructArray), |array| array.field_id);
            }
            Key::Function(id) => {
                let functions = &mut self.keyed_schema().functions;
                set_sorted(functions, id, unless_gone!(Function), |function| function.id);
            }
        }
    }

    fn keyed_schema(&mut self) -> &mut CollectionSchema {
        Arc::make_mut(&mut self.keyed.schema)
    }

    fn set_record(&mut self, home: Option<DatabaseId>, record: Option<Arc<CollectionInfo>>) {
        self.records.retain(|(other, _)| *other != home);
        self.records.extend(record.map(|record| (home, record)));
        self.records.sort_by_key(|(home, record)| (home.is_some(), record.update_timestamp, *home));
        self.record = self.records.last().map(|(_, record)| record.clone()).unwrap_or_default();

        let record = &self.record;
        let stored =
            CollectionSchema { properties: record.properties.clone(), ..record.schema.clone() };
        self.inline = (!stored.fields.is_empty() && !record.partition_ids.is_empty()).then(|| {
            let schema = Arc::new(stored.clone());
            Box::new(Contents { schema, partitions: Partitions::inline(record) })
        });
        let keyed = self.keyed_schema();
        *keyed = CollectionSchema {
            fields: take(&mut keyed.fields),
            struct_array_fields: take(&mut keyed.struct_array_fields),
            functions: take(&mut keyed.functions),
            ..stored
        };
    }
}

/// The queue under a virtual channel. A name that is not of Milvus's form is its own queue.
pub(crate) fn physical_name(channel: &Channel) -> &str {
    channel.parts().map_or(channel, |(physical, _)| physical)
}

fn set_sorted<T, Id: Ord>(items: &mut Vec<T>, id: Id, item: Option<T>, id_of: fn(&T) -> Id) {
    match (items.binary_search_by_key(&id, id_of), item) {
        (Ok(position), Some(item)) => items[position] = item,
        (Ok(position), None) => drop(items.remove(position)),
        (Err(position), Some(item)) => items.insert(position, item),
        (Err(_), None) => {}
    }
}
