//! Which segments need index builds, and how far an index has got.

use std::collections::{BTreeMap, BTreeSet};

use segmeta_collection::CollectionMeta;
use segmeta_index::IndexMeta;
use segmeta_model::{
    BuildId, CollectionId, FieldIndex, IndexId, IndexInfo, IndexState, SegmentId, SegmentIndex,
    SegmentLevel, SegmentState,
};
use segmeta_segment::Segment;
use segmeta_store::{Record, Result};

use crate::lineage::is_draft;
use crate::{Meta, MetaSnapshot};

/// Milvus searches a segment with fewer rows than this without an index.
const MIN_ROWS_TO_INDEX: i64 = 1024;

/// How far an index has got over the flushed segments of its collection.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct IndexProgress {
    /// `Failed` if any build has failed, else `Finished` if all are, else `InProgress`.
    pub state: IndexState,
    /// The rows of those segments.
    pub total_rows: i64,
    /// The rows of those with a finished build.
    pub indexed_rows: i64,
    /// The rows of those whose build is missing or has not ended.
    pub pending_rows: i64,
    /// Why a build has failed, if one has.
    pub fail_reason: Option<String>,
}

impl IndexProgress {
    fn add(&mut self, rows: i64, build: Option<&SegmentIndex>) {
        let add = |total: &mut i64| *total = total.saturating_add(rows);
        add(&mut self.total_rows);
        match build {
            Some(build) if build.state == IndexState::Finished => add(&mut self.indexed_rows),
            Some(build) if build.state == IndexState::Failed => {
                self.fail_reason = Some(build.fail_reason.clone());
                self.state = IndexState::Failed;
            }
            _ => {
                add(&mut self.pending_rows);
                if self.state == IndexState::Finished {
                    self.state = IndexState::InProgress;
                }
            }
        }
    }
}

impl Meta {
    /// Creates an index on a field of a live collection, and returns its id. The id in `request`
    /// is ignored. The same request again returns the same id.
    pub async fn create_index(&self, request: IndexInfo) -> Result<IndexId> {
        let index_info = IndexInfo { index_id: self.allocate_id().await?, ..request };
        let definition = FieldIndex {
            index_info,
            create_time: self.timestamp().await?,
            ..FieldIndex::default()
        };
        self.store()
            .commit(|tx| {
                let IndexInfo { collection_id, field_id, .. } = definition.index_info;
                let collection = tx.get::<CollectionMeta>()?.require(collection_id)?;
                if !collection.is_live() {
                    return Err(
                        Record::new("collection", collection_id).conflict("it is being dropped")
                    );
                }
                if collection.schema().all_fields().all(|field| field.field_id != field_id) {
                    return Err(Record::new("field", field_id).not_found());
                }
                tx.edit::<IndexMeta>()?.add_definition(definition)
            })
            .await
    }

    /// Adds the [missing builds](MetaSnapshot::missing_builds) of a collection, and returns them,
    /// ready to be [assigned](Self::assign_build).
    ///
    /// As in Milvus, a build that has failed is not missing, so one that cannot succeed is not run
    /// for ever. See [`retry_failed_builds`](Self::retry_failed_builds).
    pub async fn schedule_builds(&self, collection: CollectionId) -> Result<Vec<BuildId>> {
        let meta = self.snapshot();
        meta.collections.require(collection)?;
        let wanted = meta.missing_builds(collection).map(|(segment, index)| (segment.id(), index));
        self.replace_builds(&[], wanted.collect()).await
    }

    /// The same for some segments only, such as those that a flush or a compaction has just made.
    /// Those that are gone are passed over.
    pub async fn schedule_builds_for(&self, segments: &[SegmentId]) -> Result<Vec<BuildId>> {
        let meta = self.snapshot();
        let wanted = segments.iter().filter_map(|id| meta.segments.get(*id)).flat_map(|segment| {
            meta.missing_builds_of(segment).map(move |index| (segment.id(), index))
        });
        self.replace_builds(&[], wanted.collect()).await
    }

    /// Replaces the failed builds of a collection by new ones, and returns those. The failed ones
    /// become garbage, with any files that they left.
    pub async fn retry_failed_builds(&self, collection: CollectionId) -> Result<Vec<BuildId>> {
        let meta = self.snapshot();
        meta.collections.require(collection)?;
        let (failed, wanted): (Vec<_>, _) = meta
            .indexes
            .builds_by_state(IndexState::Failed)
            .filter(|build| build.collection_id == collection)
            .map(|build| (build.build_id, (build.segment_id, build.index_id)))
            .unzip();
        self.replace_builds(&failed, wanted).await
    }

    /// Cancels `old`, then adds each of `wanted` that is still missing.
    async fn replace_builds(
        &self,
        old: &[BuildId],
        mut wanted: Vec<(SegmentId, IndexId)>,
    ) -> Result<Vec<BuildId>> {
        wanted.sort_unstable();
        wanted.dedup();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let ids = self.allocate_ids(wanted.len()).await?;
        self.store()
            .commit(|tx| {
                for &id in old {
                    // Garbage collection may have come between.
                    if tx.get::<IndexMeta>()?.build(id).is_some() {
                        tx.edit::<IndexMeta>()?.cancel_build(id)?;
                    }
                }
                let meta = MetaSnapshot::within(tx)?;
                let mut added = Vec::new();
                for ((segment, index_id), build_id) in wanted.into_iter().zip(ids.map(BuildId)) {
                    let is_missing = |segment: &&Segment| {
                        meta.missing_builds_of(segment).any(|missing| missing == index_id)
                    };
                    let Some(segment) = meta.segments.get(segment).filter(is_missing) else {
                        continue;
                    };
                    tx.edit::<IndexMeta>()?.add_build(SegmentIndex {
                        collection_id: segment.collection(),
                        partition_id: segment.partition(),
                        segment_id: segment.id(),
                        num_rows: segment.rows(),
                        index_id,
                        build_id,
                        ..SegmentIndex::default()
                    })?;
                    added.push(build_id);
                }
                Ok(added)
            })
            .await
    }
}

impl MetaSnapshot {
    /// Each flushed segment of a collection, with each live index that has no build for it. A
    /// segment that waits to be sorted needs none, as its sorted copy will replace it.
    pub fn missing_builds(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = (&Segment, IndexId)> {
        self.segments
            .by_collection(collection)
            .flat_map(|segment| self.missing_builds_of(segment).map(move |index| (segment, index)))
    }

    fn missing_builds_of(&self, segment: &Segment) -> impl Iterator<Item = IndexId> {
        let is_result = || {
            self.compactions
                .holders(segment.id())
                .any(|task| task.result_segments.contains(&segment.id()))
        };
        let awaits_sort = segment.is_invisible() && !segment.is_sorted() && !is_result();
        let missing = (holds_flushed_rows(segment) && !awaits_sort)
            .then(|| self.indexes.missing_builds(segment.collection(), segment.id()));
        missing.into_iter().flatten().map(|definition| definition.index_info.index_id)
    }

    /// How far a live index has got. Unpublished outputs of a clustering do not count.
    pub fn index_progress(&self, index: IndexId) -> Result<IndexProgress> {
        let definition = self.indexes.definition(index).filter(|definition| !definition.deleted);
        definition
            .map(|definition| definition.index_info.collection_id)
            .and_then(|collection| self.index_progress_by_collection(collection).remove(&index))
            .ok_or_else(|| Record::new("index", index).not_found())
    }

    /// The same for each live index of a collection, at the cost of one.
    pub fn index_progress_by_collection(
        &self,
        collection: CollectionId,
    ) -> BTreeMap<IndexId, IndexProgress> {
        let done = || IndexProgress { state: IndexState::Finished, ..IndexProgress::default() };
        let live = self.indexes.live_definitions(collection);
        let mut all = BTreeMap::from_iter(live.map(|it| (it.index_info.index_id, done())));
        let counted = |segment: &&Segment| holds_flushed_rows(segment) && !is_draft(segment);
        for segment in self.segments.by_collection(collection).filter(counted) {
            let mut builds = self.indexes.current_builds(collection, segment.id()).peekable();
            for (index, progress) in &mut all {
                progress.add(segment.rows(), builds.next_if(|build| build.index_id == *index));
            }
        }
        all
    }

    /// The same for every live index.
    pub fn all_index_progress(&self) -> BTreeMap<IndexId, IndexProgress> {
        let indexed = self.indexes.definitions().map(|index| index.index_info.collection_id);
        let collections = BTreeSet::from_iter(indexed).into_iter();
        collections.flat_map(|collection| self.index_progress_by_collection(collection)).collect()
    }

    /// Whether a segment can be searched at full speed: it is small, or every live index on a
    /// vector field is built on it. In an unknown collection only small ones are.
    pub fn is_ready(&self, segment: &Segment) -> bool {
        let is_built = |index: &FieldIndex| {
            let build = self.indexes.current_build(segment.id(), index.index_info.index_id);
            build.is_some_and(|build| build.state == IndexState::Finished)
        };
        segment.rows() < MIN_ROWS_TO_INDEX
            || self.collections.get(segment.collection()).is_some_and(|collection| {
                let is_on_vectors = |index: &FieldIndex| {
                    collection
                        .schema()
                        .vector_fields()
                        .any(|field| field == index.index_info.field_id)
                };
                self.indexes
                    .live_definitions(collection.id())
                    .all(|index| is_built(index) || !is_on_vectors(index))
            })
    }
}

fn holds_flushed_rows(segment: &Segment) -> bool {
    segment.state() == SegmentState::Flushed && segment.level() != SegmentLevel::L0
}
