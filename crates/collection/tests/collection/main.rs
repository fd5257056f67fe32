//! Databases, collections and partitions.

mod gauge;
mod history;
mod loading;
mod model;
mod updates;

use segmeta_collection::NewCollection;
use segmeta_model::{CollectionId, DataType, FieldId, FieldSchema, KeyValuePair, PartitionId};

const ID: CollectionId = CollectionId(1);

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
