//! RootCoord's records: databases, collections, partitions and schemas.

use crate::wire::messages;
use crate::{
    Blob, Channel, CollectionId, CollectionState, ConsistencyLevel, DataType, DatabaseId,
    DatabaseState, FieldId, FieldState, FunctionId, FunctionType, PartitionId, PartitionState,
    Timestamp, UnixNanos,
};

messages! {
    /// A database.
    DatabaseInfo {
        1 tenant_id: String = "Its tenant.",
        2 name: String = "Its name.",
        3 id: DatabaseId = "Its id.",
        4 state: DatabaseState = "Where it is in its life.",
        5 created_time: UnixNanos = "When it was created.",
        6 properties: Vec<KeyValuePair> = "Its settings.",
    }

    /// A collection's own record. Its fields and partitions have keys of their own.
    CollectionInfo {
        1 id: CollectionId = "Its id.",
        2 schema: CollectionSchema = "Its name and options, usually without fields.",
        3 create_time: Timestamp = "When it was created.",
        4 partition_ids: Vec<PartitionId> = "Its partitions, in Milvus 2.1.",
        5 partition_names: Vec<String> = "Their names.",
        6 field_indexes: Vec<Blob> = "Its indexes in Milvus 2.1, not interpreted here.",
        7 virtual_channel_names: Vec<Channel> = "Its shards.",
        8 physical_channel_names: Vec<Channel> = "The queue under each shard.",
        9 partition_created_timestamps: Vec<Timestamp> = "When its partitions were created, in Milvus 2.1.",
        10 shards_num: i32 = "The number of shards.",
        11 start_positions: Vec<KeyDataPair> = "The offset at which it begins in each physical channel.",
        12 consistency_level: ConsistencyLevel = "How fresh its reads are by default.",
        13 state: CollectionState = "Where it is in its life.",
        14 properties: Vec<KeyValuePair> = "Its settings.",
        15 db_id: DatabaseId = "Its database; 0 stands for the default one.",
        16 update_timestamp: Timestamp = "When it was last altered.",
        17 shard_infos: Vec<Blob> = "More on each shard, not interpreted here.",
    }

    /// A partition.
    PartitionInfo {
        1 partition_id: PartitionId = "Its id.",
        2 partition_name: String = "Its name.",
        3 partition_created_timestamp: Timestamp = "When it was created.",
        4 collection_id: CollectionId = "Its collection.",
        5 state: PartitionState = "Where it is in its life.",
    }

    /// The shape of a collection's rows.
    CollectionSchema {
        1 name: String = "The collection's name.",
        2 description: String = "Free text.",
        3 auto_id: bool = "Whether primary keys are generated.",
        4 fields: Vec<FieldSchema> = "Its fields. 0 is the row id, 1 the row timestamp; users' start at 100.",
        5 enable_dynamic_field: bool = "Whether rows may carry undeclared values.",
        6 properties: Vec<KeyValuePair> = "A copy of the collection's settings, in tasks.",
        7 functions: Vec<FunctionSchema> = "What computes its derived fields.",
        8 db_name: String = "The name of its database.",
        9 struct_array_fields: Vec<StructArrayFieldSchema> = "Its arrays of structs.",
        10 version: i32 = "How often it was altered.",
        11 external_source: String = "Where an external collection's data is.",
        12 external_spec: String = "How to read that data.",
        13 do_physical_backfill: bool = "Whether new fields are written into old segments.",
        14 file_resource_ids: Vec<i64> = "The files that its analyzers use.",
        15 enable_namespace: bool = "Whether rows belong to namespaces.",
    }

    /// A field.
    FieldSchema {
        1 field_id: FieldId = "Its id.",
        2 name: String = "Its name.",
        3 is_primary_key: bool = "Whether it identifies rows.",
        4 description: String = "Free text.",
        5 data_type: DataType = "Its type.",
        6 type_params: Vec<KeyValuePair> = "The type's parameters, such as `dim` or `max_length`.",
        7 index_params: Vec<KeyValuePair> = "No longer used.",
        8 auto_id: bool = "Whether its values are generated.",
        9 state: FieldState = "Where it is in its life.",
        10 element_type: DataType = "The type of an array's elements.",
        11 default_value: Option<Blob> = "Its default, not interpreted here.",
        12 is_dynamic: bool = "Whether it holds the undeclared values.",
        13 is_partition_key: bool = "Whether it chooses a row's partition.",
        14 is_clustering_key: bool = "Whether segments are clustered by it.",
        15 nullable: bool = "Whether it may be null.",
        16 is_function_output: bool = "Whether a function computes it.",
        17 external_field: String = "Its name in an external source.",
    }

    /// A field that holds an array of structs.
    StructArrayFieldSchema {
        1 field_id: FieldId = "Its id.",
        2 name: String = "Its name.",
        3 description: String = "Free text.",
        4 fields: Vec<FieldSchema> = "The struct's members, which may be vectors.",
        5 type_params: Vec<KeyValuePair> = "The type's parameters.",
        6 nullable: bool = "Whether it may be null.",
    }

    /// A function that computes some fields from others.
    FunctionSchema {
        1 name: String = "Its name.",
        2 id: FunctionId = "Its id.",
        3 description: String = "Free text.",
        4 r#type: FunctionType = "What it computes.",
        5 input_field_names: Vec<String> = "The names of its inputs.",
        6 input_field_ids: Vec<FieldId> = "Its inputs.",
        7 output_field_names: Vec<String> = "The names of its outputs.",
        8 output_field_ids: Vec<FieldId> = "Its outputs.",
        9 params: Vec<KeyValuePair> = "Its parameters.",
    }

    /// A named text.
    KeyValuePair {
        1 key: String = "The name.",
        2 value: String = "The text.",
    }

    /// Named bytes.
    KeyDataPair {
        1 key: String = "The name.",
        2 data: Blob = "The bytes.",
    }
}

impl CollectionSchema {
    /// Every field, the members of struct arrays included.
    pub fn all_fields(&self) -> impl Iterator<Item = &FieldSchema> {
        self.fields.iter().chain(self.struct_array_fields.iter().flat_map(|array| &array.fields))
    }

    /// The fields that need a vector index.
    pub fn vector_fields(&self) -> impl Iterator<Item = FieldId> {
        self.all_fields().filter(|field| field.data_type.is_vector()).map(|field| field.field_id)
    }

    /// The field that identifies rows.
    pub fn primary_key(&self) -> Option<&FieldSchema> {
        self.fields.iter().find(|field| field.is_primary_key)
    }
}

impl FieldSchema {
    /// A field without options.
    pub fn new(id: FieldId, name: impl Into<String>, data_type: DataType) -> Self {
        Self { field_id: id, name: name.into(), data_type, ..Self::default() }
    }
}

impl KeyValuePair {
    /// A pair of `key` and `value`.
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into(), ..Self::default() }
    }

    /// The value of the first pair named `key`.
    pub fn find<'a>(pairs: &'a [Self], key: &str) -> Option<&'a str> {
        pairs.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str())
    }
}
