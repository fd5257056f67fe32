//! Queries about builds.

use std::cmp::Reverse;

use segmeta_model::{BuildId, CollectionId, IndexId, IndexState, NodeId, SegmentId, SegmentIndex};
use segmeta_store::Result;

use crate::IndexMeta;
use crate::schema::BuildLookup;

/// Builds. Cancelled ones are included, unless a query says otherwise.
impl IndexMeta {
    /// The build with this id.
    pub fn build(&self, id: BuildId) -> Option<&SegmentIndex> {
        self.builds.get(&id)
    }

    /// The build with this id, or an error that names it.
    pub fn require_build(&self, id: BuildId) -> Result<&SegmentIndex> {
        self.builds.require(&id)
    }

    /// Every build.
    pub fn builds(&self) -> impl Iterator<Item = &SegmentIndex> {
        self.builds.iter()
    }

    /// The builds of a segment.
    pub fn builds_by_segment(&self, segment: SegmentId) -> impl Iterator<Item = &SegmentIndex> {
        self.builds.find(BuildLookup::Segment(segment))
    }

    /// The builds of a collection.
    pub fn builds_by_collection(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = &SegmentIndex> {
        self.builds.find(BuildLookup::Collection(collection))
    }

    /// The builds of a definition, which may itself be gone.
    pub fn builds_by_index(&self, index: IndexId) -> impl Iterator<Item = &SegmentIndex> {
        self.builds.find(BuildLookup::Index(index))
    }

    /// The uncancelled builds in a state.
    pub fn builds_by_state(&self, state: IndexState) -> impl Iterator<Item = &SegmentIndex> {
        self.builds.find(BuildLookup::State(state))
    }

    /// A collection's uncancelled builds that have not ended, also in states that this version
    /// does not know.
    pub fn unfinished_builds(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = &SegmentIndex> {
        self.builds.find(BuildLookup::Unfinished(collection))
    }

    /// The uncancelled builds that were last assigned to a worker, ended ones among them.
    pub fn builds_by_node(&self, node: NodeId) -> impl Iterator<Item = &SegmentIndex> {
        self.builds.find(BuildLookup::Node(node))
    }

    /// The uncancelled build that stands for an index on a segment.
    ///
    /// There can be several. Then a finished one comes first and a failed one last, and the highest
    /// id settles a tie.
    pub fn current_build(&self, segment: SegmentId, index: IndexId) -> Option<&SegmentIndex> {
        self.uncancelled_builds(segment).filter(|build| build.index_id == index).max_by_key(rank)
    }

    /// A segment's [`current_build`](Self::current_build) for each live definition that has one,
    /// in the order of their index ids.
    pub fn current_builds(
        &self,
        collection: CollectionId,
        segment: SegmentId,
    ) -> impl Iterator<Item = &SegmentIndex> {
        let is_live = |build: &&SegmentIndex| self.is_definition_live(collection, build.index_id);
        let mut builds = Vec::from_iter(self.uncancelled_builds(segment).filter(is_live));
        builds.sort_unstable_by_key(|build| (build.index_id, Reverse(rank(build))));
        builds.dedup_by_key(|build| build.index_id);
        builds.into_iter()
    }

    /// Whether no worker can be writing this build's files: it is finished, or there is no such
    /// build.
    pub fn files_are_settled(&self, id: BuildId) -> bool {
        self.build(id).is_none_or(|build| build.state == IndexState::Finished)
    }

    pub(crate) fn uncancelled_builds(
        &self,
        segment: SegmentId,
    ) -> impl Iterator<Item = &SegmentIndex> {
        self.builds_by_segment(segment).filter(|build| !build.deleted)
    }
}

fn rank(build: &&SegmentIndex) -> (u8, BuildId) {
    let stage = match build.state {
        IndexState::Finished => 3,
        IndexState::InProgress => 2,
        IndexState::Failed => 0,
        _ => 1,
    };
    (stage, build.build_id)
}
