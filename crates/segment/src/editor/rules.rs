//! What a written segment must satisfy. Loaded ones are taken as they are.

use foldhash::HashSet;
use segmeta_model::{MsgPosition, PartitionId, SegmentId, SegmentInfo, SegmentLevel, SegmentState};
use segmeta_store::Result;

use crate::{Logs, Segment, SegmentKey, SegmentMeta, record};

pub(super) fn check_new(segments: &SegmentMeta, info: &SegmentInfo) -> Result<()> {
    let invalid = |reason: &str| Err(record(info.id).invalid(reason));
    info.insert_channel.check()?;
    let spans_partitions = info.partition_id == PartitionId::ALL && info.level == SegmentLevel::L0;
    if info.id.0 <= 0
        || info.collection_id.0 <= 0
        || (info.partition_id.0 <= 0 && !spans_partitions)
    {
        return invalid(
            "its id, collection and partition must be positive; only level zero may span partitions",
        );
    }
    if !info.state.is_healthy() && info.state != SegmentState::Dropped {
        return invalid(&format!("it cannot start as {}", info.state));
    }
    let mut on_channel = [segments.healthy(), segments.dropped()]
        .into_iter()
        .filter_map(|tree| tree.groups_by_channel(&info.insert_channel).next());
    if let Some(other) = on_channel.find(|group| group.collection != info.collection_id) {
        return Err(record(info.id)
            .conflict(format!("its channel belongs to collection {}", other.collection)));
    }
    let mut parents = info.compaction_from.iter().filter_map(|id| segments.get(*id));
    if parents.any(|parent| {
        parent.partition() != info.partition_id || *parent.channel() != info.insert_channel
    }) {
        return invalid("a parent belongs to another partition or channel");
    }
    if descends_from_a_parent(segments, info) {
        return invalid("it would be its own ancestor");
    }
    check_fields(None, info)
}

/// A new id has descendants only if it was used, and collected, before.
fn descends_from_a_parent(segments: &SegmentMeta, info: &SegmentInfo) -> bool {
    let (mut seen, mut todo) = (HashSet::default(), vec![info.id]);
    while let Some(id) = todo.pop() {
        if info.compaction_from.contains(&id) {
            return true;
        }
        todo.extend(segments.children(id).map(Segment::id).filter(|child| seen.insert(*child)));
    }
    false
}

pub(super) fn check_change(old: &SegmentInfo, new: &SegmentInfo) -> Result<()> {
    use SegmentState as S;
    if SegmentKey::of(old) != SegmentKey::of(new)
        || old.insert_channel != new.insert_channel
        || old.compaction_from != new.compaction_from
    {
        return Err(record(old.id).invalid("its ids, channel and parents cannot change"));
    }
    let is_legal = match (old.state, new.state) {
        (from, S::Dropped) if from.is_healthy() => true,
        (S::Growing, S::Sealed)
        | (S::Growing | S::Sealed, S::Flushing)
        | (S::Growing | S::Sealed | S::Flushing | S::Importing, S::Flushed) => true,
        (from, to) => from == to,
    };
    if !is_legal {
        return Err(record(old.id).illegal(old.state, new.state));
    }
    if (old.level == SegmentLevel::L0) != (new.level == SegmentLevel::L0) {
        return Err(record(old.id).illegal(old.level, new.level));
    }
    let time = |info: &SegmentInfo| info.dml_position.as_ref().map(|position| position.timestamp);
    if time(new) < time(old) {
        return Err(record(old.id).conflict("its dml position cannot go back"));
    }
    check_fields(Some(old), new)
}

/// Refuses a fault unless the record had it when it was loaded.
fn check_fields(old: Option<&SegmentInfo>, new: &SegmentInfo) -> Result<()> {
    type Fault = (fn(&SegmentInfo) -> bool, &'static str);
    const FAULTS: &[Fault] = &[
        (|info| info.num_of_rows < 0 || info.max_row_num < 0, "a row count cannot be negative"),
        (
            |info| info.compacted && info.state != SegmentState::Dropped,
            "only a dropped segment can be marked as compacted",
        ),
        (
            |info| {
                [&info.binlogs, &info.statslogs, &info.deltalogs, &info.bm25_statslogs]
                    .iter()
                    .any(|lists| !lists.is_empty())
            },
            "logs are changed with add_logs or replace_logs",
        ),
    ];
    match FAULTS.iter().find(|(has, _)| has(new) && !old.is_some_and(has)) {
        Some((_, reason)) => Err(record(new.id).invalid(*reason)),
        None => Ok(()),
    }
}

/// Checks that the segment which `info` describes can take these lists.
pub(super) fn check_logs(old: Option<&Segment>, info: &SegmentInfo, logs: &Logs) -> Result<()> {
    if info.level == SegmentLevel::L0 && !logs.insert.is_empty() {
        return Err(record(info.id).invalid("level zero has no insert logs"));
    }
    if !info.manifest_path.is_empty() && info.stats.is_some() && !logs.is_empty() {
        return Err(
            record(info.id).invalid("its files are listed in its manifest, not in the metadata")
        );
    }
    if old.is_some_and(|old| !old.state().is_healthy()) {
        return Err(record(info.id).conflict("it is dropped, so its logs cannot change"));
    }
    Ok(())
}

pub(super) fn check_position(id: SegmentId, position: &MsgPosition) -> Result<()> {
    if position.is_seekable() {
        Ok(())
    } else {
        Err(record(id).invalid("a position needs a message id and a real timestamp"))
    }
}
