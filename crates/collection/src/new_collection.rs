//! The request to create a collection, and the records that it becomes.

use std::mem::take;

use segmeta_model::{
    Channel, CollectionId, CollectionInfo, CollectionSchema, ConsistencyLevel, DataType,
    DatabaseId, FieldId, FieldSchema, KeyDataPair, PartitionId, PartitionInfo, Timestamp,
};
use segmeta_store::Result;

use crate::collection::physical_name;
use crate::meta::record;
use crate::rules::{self, DYNAMIC_FIELD, Verdict, ensure};
use crate::schema::{Key, split_children};
use crate::{Collection, DEFAULT_PARTITION};

/// The id, name and description of the fields that every collection has.
const SYSTEM_FIELDS: [(FieldId, &str, &str); 2] =
    [(FieldId(0), "RowID", "row id"), (FieldId(1), "Timestamp", "time stamp")];

/// What [`add`](crate::CollectionEditor::add) needs. Start from [`new`](Self::new), then set any
/// other fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewCollection {
    /// Its id.
    pub id: CollectionId,
    /// Its database.
    pub database: DatabaseId,
    /// Its name, properties, functions and fields, whose ids start at 100. The system fields are
    /// added, and so is `$meta` if the dynamic field is enabled.
    pub schema: CollectionSchema,
    /// Its virtual channels, one for each shard. Milvus names them `{physical}_{id}v{shard}`.
    pub channels: Vec<Channel>,
    /// The id and name of its first partitions; at least one.
    pub partitions: Vec<(PartitionId, String)>,
    /// The offset at which it begins in each physical channel, where that is known.
    pub start_positions: Vec<KeyDataPair>,
    /// How fresh its reads are by default.
    pub consistency_level: ConsistencyLevel,
    /// When it was created. Without one, the store's clock tells.
    pub create_time: Option<Timestamp>,
}

impl NewCollection {
    /// A collection in the default database, with only the default partition.
    pub fn new(
        id: CollectionId,
        name: impl Into<String>,
        fields: Vec<FieldSchema>,
        channels: Vec<Channel>,
        default_partition: PartitionId,
    ) -> Self {
        Self {
            id,
            database: DatabaseId::DEFAULT,
            schema: CollectionSchema { name: name.into(), fields, ..CollectionSchema::default() },
            channels,
            partitions: vec![(default_partition, DEFAULT_PARTITION.into())],
            start_positions: Vec::new(),
            consistency_level: ConsistencyLevel::Bounded,
            create_time: None,
        }
    }

    /// Checks the request by itself, and gives its schema the form in which it will be read back.
    pub(crate) fn completed(mut self) -> Result<Self> {
        self.channels.iter().try_for_each(Channel::check)?;
        // A schema copied from another collection has them already.
        self.schema.fields.retain(|field| {
            !SYSTEM_FIELDS.iter().any(|(id, name, _)| field.field_id == *id && field.name == *name)
        });
        self.add_dynamic_field();
        self.check().map_err(|reason| record(self.id).invalid(reason))?;

        let schema = &mut self.schema;
        schema.fields.extend(SYSTEM_FIELDS.map(|(id, name, description)| FieldSchema {
            description: description.into(),
            ..FieldSchema::new(id, name, DataType::Int64)
        }));
        schema.fields.sort_by_key(|field| field.field_id);
        schema.struct_array_fields.sort_by_key(|array| array.field_id);
        schema.functions.sort_by_key(|function| function.id);
        Ok(self)
    }

    fn add_dynamic_field(&mut self) {
        let schema = &mut self.schema;
        if schema.enable_dynamic_field && !schema.fields.iter().any(|field| field.is_dynamic) {
            // With no id left this repeats the last one, which the checks refuse.
            let id = rules::field_ids(schema).max().unwrap_or_default().0.saturating_add(1);
            let field = FieldSchema::new(FieldId(id), DYNAMIC_FIELD, DataType::Json);
            schema.fields.push(FieldSchema { is_dynamic: true, ..field });
        }
    }

    fn check(&self) -> Verdict {
        ensure!(self.id.0 > 0 && self.database.0 > 0, "its id and database must be positive");
        rules::schema(&self.schema)?;
        for field in &self.schema.fields {
            let is_reserved = SYSTEM_FIELDS.iter().any(|(_, name, _)| field.name == *name);
            ensure!(!is_reserved, "the field name {:?} is reserved", field.name);
        }

        ensure!(!self.channels.is_empty(), "it needs a channel");
        rules::distinct("channel", &self.channels)?;
        for channel in &self.channels {
            let is_ours = channel.parts().is_none_or(|(_, owner)| owner == self.id);
            ensure!(is_ours, "the channel {channel:?} is named after another collection");
        }
        rules::distinct("start position", self.start_positions.iter().map(|start| &start.key))?;
        for KeyDataPair { key, .. } in &self.start_positions {
            let is_ours = self.channels.iter().any(|channel| physical_name(channel) == key);
            ensure!(is_ours, "the start position {key:?} is for none of its physical channels");
        }

        ensure!(!self.partitions.is_empty(), "it needs a partition");
        self.partitions.iter().try_for_each(|(id, name)| rules::partition(*id, name))?;
        rules::distinct("partition id", self.partitions.iter().map(|(id, _)| id))?;
        rules::distinct("partition name", self.partitions.iter().map(|(_, name)| name))
    }

    /// Whether `stored` came from this request. Properties and partitions may have changed since.
    pub(crate) fn created(&self, stored: &Collection) -> bool {
        let (ours, theirs) = (&self.schema, stored.schema());
        (self.database, &*ours.name, &*self.channels)
            == (stored.database_id(), stored.name(), stored.channels())
            && ours.fields == theirs.fields
            && ours.struct_array_fields == theirs.struct_array_fields
            && ours.functions == theirs.functions
    }

    /// The collection's record, and its child keys with their values.
    pub(crate) fn into_stored(mut self, now: Timestamp) -> (CollectionInfo, Vec<(Key, Vec<u8>)>) {
        let create_time = self.create_time.unwrap_or(now);
        let partition = |(partition_id, partition_name)| PartitionInfo {
            partition_id,
            partition_name,
            partition_created_timestamp: create_time,
            collection_id: self.id,
            ..PartitionInfo::default()
        };
        let partitions: Vec<_> = self.partitions.into_iter().map(partition).collect();
        let children = split_children(&mut self.schema, &partitions);
        let record = CollectionInfo {
            id: self.id,
            db_id: self.database,
            properties: take(&mut self.schema.properties),
            schema: self.schema,
            create_time,
            shards_num: i32::try_from(self.channels.len()).unwrap_or(i32::MAX),
            physical_channel_names: self
                .channels
                .iter()
                .map(physical_name)
                .map(Into::into)
                .collect(),
            virtual_channel_names: self.channels,
            start_positions: self.start_positions,
            consistency_level: self.consistency_level,
            ..CollectionInfo::default()
        };
        (record, children)
    }
}
