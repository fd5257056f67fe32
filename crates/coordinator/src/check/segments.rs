//! Segments, their lineage and what they belong to.

use foldhash::HashMap;
use segmeta_model::{SegmentId, SegmentLevel, SegmentState};
use segmeta_partition_stats::StatsGroup;
use segmeta_segment::{LogKind, Segment, SegmentMeta};

use super::{FindingKind as Kind, Findings, Subject};
use crate::MetaSnapshot;

pub(super) fn check(meta: &MetaSnapshot, findings: &mut Findings) {
    let mut cycles = CycleSearch::default();
    for segment in meta.segments.iter() {
        let mut flag = |kind, is_found| {
            if is_found {
                findings.add(kind, segment.collection(), Subject::Segment(segment.id()));
            }
        };
        check_record(segment, &mut flag);
        if segment.state().is_healthy() {
            check_healthy(meta, segment, &mut flag);
        }
        check_parents(&meta.segments, segment, findings);
        // Ids cannot fall all the way round a cycle, so most segments need no search.
        if segment.parents().iter().any(|parent| *parent >= segment.id()) {
            cycles.search(&meta.segments, segment, findings);
        }
    }
    for (key, _) in meta.segments.orphan_logs() {
        findings.add(Kind::OrphanLogs, key.collection, Subject::Segment(key.segment));
    }
}

fn check_record(segment: &Segment, flag: &mut impl FnMut(Kind, bool)) {
    let (state, is_level_zero) = (segment.state(), segment.level() == SegmentLevel::L0);
    let is_dropped = state == SegmentState::Dropped;
    flag(Kind::InvalidState, matches!(state, SegmentState::None | SegmentState::NotExist));
    flag(Kind::LevelZeroWithRows, is_level_zero && !segment.files(LogKind::Insert).is_empty());
    flag(Kind::CompactedNotDropped, segment.is_compacted() && !is_dropped);
    flag(Kind::DroppedWithoutTime, is_dropped && segment.dropped_at().0 == 0);
}

fn check_healthy(meta: &MetaSnapshot, segment: &Segment, flag: &mut impl FnMut(Kind, bool)) {
    let (collection, channel) = (segment.collection(), segment.channel());
    if segment.level() != SegmentLevel::L0 && !segment.has_manifest() {
        let needs_logs = segment.state() == SegmentState::Flushed && segment.rows() > 0;
        let has_logs = !segment.files(LogKind::Insert).is_empty();
        flag(Kind::FlushedWithoutLogs, needs_logs && !has_logs);
        let rows = segment.rows_in_logs().filter(|_| has_logs);
        flag(Kind::RowCountMismatch, rows.is_some_and(|rows| rows != segment.rows()));
    }
    let is_owned = meta.collections.is_partition_live(collection, segment.partition())
        && meta.collections.get(collection).is_some_and(|own| own.channels().contains(channel));
    flag(Kind::SegmentWithoutOwner, !is_owned);
    flag(Kind::SegmentInDroppedChannel, meta.channels.is_dropped(channel));

    let version = segment.info().partition_stats_version;
    if version.0 > 0 {
        let group = StatsGroup::new(collection, segment.partition(), channel.clone());
        flag(Kind::SegmentStatsGone, meta.partition_stats.get(&group, version).is_none());
    }
}

fn check_parents(segments: &SegmentMeta, child: &Segment, findings: &mut Findings) {
    let (collection, subject) = (child.collection(), || Subject::Segment(child.id()));
    let (mut any_collected, mut any_healthy) = (false, false);
    for parent in child.parents() {
        let Some(parent) = segments.get(*parent) else {
            any_collected = true;
            continue;
        };
        any_healthy |= parent.state().is_healthy();
        if (parent.collection(), parent.partition(), parent.channel())
            != (collection, child.partition(), child.channel())
        {
            let detail = format_args!("the parent is {} in {}", parent.key(), parent.channel());
            findings.explain(Kind::ParentElsewhere, collection, subject(), detail);
        }
    }
    if any_collected {
        findings.add(Kind::CollectedParent, collection, subject());
    }
    if any_healthy && child.state().is_healthy() {
        let kind = if child.is_invisible() {
            Kind::ParentOfInvisibleSegment
        } else {
            Kind::ParentNotDropped
        };
        findings.add(kind, collection, subject());
    }
}

/// A depth-first search through parents, which visits each segment once over all its starts.
#[derive(Default)]
struct CycleSearch {
    is_on_path: HashMap<SegmentId, bool>,
}

impl CycleSearch {
    fn search(&mut self, segments: &SegmentMeta, start: &Segment, findings: &mut Findings) {
        if self.is_on_path.contains_key(&start.id()) {
            return;
        }
        self.is_on_path.insert(start.id(), true);
        let mut path = vec![(start, start.parents().iter())];
        while let Some((child, parents)) = path.last_mut() {
            let Some(&id) = parents.next() else {
                self.is_on_path.insert(child.id(), false);
                path.pop();
                continue;
            };
            match (self.is_on_path.get(&id), segments.get(id)) {
                (Some(true), _) => findings.explain(
                    Kind::LineageCycle,
                    child.collection(),
                    Subject::Segment(child.id()),
                    format_args!("through its parent {id}"),
                ),
                (None, Some(parent)) => {
                    self.is_on_path.insert(id, true);
                    path.push((parent, parent.parents().iter()));
                }
                _ => {}
            }
        }
    }
}
