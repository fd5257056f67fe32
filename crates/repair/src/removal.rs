//! Removes what an operator names.

use std::collections::BTreeSet;
use std::time::Duration;

use segmeta_coordinator::{Meta, MetaSnapshot, Subject, descendants, is_draft};
use segmeta_index::IndexMeta;
use segmeta_kv::Write;
use segmeta_model::{BuildId, MsgPosition, SegmentId, SegmentState, keys};
use segmeta_segment::{Segment, SegmentMeta};
use segmeta_store::{Order, Record, Result};

use crate::mend::sorted;
use crate::plan::{Draft, key_subject, undecodable_under};
use crate::{Action, Plan, RepairError};

/// The families whose paths start with `{collection}/{partition}/{segment}`.
const SEGMENT_FAMILIES: [&str; 6] = [
    keys::SEGMENT,
    keys::INSERT_LOG,
    keys::DELTA_LOG,
    keys::STATS_LOG,
    keys::BM25_LOG,
    keys::BUILD,
];
const NAMED: &str = "it was named";

impl Plan {
    /// Removes segments with all their keys and builds, undecodable and orphaned ones too.
    /// **Their rows are lost.**
    ///
    /// One that is ahead of its channel's checkpoint is only marked as dropped, or Milvus would
    /// replay its rows. A growing or sealed one counts as written up to the present.
    ///
    /// It refuses an unknown id, an input of an unfinished task, and a segment whose rows an
    /// ancestor could bring back; the error then says what else to name.
    pub fn remove_segments(meta: &Meta, ids: &[SegmentId]) -> crate::Result<Self> {
        let named = require_named("segment", ids)?;
        Self::draft(meta, |draft| {
            for &id in named.iter().copied() {
                match draft.base.segments.get(id) {
                    Some(segment) => remove_segment(draft, segment, &named)?,
                    None if remove_remains(draft, id)? => {}
                    None => return Err(Record::new("segment", id).not_found()),
                }
            }
            Ok(())
        })
    }

    /// Removes index builds, such as those whose files are lost, so that they are made again.
    pub fn remove_builds(meta: &Meta, ids: &[BuildId]) -> crate::Result<Self> {
        let named = require_named("build", ids)?;
        Self::draft(meta, |draft| {
            named.into_iter().try_for_each(|&id| {
                draft.base.indexes.require_build(id)?;
                remove_build(draft, id, NAMED)
            })
        })
    }

    /// Removes whole keys, written as a check prints them. It refuses any that is not undecodable.
    pub fn remove_undecodable(meta: &Meta, keys: &[String]) -> crate::Result<Self> {
        let named = require_named("key", keys)?;
        Self::draft(meta, |draft| {
            for name in named {
                let undecodable = draft.base.store.undecodable_keys();
                let found =
                    sorted(undecodable.filter(|key| String::from_utf8_lossy(key) == **name));
                if found.is_empty() {
                    return Err(
                        Record::new("key", name).invalid("it is not among the undecodable keys")
                    );
                }
                found.into_iter().try_for_each(|key| remove_key(draft, key, NAMED))?;
            }
            Ok(())
        })
    }
}

fn require_named<'a, T: Ord>(kind: &'static str, names: &'a [T]) -> crate::Result<BTreeSet<&'a T>> {
    if names.is_empty() {
        return Err(RepairError::NothingNamed(kind));
    }
    Ok(names.iter().collect())
}

fn remove_segment(
    draft: &mut Draft<'_, '_>,
    segment: &Segment,
    named: &BTreeSet<&SegmentId>,
) -> Result<()> {
    let (meta, id) = (draft.base, segment.id());
    if meta.store.is_held(id) {
        let compactions = meta.compactions.by_input(id).filter(|task| !task.state.has_ended());
        let task = (compactions.map(|task| format!("compaction {}", task.plan_id)).next())
            .unwrap_or_else(|| "stats task".into());
        return Err(Record::new("segment", id).conflict(format!(
            "the unfinished {task} is rewriting it; run the coordinator until that ends or times out"
        )));
    }
    require_no_revival(meta, segment, named)?;
    if !must_stay(meta, segment) {
        draft.tx.edit::<SegmentMeta>()?.remove(id)?;
        draft.note(Action::Remove, Subject::Segment(id), NAMED);
        remove_remains(draft, id)?;
    } else if segment.state() == SegmentState::Dropped {
        let reason =
            "it is dropped already, and must stay until its channel's checkpoint has passed it";
        return Err(Record::new("segment", id).conflict(reason));
    } else {
        if is_open(segment) {
            // Its record must go on saying so once it is dropped, to us and to Milvus's collector.
            let checkpoint = meta.channels.checkpoint(segment.channel()).map(|it| it.timestamp);
            let after = checkpoint.unwrap_or_default().plus(Duration::from_millis(1));
            draft.tx.edit::<SegmentMeta>()?.update(id, |info| {
                let fresh = || MsgPosition::new(segment.channel().clone(), [], after);
                let position = info.dml_position.get_or_insert_with(fresh);
                position.timestamp = position.timestamp.max(after).max(meta.taken_at.timestamp());
            })?;
        }
        draft.tx.edit::<SegmentMeta>()?.drop_segments(&[id])?;
        let reason = "it may have rows ahead of its channel's checkpoint, which without a record would be replayed";
        draft.note(Action::MarkDropped, Subject::Segment(id), reason);
    }
    Ok(())
}

fn must_stay(meta: &MetaSnapshot, segment: &Segment) -> bool {
    meta.could_be_replayed(segment)
        || (is_open(segment) && meta.channels.is_live(segment.channel()))
}

/// An open segment may have rows in the queue that no stored position shows, up to the present.
fn is_open(segment: &Segment) -> bool {
    matches!(segment.state(), SegmentState::Growing | SegmentState::Sealed)
}

/// Removes all but the record of a segment. Returns whether there was anything.
fn remove_remains(draft: &mut Draft<'_, '_>, id: SegmentId) -> Result<bool> {
    let meta = draft.base;
    let orphans: Vec<_> =
        meta.segments.orphan_logs().map(|(key, _)| key).filter(|key| key.segment == id).collect();
    for &key in &orphans {
        draft.tx.edit::<SegmentMeta>()?.remove_orphan_logs(key)?;
        draft.note(
            Action::Remove,
            Subject::Segment(id),
            "it was named, and has log keys without a record",
        );
    }
    let builds = sorted(meta.indexes.builds_by_segment(id).map(|build| build.build_id));
    builds.iter().try_for_each(|build| remove_build(draft, *build, "its segment is removed"))?;
    let unread = SEGMENT_FAMILIES.iter().flat_map(|prefix| undecodable_under(meta, prefix));
    let unread = sorted(unread.filter(|(_, path)| names_segment(path, id)).map(|(key, _)| key));
    unread.iter().try_for_each(|key| remove_key(draft, key, "its segment is removed"))?;
    Ok(orphans.len() + builds.len() + unread.len() > 0)
}

fn remove_build(draft: &mut Draft<'_, '_>, id: BuildId, reason: &'static str) -> Result<()> {
    draft.note(Action::Remove, Subject::Build(id), reason);
    draft.tx.edit::<IndexMeta>()?.remove_build(id)
}

fn remove_key(draft: &mut Draft<'_, '_>, key: &[u8], reason: &'static str) -> Result<()> {
    draft.note(Action::Remove, key_subject(key), reason);
    draft.tx.write_raw(Order::Removal, Write::delete(key))
}

/// Whether the path of a key in one of the [`SEGMENT_FAMILIES`] is of this segment.
pub(crate) fn names_segment(path: &[u8], id: SegmentId) -> bool {
    path.split(|byte| *byte == b'/').nth(2) == Some(id.to_string().as_bytes())
}

/// An ancestor holds the rows of `segment` too. It is served if it is live, or in place of an
/// unindexed relative: that would revive those rows, or double them beside the segment's children.
fn require_no_revival(
    meta: &MetaSnapshot,
    segment: &Segment,
    named: &BTreeSet<&SegmentId>,
) -> Result<()> {
    let segments = &meta.segments;
    let own = sorted(descendants(segments, [segment.id()]).into_iter().map(Segment::id));
    if is_draft(segment) && own.is_empty() {
        return Ok(());
    }
    let stays_live = |it: &Segment| it.state().is_healthy() && !named.contains(&it.id());
    let (mut seen, mut todo) = (BTreeSet::from([segment.id()]), segment.parents().to_vec());
    let mut risks = BTreeSet::new();
    while let Some(id) = todo.pop() {
        let Some(ancestor) = segments.get(id).filter(|_| seen.insert(id)) else { continue };
        todo.extend(ancestor.parents());
        let goes = named.contains(&id) && !must_stay(meta, ancestor);
        let can_stand_in = || {
            descendants(segments, [id])
                .into_iter()
                .any(|it| stays_live(it) && !own.contains(&it.id()))
        };
        if !goes && (stays_live(ancestor) || can_stand_in()) {
            risks.insert(id);
        }
    }
    if risks.is_empty() {
        return Ok(());
    }
    let risks: Vec<_> = risks.iter().map(SegmentId::to_string).collect();
    Err(Record::new("segment", segment.id()).conflict(format!(
        "its rows could be served again from its ancestors {}; name them too, once their \
         channel's checkpoint has passed them, or collect them first",
        risks.join(", ")
    )))
}
