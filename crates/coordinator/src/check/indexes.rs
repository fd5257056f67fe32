//! Index definitions and builds.

use segmeta_model::{IndexInfo, IndexState, SegmentIndex};

use super::{FindingKind as Kind, Findings, Subject};
use crate::MetaSnapshot;

pub(super) fn check(meta: &MetaSnapshot, findings: &mut Findings) {
    for definition in meta.indexes.definitions().filter(|definition| !definition.deleted) {
        check_definition(meta, &definition.index_info, findings);
    }
    for build in meta.indexes.builds() {
        check_build(meta, build, findings);
    }
    check_duplicates(meta, findings);
    for collection in meta.segments.healthy().collections() {
        let mut last = None;
        for (segment, _) in meta.missing_builds(collection) {
            if last.replace(segment.id()) != Some(segment.id()) {
                let kind = if segment.is_sorted() {
                    Kind::MissingBuild
                } else {
                    Kind::UnsortedWithoutBuild
                };
                findings.add(kind, collection, Subject::Segment(segment.id()));
            }
        }
    }
}

fn check_definition(meta: &MetaSnapshot, index: &IndexInfo, findings: &mut Findings) {
    let siblings = meta.indexes.live_definitions(index.collection_id).map(|it| &it.index_info);
    for older in siblings.filter(|other| other.index_id < index.index_id) {
        let kind = if older.index_name == index.index_name {
            Kind::DuplicateIndexName
        } else if older.overlaps(index) {
            Kind::DuplicateIndexField
        } else {
            continue;
        };
        let detail = format_args!("the other is index {}", older.index_id);
        findings.explain(kind, index.collection_id, Subject::Index(index.index_id), detail);
    }
}

/// Segment by segment, since asking for each build's rivals would cost the square of the indexes.
fn check_duplicates(meta: &MetaSnapshot, findings: &mut Findings) {
    let mut builds = Vec::new();
    for segment in meta.segments.iter() {
        builds.clear();
        builds.extend(meta.indexes.builds_by_segment(segment.id()).filter(|build| !build.deleted));
        builds.sort_unstable_by_key(|build| build.index_id);
        let groups = builds.chunk_by(|a, b| a.index_id == b.index_id);
        for build in groups.filter(|rivals| rivals.len() > 1).flatten() {
            let current = meta.indexes.current_build(segment.id(), build.index_id);
            if current.is_some_and(|current| current.build_id != build.build_id)
                && meta.indexes.is_definition_live(build.collection_id, build.index_id)
            {
                findings.add(
                    Kind::DuplicateBuild,
                    build.collection_id,
                    Subject::Build(build.build_id),
                );
            }
        }
    }
}

fn check_build(meta: &MetaSnapshot, build: &SegmentIndex, findings: &mut Findings) {
    let (collection, subject) = (build.collection_id, || Subject::Build(build.build_id));
    let Some(segment) = meta.segments.get(build.segment_id) else {
        return findings.add(Kind::BuildWithoutSegment, collection, subject());
    };
    if (segment.collection(), segment.partition()) != (collection, build.partition_id) {
        let detail = format_args!("the segment is {}", segment.key());
        findings.explain(Kind::BuildElsewhere, collection, subject(), detail);
    }
    if !meta.indexes.is_definition_live(collection, build.index_id) {
        return findings.add(Kind::BuildWithoutIndex, collection, subject());
    }
    if build.deleted {
        return;
    }
    if build.state == IndexState::Finished && build.index_file_keys.is_empty() {
        findings.add(Kind::BuildWithoutFiles, collection, subject());
    }
}
