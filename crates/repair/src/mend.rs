//! The findings that can be mended without a person's judgement.

use segmeta_coordinator::{FindingKind as Kind, Meta, MetaSnapshot, Severity, Subject, is_draft};
use segmeta_index::IndexMeta;
use segmeta_model::{SegmentIndex, keys};
use segmeta_partition_stats::PartitionStatsMeta;
use segmeta_segment::{Segment, SegmentMeta};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::Result;

use crate::plan::{Draft, undecodable_under};
use crate::removal::names_segment;
use crate::{Action, Plan, Unmended};

impl Plan {
    /// Mends what [`check`](MetaSnapshot::check) finds, where that can lose no row:
    ///
    /// - removes builds whose segment or index has no record, or that lie in the wrong place;
    /// - removes the older of two stats tasks, and pointers to partition stats that are gone;
    /// - drops a compacted segment whose children are live.
    ///
    /// Every other error and warning is left [unmended](Self::unmended), with the reason.
    pub fn mend(meta: &Meta) -> crate::Result<Self> {
        Self::draft(meta, |draft| {
            // Half a commit looks like damage, so the journal is settled first.
            if draft.base.store.conflicting_journal().is_empty() {
                mend_builds(draft)?;
                mend_stats(draft)?;
                mend_segments(draft)?;
            }
            let report = MetaSnapshot::of(&draft.tx.snapshot(), draft.base.taken_at)?.check();
            let grave = report.findings.into_iter().filter(|it| it.severity > Severity::Info);
            draft.unmended.extend(
                grave.map(|finding| Unmended { reason: why_unmended(finding.kind), finding }),
            );
            Ok(())
        })
    }
}

fn mend_builds(draft: &mut Draft<'_, '_>) -> Result<()> {
    let meta = draft.base;
    let faulty = meta.indexes.builds().filter_map(|it| Some((it.build_id, fault_of(meta, it)?)));
    for (id, reason) in sorted(faulty) {
        draft.tx.edit::<IndexMeta>()?.remove_build(id)?;
        draft.note(Action::Remove, Subject::Build(id), reason);
    }
    Ok(())
}

/// A record that did not decode is not gone, and one of Milvus's snapshots may still need a build.
fn fault_of(meta: &MetaSnapshot, build: &SegmentIndex) -> Option<&'static str> {
    if meta.garbage.is_pinned(build.collection_id) {
        return None;
    }
    let Some(segment) = meta.segments.get(build.segment_id) else {
        let mut unread = undecodable_under(meta, keys::SEGMENT);
        let is_unread = unread.any(|(_, path)| names_segment(path, build.segment_id));
        return (!is_unread).then_some("its segment has no record");
    };
    if (segment.collection(), segment.partition()) != (build.collection_id, build.partition_id) {
        return Some("its segment is in another collection or partition");
    }
    let is_gone = meta.indexes.definition(build.index_id).is_none()
        && undecodable_under(meta, keys::INDEX).next().is_none();
    is_gone.then_some("its index has no record")
}

fn mend_stats(draft: &mut Draft<'_, '_>) -> Result<()> {
    let meta = draft.base;
    let replaced = meta.stats_tasks.iter().filter(|task| {
        let newest = meta.stats_tasks.current(task.segment_id, task.sub_job_type);
        newest.is_some_and(|newest| newest.task_id != task.task_id)
    });
    for id in sorted(replaced.map(|task| task.task_id)) {
        draft.tx.edit::<StatsTaskMeta>()?.remove(id)?;
        draft.note(Action::Remove, Subject::StatsTask(id), "its segment has a newer one");
    }
    if undecodable_under(meta, keys::PARTITION_STATS).next().is_none() {
        let mut dangling: Vec<_> = meta.partition_stats.dangling().collect();
        dangling.sort_by_key(|(_, version)| *version);
        for (group, version) in dangling {
            draft.tx.edit::<PartitionStatsMeta>()?.clear_dangling(group)?;
            let reason = "they are named as current, but have no record";
            draft.note(Action::Remove, Subject::PartitionStats(version), reason);
        }
    }
    Ok(())
}

fn mend_segments(draft: &mut Draft<'_, '_>) -> Result<()> {
    let meta = draft.base;
    if !meta.is_complete() {
        return Ok(());
    }
    let replaced = meta.segments.healthy().iter().filter(|segment| is_replaced(meta, segment));
    for id in sorted(replaced.map(Segment::id)) {
        draft.tx.edit::<SegmentMeta>()?.drop_segments(&[id])?;
        draft.note(
            Action::MarkDropped,
            Subject::Segment(id),
            "it was compacted, and its children are live",
        );
    }
    Ok(())
}

/// Whether a compaction has retired `parent`, and all that it made is there to be served.
fn is_replaced(meta: &MetaSnapshot, parent: &Segment) -> bool {
    let takes_over = |child: &Segment| {
        child.state().is_flush_state()
            && !is_draft(child)
            && !child.is_compacted()
            && (child.lists_logs() || child.has_manifest())
            && (child.partition(), child.channel()) == (parent.partition(), parent.channel())
    };
    let children = || meta.segments.children(parent.id());
    parent.is_compacted()
        && !meta.store.is_held(parent.id())
        && children().next().is_some()
        && children().all(takes_over)
}

fn why_unmended(kind: Kind) -> &'static str {
    match kind {
        Kind::Undecodable => {
            "it may be the only record of live rows, so it is removed only by name"
        }
        Kind::ConflictingJournal => {
            "nothing can be written until the interrupted commit is given up"
        }
        Kind::LineageCycle
        | Kind::ParentElsewhere
        | Kind::InvalidState
        | Kind::LevelZeroWithRows => "the metadata does not show what the record should say",
        Kind::CompactedNotDropped | Kind::ParentNotDropped => {
            "it is not certain that the children hold all of the parent's rows"
        }
        Kind::DuplicateIndexName | Kind::DuplicateIndexField => {
            "only their user knows which to keep"
        }
        Kind::OrphanLogs => {
            "they may be the only record of live rows, so a repair removes them only by name"
        }
        Kind::FlushedWithoutLogs | Kind::RowCountMismatch => {
            "only the files can tell which side is right"
        }
        Kind::SegmentWithoutOwner | Kind::SegmentInDroppedChannel => {
            "its rows may still be wanted, so it is removed only by name"
        }
        Kind::BuildElsewhere | Kind::DuplicateStatsTask => {
            "a snapshot of Milvus's or an interrupted commit may need it"
        }
        Kind::ChannelWithoutCheckpoint
        | Kind::MissingBuild
        | Kind::CompactionInputGone
        | Kind::SharedCompactionInput => "a running coordinator settles it",
        _ => "no safe repair is known",
    }
}

/// Makes a plan independent of the order of the maps.
pub(crate) fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> std::collections::BTreeSet<T> {
    items.collect()
}
