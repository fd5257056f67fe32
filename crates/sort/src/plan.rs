//! Which segments can be sorted, judged by the metadata alone.

use segmeta_coordinator::MetaSnapshot;
use segmeta_model::{
    CollectionId, CollectionSchema, FieldId, IndexInfo, KeyValuePair, SegmentId, SegmentState,
};
use segmeta_segment::{LogKind, Segment};

use crate::Refusal;
use crate::layout::sources_of;
use crate::schema::{COLUMN_GROUPS, Schema, check_format};
use crate::task::is_ours;

/// What sorting every segment would do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    /// The segments to sort, by id.
    pub sortable: Vec<Candidate>,
    /// Every other segment that is not dropped, by id.
    pub refused: Vec<(SegmentId, Refusal)>,
}

/// A segment that can be sorted. Its output starts without any index.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The segment.
    pub segment: SegmentId,
    /// Its collection.
    pub collection: CollectionId,
    /// Its rows, deleted ones included.
    pub rows: i64,
    /// Its uncompressed size.
    pub bytes: i64,
    /// The indexes that Milvus will have to build for the output.
    pub indexes_to_rebuild: Vec<IndexInfo>,
    /// The fields whose text-match or JSON key indexes it will have to build too.
    pub field_stats_to_rebuild: Vec<FieldId>,
}

impl Plan {
    /// Judges every segment that is not dropped. It reads no file, so a sort can still fail.
    pub fn of(meta: &MetaSnapshot) -> Self {
        let mut plan = Self::default();
        for segment in meta.segments.iter().filter(|segment| segment.state().is_healthy()) {
            match Candidate::of(meta, segment) {
                Ok(candidate) => plan.sortable.push(candidate),
                Err(reason) => plan.refused.push((segment.id(), reason)),
            }
        }
        plan.sortable.sort_by_key(|candidate| candidate.segment);
        plan.refused.sort_by_key(|(segment, _)| *segment);
        plan
    }
}

impl Candidate {
    /// Judges one segment.
    pub fn of(meta: &MetaSnapshot, segment: &Segment) -> Result<Self, Refusal> {
        let schema = rewritable(meta, segment)?;
        if segment.is_sorted() {
            return Err(Refusal::AlreadySorted);
        }
        let json_keys = segment.info().json_key_stats;
        let with_stats = schema.fields.iter().filter(|field| {
            let matching = KeyValuePair::find(&field.type_params, "enable_match");
            matching.is_some_and(|text| text.eq_ignore_ascii_case("true"))
                || json_keys.contains_key(&field.field_id)
        });
        let indexes = meta.indexes.live_definitions(segment.collection());
        Ok(Self {
            segment: segment.id(),
            collection: segment.collection(),
            rows: segment.rows(),
            bytes: segment
                .files(LogKind::Insert)
                .iter()
                .map(|log| log.memory_size)
                .fold(0, i64::saturating_add),
            indexes_to_rebuild: indexes.map(|index| index.index_info.clone()).collect(),
            field_stats_to_rebuild: with_stats.map(|field| field.field_id).collect(),
        })
    }
}

/// The schema to rewrite `segment` by, with its collection's properties.
pub(crate) fn rewritable(
    meta: &MetaSnapshot,
    segment: &Segment,
) -> Result<CollectionSchema, Refusal> {
    let info = segment.full_info();
    if info.state != SegmentState::Flushed {
        return Err(Refusal::NotFlushed(info.state));
    }
    check_format(&info)?;
    if info.is_importing {
        return Err(Refusal::Importing);
    }
    // One of our own is either running or cleared by the next sort.
    if meta.compactions.holders(info.id).any(|task| !is_ours(task)) {
        return Err(Refusal::Held);
    }
    let collection =
        meta.collections.get(info.collection_id).filter(|collection| collection.is_live());
    let collection = collection.ok_or(Refusal::NoCollection)?;
    let mut schema = (**collection.schema()).clone();
    schema.properties.splice(..0, collection.properties().iter().cloned());
    let fields = Schema::new(&schema)?;
    if info.storage_version != COLUMN_GROUPS
        || info.binlogs.iter().all(|list| !list.child_fields.is_empty())
    {
        sources_of(&fields, &info, &(0..info.num_of_rows.max(0) as usize))?;
    }
    Ok(schema)
}
