//! Where files other than logs lie, relative to the storage root.

use segmeta_model::{IndexStorePathVersion, PlanId, SegmentIndex, TaskId};
use segmeta_partition_stats::StatsGroup;
use segmeta_segment::Segment;

pub(crate) const INDEX_FILES: &str = "index_files";
pub(crate) const INDEX_FILES_BY_COLLECTION: &str = "index_v1";
pub(crate) const ANALYZE_FILES: &str = "analyze_stats";
pub(crate) const PARTITION_STATS_FILES: &str = "part_stats";
pub(crate) const TEXT_INDEX_FILES: &str = "text_log";
pub(crate) const JSON_INDEX_FILES: &str = "json_stats";
pub(crate) const OLD_JSON_INDEX_FILES: &str = "json_key_index_log";

/// The folder of all attempts at a build.
pub(crate) fn build_folder(build: &SegmentIndex) -> String {
    let SegmentIndex { collection_id, partition_id, segment_id, build_id, .. } = build;
    match build.index_store_path_version {
        IndexStorePathVersion::CollectionRooted => format!(
            "{INDEX_FILES_BY_COLLECTION}/{collection_id}/{partition_id}/{segment_id}/{build_id}"
        ),
        _ => format!("{INDEX_FILES}/{build_id}"),
    }
}

/// The files that a build lists.
pub(crate) fn build_files(build: &SegmentIndex) -> impl Iterator<Item = String> {
    let attempt = format!("{}/{}", build_folder(build), build.index_version);
    let folder = match build.index_store_path_version {
        IndexStorePathVersion::CollectionRooted => attempt,
        _ => format!("{attempt}/{}/{}", build.partition_id, build.segment_id),
    };
    build.index_file_keys.iter().map(move |name| format!("{folder}/{name}"))
}

/// The folder of all attempts at an analysis.
pub(crate) fn analyze_folder(task: TaskId) -> String {
    format!("{ANALYZE_FILES}/{task}")
}

pub(crate) fn partition_stats_file(group: &StatsGroup, version: PlanId) -> String {
    format!(
        "{PARTITION_STATS_FILES}/{}/{}/{}/{version}",
        group.collection, group.partition, group.channel
    )
}

/// The folders of a segment's text and JSON key indexes, in every layout.
pub(crate) fn field_index_folders(segment: &Segment) -> Vec<String> {
    let (info, key) = (segment.info(), segment.key());
    let text = info.text_stats_logs.iter().map(|(field, index)| {
        format!("{TEXT_INDEX_FILES}/{}/{}/{key}/{field}", index.build_id, index.version)
    });
    let json = info.json_key_stats.iter().flat_map(|(field, index)| {
        let roots = [
            format!("{JSON_INDEX_FILES}/{}", index.json_key_stats_data_format),
            OLD_JSON_INDEX_FILES.into(),
        ];
        roots.map(|root| format!("{root}/{}/{}/{key}/{field}", index.build_id, index.version))
    });
    text.chain(json).collect()
}
