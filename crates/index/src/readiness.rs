//! How far a segment has been indexed.

use segmeta_model::{
    CollectionId, FieldId, FieldIndex, IndexId, IndexState, SegmentId, SegmentIndex,
};

use crate::IndexMeta;

/// Where one index stands on one segment. The first variant that applies is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness<'a> {
    /// The collection has no definition, not even a dropped one.
    NoDefinitions,
    /// The segment has no build of any index.
    NoBuilds,
    /// The index is not a live definition of the collection.
    NotLive,
    /// The segment has no build of this index.
    NoBuild,
    /// The [current build](IndexMeta::current_build).
    Build(&'a SegmentIndex),
}

impl Readiness<'_> {
    /// The state that Milvus reports for it.
    pub fn state(self) -> IndexState {
        match self {
            Self::NoDefinitions | Self::NotLive => IndexState::None,
            Self::NoBuilds | Self::NoBuild => IndexState::Unissued,
            Self::Build(build) => build.state,
        }
    }
}

/// Readiness. A cancelled build counts for nothing here, and two of one index count once.
impl IndexMeta {
    /// Where an index stands on a segment.
    pub fn readiness(
        &self,
        collection: CollectionId,
        segment: SegmentId,
        index: IndexId,
    ) -> Readiness<'_> {
        if self
            .live_definitions(collection)
            .chain(self.dropped_definitions(collection))
            .next()
            .is_none()
        {
            Readiness::NoDefinitions
        } else if !self.has_builds(segment) {
            Readiness::NoBuilds
        } else if !self.is_definition_live(collection, index) {
            Readiness::NotLive
        } else {
            self.current_build(segment, index).map_or(Readiness::NoBuild, Readiness::Build)
        }
    }

    /// Whether each of `fields` has a live definition with a finished build on the segment.
    ///
    /// A segment without builds is not indexed, even for no fields.
    pub fn is_indexed(
        &self,
        collection: CollectionId,
        segment: SegmentId,
        fields: &[FieldId],
    ) -> bool {
        self.has_builds(segment)
            && fields.iter().all(|&field| {
                self.definitions_by_field(collection, field)
                    .any(|definition| self.is_built(segment, definition))
            })
    }

    /// Whether every live definition has a finished build on the segment. True if none is live.
    pub fn is_fully_indexed(&self, collection: CollectionId, segment: SegmentId) -> bool {
        self.live_definitions(collection).all(|definition| self.is_built(segment, definition))
    }

    /// The live definitions for which the segment has no build, in whatever state.
    pub fn missing_builds(
        &self,
        collection: CollectionId,
        segment: SegmentId,
    ) -> impl Iterator<Item = &FieldIndex> {
        let built = Vec::from_iter(self.uncancelled_builds(segment).map(|build| build.index_id));
        self.live_definitions(collection)
            .filter(move |found| !built.contains(&found.index_info.index_id))
    }

    fn has_builds(&self, segment: SegmentId) -> bool {
        self.uncancelled_builds(segment).next().is_some()
    }

    fn is_built(&self, segment: SegmentId, definition: &FieldIndex) -> bool {
        self.current_build(segment, definition.index_info.index_id)
            .is_some_and(|build| build.state == IndexState::Finished)
    }
}
