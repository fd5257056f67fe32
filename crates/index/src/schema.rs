//! How definitions and builds are stored and indexed.

use segmeta_model::{
    BuildId, CollectionId, FieldIndex, IndexId, IndexState, NodeId, SegmentId, SegmentIndex,
    UnixNanos, keys,
};
use segmeta_store::{JobSchema, Life, Order, Schema};

/// The table of index definitions.
#[derive(Debug)]
pub(crate) struct Definitions;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DefinitionLookup {
    Live(CollectionId),
    Dropped(CollectionId),
    AnyDropped,
}

impl Schema for Definitions {
    type Row = FieldIndex;
    type Id = IndexId;
    type Lookup = DefinitionLookup;

    const KIND: &str = "index";
    const PREFIX: &str = keys::INDEX;

    fn id(definition: &FieldIndex) -> IndexId {
        definition.index_info.index_id
    }

    fn path(definition: &FieldIndex) -> String {
        format!("{}/{}", definition.index_info.collection_id, definition.index_info.index_id)
    }

    fn id_in(path: &str) -> Option<IndexId> {
        keys::ids(path).map(|[_, index]| IndexId(index))
    }

    fn lookups(definition: &FieldIndex) -> Vec<DefinitionLookup> {
        let collection = definition.index_info.collection_id;
        if definition.deleted {
            vec![DefinitionLookup::Dropped(collection), DefinitionLookup::AnyDropped]
        } else {
            vec![DefinitionLookup::Live(collection)]
        }
    }
}

/// The table of index builds.
#[derive(Debug)]
pub struct Builds;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BuildLookup {
    Segment(SegmentId),
    Collection(CollectionId),
    Index(IndexId),
    State(IndexState),
    Node(NodeId),
    Unfinished(CollectionId),
}

impl Schema for Builds {
    type Row = SegmentIndex;
    type Id = BuildId;
    type Lookup = BuildLookup;

    const KIND: &str = "index build";
    const PREFIX: &str = keys::BUILD;
    // After the segment and the definition that a build refers to.
    const ORDER: Order = Order::Conclusion;

    fn id(build: &SegmentIndex) -> BuildId {
        build.build_id
    }

    fn path(build: &SegmentIndex) -> String {
        let SegmentIndex { collection_id, partition_id, segment_id, build_id, .. } = build;
        format!("{collection_id}/{partition_id}/{segment_id}/{build_id}")
    }

    fn id_in(path: &str) -> Option<BuildId> {
        keys::ids(path).map(|[_, _, _, build]| BuildId(build))
    }

    fn lookups(build: &SegmentIndex) -> Vec<BuildLookup> {
        let always = [
            BuildLookup::Segment(build.segment_id),
            BuildLookup::Collection(build.collection_id),
            BuildLookup::Index(build.index_id),
        ];
        let state = (!build.deleted).then_some(BuildLookup::State(build.state));
        let has_node = !build.deleted && build.node_id.0 > 0;
        let node = has_node.then_some(BuildLookup::Node(build.node_id));
        let is_unfinished = !build.deleted && !build.state.has_ended();
        let unfinished = is_unfinished.then_some(BuildLookup::Unfinished(build.collection_id));
        always.into_iter().chain(state).chain(node).chain(unfinished).collect()
    }
}

/// What a worker reports of a finished build. One that needed no files reports the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BuildOutput {
    /// The names of its files.
    pub index_file_keys: Vec<String>,
    /// Its stored bytes.
    pub serialize_size: u64,
    /// Its bytes in memory.
    pub mem_size: u64,
    /// The version of the vector engine that built it.
    pub current_index_version: i32,
    /// The version of the scalar engine that built it.
    pub current_scalar_index_version: i32,
}

impl JobSchema for Builds {
    type Output = BuildOutput;

    fn life(build: &mut SegmentIndex) -> Life<'_> {
        let SegmentIndex { state, index_version, node_id, fail_reason, .. } = build;
        Life { state: &mut state.0, attempt: index_version, node: node_id, fail_reason }
    }

    fn record_output(build: &mut SegmentIndex, output: BuildOutput) {
        build.index_file_keys = output.index_file_keys;
        build.serialize_size = output.serialize_size;
        build.mem_size = output.mem_size;
        build.current_index_version = output.current_index_version;
        build.current_scalar_index_version = output.current_scalar_index_version;
    }

    fn record_end(build: &mut SegmentIndex, now: UnixNanos) {
        build.finished_time = now.seconds();
    }

    fn is_cancelled(build: &SegmentIndex) -> bool {
        build.deleted
    }
}
