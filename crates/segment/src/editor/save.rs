//! The one path by which a changed segment becomes writes.

use std::collections::BTreeMap;

use segmeta_kv::Write;
use segmeta_model::{SegmentId, SegmentInfo, SegmentState, Stored, UnixNanos};
use segmeta_store::{Order, Result};

use super::{SegmentEditor, rules};
use crate::key::Part;
use crate::memory::Entry;
use crate::packed::PackedLogs;
use crate::tree::is_open;
use crate::{LogKind, Logs, Segment, SegmentKey, record};

impl SegmentEditor<'_> {
    /// Changes a segment's record and, if they are given, replaces its log lists by different ones.
    pub(super) fn rewrite(
        &mut self,
        id: SegmentId,
        logs: Option<Logs>,
        change: impl FnOnce(&mut SegmentInfo),
    ) -> Result<()> {
        let old = self.require(id)?.clone();
        let before = old.info();
        let mut info = before.clone();
        change(&mut info);
        if logs.is_none() && info == before {
            return Ok(());
        }
        rules::check_change(&before, &info)?;
        // The newest Milvus trusts these totals, and builds them again if they are missing.
        match (&logs, &mut info.stats) {
            (Some(_), Some(_)) if !old.lists_logs() => {}
            (Some(logs), Some(stats)) if logs.insert == old.logs().insert => logs.refresh(stats),
            (Some(_), stats) => *stats = None,
            (None, _) => {}
        }
        self.save(Some(&old), info, logs)
    }

    pub(super) fn save(
        &mut self,
        old: Option<&Segment>,
        mut info: SegmentInfo,
        logs: Option<Logs>,
    ) -> Result<()> {
        let (key, id) = (SegmentKey::of(&info), info.id);
        logs.as_ref().map(|logs| rules::check_logs(old, &info, logs)).transpose()?;
        let enters =
            |state: SegmentState| info.state == state && old.is_none_or(|old| old.state() != state);
        let (is_dropping, is_flushing) =
            (enters(SegmentState::Dropped), enters(SegmentState::Flushed));
        if is_dropping && info.dropped_at == UnixNanos(0) {
            info.dropped_at = self.0.now();
        }
        self.settle_allocations(&mut info)?;

        // The record is written without lists, so any that it held move to keys of their own.
        let has_inline =
            |old: &&Segment| old.packed_logs().frames().any(|frame| frame.place.is_inline);
        let inline = old.filter(has_inline);
        let logs = logs.or_else(|| inline.map(Segment::logs));
        let stored = self.stored_logs(key);
        let packed = logs.map(|logs| PackedLogs::from_logs(id, &logs));
        if info.manifest_path.is_empty() || info.stats.is_none() {
            info.num_of_rows =
                packed.as_ref().unwrap_or(&stored).rows(id).unwrap_or(info.num_of_rows);
        }

        let order = if is_dropping && old.is_some() { Order::Retirement } else { Order::Record };
        let mut writes =
            packed.as_ref().map(|packed| log_writes(key, &stored, packed)).unwrap_or_default();
        // New logs often leave the record as it is, as deletes do.
        if packed.is_none() || inline.is_some() || old.is_none_or(|old| old.info() != info) {
            writes.push((order, Write::put(key.key_of(Part::Record), info.encode())));
        }
        let segment = match (packed, old) {
            (None, Some(old)) => Segment::pack(info).with_logs_of(old),
            (packed, _) => Segment::pack(info).with_logs(packed.unwrap_or_default()),
        };
        // The logs and the allocations may have overruled all that the caller changed.
        if old == Some(&segment) {
            return Ok(());
        }
        if !is_open(&segment) {
            self.forget_activity(id);
        }
        if is_flushing && old.is_some() {
            let flushed = segment.clone();
            self.0.when_durable(move |_| record_file_counts(&flushed));
        }
        self.0.write_applied(writes, |segments| {
            segments.orphans.remove(&key);
            segments.set(id, Some(segment));
        });
        Ok(())
    }

    /// Deletes the record and the log keys under `key`, whichever there are.
    pub(super) fn erase(&mut self, key: SegmentKey) {
        let mut writes = log_writes(key, &self.stored_logs(key), &PackedLogs::default());
        let is_orphan = self.orphans.contains_key(&key);
        if !is_orphan {
            writes.push((Order::Removal, Write::delete(key.key_of(Part::Record))));
            self.forget_activity(key.segment);
        }
        self.0.write_applied(writes, |segments| match is_orphan {
            true => drop(segments.orphans.remove(&key)),
            false => segments.set(key.segment, None),
        });
    }

    /// Stores the latest expiry, and refuses to close a segment that rows may still be sent to.
    fn settle_allocations(&self, info: &mut SegmentInfo) -> Result<()> {
        let Some(Entry { activity, takes_rows, .. }) = self.0.memory().entries.get(&info.id) else {
            return Ok(());
        };
        takes_rows.set(takes_rows.get() && info.state == SegmentState::Growing);
        info.last_expire_time = info.last_expire_time.max(activity.last_expire_time);
        let covered = info.dml_position.as_ref().map(|position| position.timestamp);
        match activity.allocations.iter().find(|allocation| Some(allocation.expires) > covered) {
            Some(open) if info.state.is_flush_state() => {
                Err(record(info.id)
                    .not_ready(format!("it has rows allocated until {}", open.expires)))
            }
            _ => Ok(()),
        }
    }

    fn forget_activity(&mut self, id: SegmentId) {
        if let Some(entry) = self.0.memory().entries.get(&id) {
            entry.takes_rows.set(false);
            self.0.when_durable(move |memory| drop(memory.entries.swap_remove(&id)));
        }
    }
}

/// The writes that turn the keys of `stored` into those of `wanted`, which has no inline lists.
fn log_writes(key: SegmentKey, stored: &PackedLogs, wanted: &PackedLogs) -> Vec<(Order, Write)> {
    let keyed = stored.frames().filter(|frame| !frame.place.is_inline);
    let mut stale: BTreeMap<_, _> = keyed.map(|frame| (frame.place, frame)).collect();
    let mut writes = Vec::new();
    for frame in wanted.frames().filter(|frame| stale.remove(&frame.place) != Some(*frame)) {
        let part = Part::Logs(frame.place.kind, frame.place.field);
        writes.push((
            Order::Dependency,
            Write::put(key.key_of(part), frame.unpack(key.segment).encode()),
        ));
    }
    let deletes = stale
        .into_keys()
        .map(|place| Write::delete(key.key_of(Part::Logs(place.kind, place.field))));
    writes.extend(deletes.map(|delete| (Order::Cleanup, delete)));
    writes
}

fn record_file_counts(segment: &Segment) {
    for (kind, label) in [
        (LogKind::Insert, "insert_file"),
        (LogKind::Stats, "stat_file"),
        (LogKind::Delta, "delete_file"),
    ] {
        metrics::histogram!("milvus_flushed_segment_file_num", "segment_file_type" => label)
            .record(segment.files(kind).len() as f64);
    }
}
