//! Databases, collections and partitions, through the public API and on every backend.

mod bad_input;
mod gauges;
mod history;
mod milvus;
mod model;
mod updates;

use segmeta_collection::NewCollection;
use segmeta_model::{
    Blob, CollectionId, DataType, DatabaseId, FieldId, FieldSchema, FunctionId, FunctionSchema,
    KeyDataPair, KeyValuePair, PartitionId, StructArrayFieldSchema,
};

type Rig = segmeta_testkit::Rig<segmeta_collection::CollectionMeta>;

const ID: CollectionId = CollectionId(1);
const RED: PartitionId = PartitionId(5);

fn vector(id: i64, name: &str) -> FieldSchema {
    FieldSchema {
        type_params: vec![KeyValuePair::new("dim", "4")],
        ..FieldSchema::new(FieldId(id), name, DataType::FloatVector)
    }
}

/// A collection with one shard, whose default partition has id `1000 + id`.
fn new(id: i64, name: &str) -> NewCollection {
    let key = FieldSchema::new(FieldId(100), "id", DataType::Int64);
    let fields = vec![FieldSchema { is_primary_key: true, ..key }, vector(101, "vector")];
    let channels = vec![format!("dml_0_{id}v0").into()];
    NewCollection::new(CollectionId(id), name, fields, channels, PartitionId(1000 + id))
}

fn with_everything() -> NewCollection {
    let mut books = new(1, "books");
    books.database = DatabaseId(2);
    books.schema.enable_dynamic_field = true;
    books.schema.properties.push(KeyValuePair::new("kept", "yes"));
    books.schema.struct_array_fields.push(StructArrayFieldSchema {
        field_id: FieldId(102),
        name: "chapters".into(),
        fields: vec![vector(103, "chapters[vector]")],
        ..Default::default()
    });
    books.schema.functions.push(FunctionSchema {
        id: FunctionId(100),
        name: "embed".into(),
        output_field_ids: vec![FieldId(101)],
        ..Default::default()
    });
    books.start_positions.push(KeyDataPair {
        key: "dml_0".into(),
        data: Blob(vec![9]),
        ..Default::default()
    });
    books
}
