//! Answers from a snapshot what Milvus's API was asked, and compares the two.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use segmeta_collection::Collection;
use segmeta_coordinator::{Meta, MetaSnapshot};
use segmeta_model::{CollectionId, FieldIndex, FieldSchema, KeyValuePair, SegmentState};
use serde_json::{Value, json};

use crate::eventually;
use crate::follower::LAG;
use crate::milvus::Milvus;

/// The API hides the fields below this id, and the dynamic one.
const FIRST_USER_FIELD: i64 = 100;
/// The answers that come from query nodes, not from metadata.
const FROM_QUERIES: [&str; 4] = ["count", "primary_keys", "sample_rows", "served_segments"];

/// Fails unless `meta` comes to say what Milvus says.
pub(crate) async fn require_agreement(meta: &Meta, milvus: &Milvus<'_>) -> Result<()> {
    // Milvus may still be flushing or indexing, which outdates what it has just said.
    let theirs = eventually(6 * LAG, async || {
        let theirs = milvus.answers().await?;
        eventually(LAG, async || compare(&meta.snapshot(), &theirs)).await.map(|()| theirs)
    });
    let theirs = theirs.await?;
    println!("the follower agrees with Milvus {}", theirs["milvus_version"]);
    for collection in listed(&theirs)? {
        let count = |key: &str| collection[key].as_array().map_or(0, Vec::len);
        println!(
            "  {}: {} segments, {} indexes, row count {}",
            collection["name"],
            count("segments"),
            count("indexes"),
            collection["statistics"][0]["value"]
        );
    }
    Ok(())
}

fn listed(answers: &Value) -> Result<&Vec<Value>> {
    let collections = answers["collections"].as_array();
    collections.filter(|collections| !collections.is_empty()).context("Milvus lists no collection")
}

/// Fails unless we have the same collections, and the same answer to all but the queries.
fn compare(meta: &MetaSnapshot, answers: &Value) -> Result<()> {
    let (listed, live) = (listed(answers)?, meta.collections.live().count());
    ensure!(listed.len() == live, "we have {live} collections, Milvus has {}", listed.len());
    let mut differences = Vec::new();
    for mut theirs in listed.iter().cloned() {
        theirs["indexes"] = sorted("indexID", theirs["indexes"].take());
        let id = CollectionId(theirs["id"].as_i64().context("a collection has no id")?);
        let collection = meta.collections.require(id)?;
        ensure!(collection.is_live(), "we have collection {id} as dropped");
        let ours = describe(meta, collection)?;
        for (key, theirs) in theirs.as_object().into_iter().flatten() {
            if !FROM_QUERIES.contains(&key.as_str()) && ours[key] != *theirs {
                let (name, ours) = (collection.name(), &ours[key]);
                differences.push(format!("{key} of {name}: we say {ours}, Milvus says {theirs}"));
            }
        }
    }
    ensure!(differences.is_empty(), "we disagree on\n  {}", differences.join("\n  "));
    Ok(())
}

fn describe(meta: &MetaSnapshot, collection: &Collection) -> Result<Value> {
    let (id, schema) = (collection.id(), collection.schema());
    let fields = schema.fields.iter();
    let fields = fields.filter(|field| field.field_id.0 >= FIRST_USER_FIELD && !field.is_dynamic);
    let partitions: BTreeMap<_, _> = collection
        .live_partitions()
        .map(|partition| (&partition.partition_name, partition.partition_id.0))
        .collect();
    let segments = meta.segments.by_collection(id);
    let segments = segments.filter(|segment| segment.state() != SegmentState::Growing);
    let segments = segments.map(|segment| {
        json!({
            "segmentID": segment.id().0,
            "collectionID": segment.collection().0,
            "partitionID": segment.partition().0,
            "num_rows": segment.rows(),
            "state": segment.state().to_string(),
        })
    });
    let indexes = meta.indexes.live_definitions(id);
    let indexes = indexes.map(|index| describe_index(meta, collection, index));
    let rows = meta.segments.collection_usage(id).rows;
    Ok(json!({
        "db": meta.collections.database_name(collection.database_id()),
        "name": collection.name(),
        "id": id.0,
        "shards": collection.record().shards_num,
        "virtual_channels": collection.channels(),
        "properties": pairs(collection.properties()),
        "schema": {
            "name": schema.name,
            "description": schema.description,
            "autoID": schema.auto_id,
            "enable_dynamic_field": schema.enable_dynamic_field,
            "fields": fields.map(describe_field).collect::<Value>(),
        },
        "partitions": partitions,
        "segments": sorted("segmentID", segments.collect()),
        "indexes": sorted("indexID", indexes.collect::<Result<_>>()?),
        "statistics": [{"key": "row_count", "value": rows.to_string()}],
    }))
}

fn describe_field(field: &FieldSchema) -> Value {
    json!({
        "fieldID": field.field_id.0,
        "name": field.name,
        "description": field.description,
        "data_type": field.data_type.to_string(),
        "element_type": field.element_type.to_string(),
        "state": field.state.to_string(),
        "type_params": pairs(&field.type_params),
        "index_params": pairs(&field.index_params),
        "autoID": field.auto_id,
        "is_primary_key": field.is_primary_key,
        "is_dynamic": field.is_dynamic,
        "is_partition_key": field.is_partition_key,
    })
}

fn describe_index(
    meta: &MetaSnapshot,
    collection: &Collection,
    index: &FieldIndex,
) -> Result<Value> {
    let info = &index.index_info;
    let progress = meta.index_progress(info.index_id)?;
    let field = collection.schema().all_fields().find(|field| field.field_id == info.field_id);
    Ok(json!({
        "indexID": info.index_id.0,
        "index_name": info.index_name,
        "field_name": field.map(|field| &field.name),
        "params": pairs(&info.user_index_params),
        "state": progress.state.to_string(),
        "total_rows": progress.total_rows,
        "indexed_rows": progress.indexed_rows,
        "pending_index_rows": progress.pending_rows,
        "index_state_fail_reason": progress.fail_reason.unwrap_or_default(),
    }))
}

fn pairs(pairs: &[KeyValuePair]) -> Value {
    pairs.iter().map(|pair| json!({"key": pair.key, "value": pair.value})).collect()
}

fn sorted(id: &str, mut list: Value) -> Value {
    if let Some(items) = list.as_array_mut() {
        items.sort_by_key(|item| item[id].as_i64());
    }
    list
}
