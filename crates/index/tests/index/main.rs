//! Index definitions and builds, through the public API and on every backend.

mod bad_input;
mod builds;
mod definitions;
mod gauges;
mod milvus;
mod model;
mod totals;
mod updates;

use std::collections::BTreeSet;

use segmeta_index::{BuildOutput, IndexEditor};
use segmeta_model::{
    Attempt, BuildId, CollectionId, FieldId, FieldIndex, IndexId, IndexInfo, KeyValuePair,
    PartitionId, SegmentId, SegmentIndex,
};
use segmeta_store::Result;

type Rig = segmeta_testkit::Rig<segmeta_index::IndexMeta>;

const ID: BuildId = BuildId(1);
const COLLECTION: CollectionId = CollectionId(1);
const INDEX: IndexId = IndexId(1);

fn pairs(pairs: &[(&str, &str)]) -> Vec<KeyValuePair> {
    pairs.iter().map(|&(key, value)| KeyValuePair::new(key, value)).collect()
}

/// An HNSW index of `COLLECTION` with a name and a field of its own, after `change`.
fn definition_with(id: i64, change: impl FnOnce(&mut IndexInfo)) -> FieldIndex {
    let params = pairs(&[("index_type", "HNSW"), ("metric_type", "L2")]);
    let mut index_info = IndexInfo {
        collection_id: COLLECTION,
        field_id: FieldId(100 + id),
        index_id: IndexId(id),
        index_name: format!("index_{id}"),
        type_params: pairs(&[("dim", "8")]),
        index_params: params.clone(),
        user_index_params: params,
        ..Default::default()
    };
    change(&mut index_info);
    FieldIndex { index_info, ..Default::default() }
}

fn definition(id: i64) -> FieldIndex {
    definition_with(id, |_| ())
}

fn build(id: i64, segment: i64, index: i64) -> SegmentIndex {
    SegmentIndex {
        collection_id: COLLECTION,
        partition_id: PartitionId(2),
        segment_id: SegmentId(segment),
        index_id: IndexId(index),
        build_id: BuildId(id),
        ..Default::default()
    }
}

/// Gives a collection an index and a segment with one build, all with the collection's number.
fn populate(tx: &mut IndexEditor<'_>, number: i64) -> Result<()> {
    let collection_id = CollectionId(number);
    tx.add_definition(definition_with(number, |info| info.collection_id = collection_id))?;
    tx.add_build(SegmentIndex { collection_id, ..build(number, number, number) })
}

fn finish(tx: &mut IndexEditor<'_>, id: i64, serialize_size: u64) -> Result<()> {
    tx.job(BuildId(id)).finish(Attempt(0), BuildOutput { serialize_size, ..Default::default() })
}

fn ids<'a>(builds: impl Iterator<Item = &'a SegmentIndex>) -> BTreeSet<i64> {
    builds.map(|build| build.build_id.0).collect()
}

fn index_ids<'a>(definitions: impl Iterator<Item = &'a FieldIndex>) -> BTreeSet<i64> {
    definitions.map(|definition| definition.index_info.index_id.0).collect()
}
