//! What a written definition or build must satisfy. Loaded ones are taken as they are.

use segmeta_model::{FieldIndex, SegmentIndex};
use segmeta_store::{Result, Schema};

use crate::schema::{Builds, Definitions};

pub(crate) fn check_new_definition(definition: &FieldIndex) -> Result<()> {
    let info = &definition.index_info;
    let reason =
        if [info.index_id.0, info.collection_id.0, info.field_id.0].iter().any(|id| *id <= 0) {
            "its id, collection and field must be positive"
        } else if info.index_name.is_empty() {
            "it needs a name"
        } else if definition.deleted {
            "a new index cannot be deleted already"
        } else {
            return Ok(());
        };
    Err(Definitions::record(&info.index_id).invalid(reason))
}

pub(crate) fn check_new_build(build: &SegmentIndex) -> Result<()> {
    let SegmentIndex { build_id, index_id, collection_id, partition_id, segment_id, .. } = build;
    let ids = [build_id.0, index_id.0, collection_id.0, partition_id.0, segment_id.0];
    let reason = if ids.iter().any(|id| *id <= 0) {
        "its id, index, collection, partition and segment must be positive"
    } else if build.num_rows < 0 {
        "its row count cannot be negative"
    } else if build.deleted {
        "a new build cannot be cancelled already"
    } else {
        return Ok(());
    };
    Err(Builds::record(build_id).invalid(reason))
}
