//! How stored keys become the state.

use segmeta_model::{Channel, DecodeError, FieldBinlog, FieldId, SegmentInfo, Stored, keys};
use segmeta_store::{Change, Edit, Gauges, Loader, MetaStore, Scope};

use crate::key::Part;
use crate::loader::SegmentLoader;
use crate::logs::modernize;
use crate::packed::{self, LogTotals, PackedLogs, Place};
use crate::tree::{Class, Tally};
use crate::{LogKind, Logs, Segment, SegmentEditor, SegmentKey, SegmentMemory, SegmentMeta};

impl MetaStore for SegmentMeta {
    const NAME: &str = "segment";
    type Editor<'a> = SegmentEditor<'a>;
    type Change = Change<Segment>;
    type Memory = SegmentMemory;

    fn prefixes(scope: Scope) -> Vec<String> {
        let families = [keys::SEGMENT].into_iter().chain(LogKind::ALL.map(LogKind::prefix));
        families.map(|prefix| scope.within(prefix)).collect()
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        let (key, part) = SegmentKey::parse(key)?;
        let old = self.get(key.segment).filter(|segment| segment.key() == key);
        let logs = self.stored_logs(key);
        let mut frames = Vec::new();
        let (segment, logs) = match part {
            Part::Record => {
                let decode =
                    |value| decode_record(key, value, |channel| self.intern(channel), &mut frames);
                let segment = value.map(decode).transpose()?;
                if segment.is_some() && old.is_none() && self.get(key.segment).is_some() {
                    return Err(stored_twice(key));
                }
                (segment, logs.spliced(|place| !place.is_inline, &frames))
            }
            Part::Logs(kind, field) => {
                value.map(|value| decode_logs(key, kind, field, value, &mut frames)).transpose()?;
                (
                    old.cloned(),
                    logs.spliced(|place| place != Place { kind, is_inline: false, field }, &frames),
                )
            }
        };
        let had_record = old.is_some();
        self.orphans
            .set(key, Some(logs.clone()).filter(|logs| segment.is_none() && !logs.is_empty()));
        if had_record || segment.is_some() {
            self.set(key.segment, segment.map(|segment| segment.with_logs(logs)));
        }
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> SegmentEditor<'_> {
        SegmentEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Change<Segment>> {
        self.changes(earlier)
    }

    fn loader() -> Box<dyn Loader<Self>> {
        Box::<SegmentLoader>::default()
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        for (collection, Class { state, level, is_sorted }, Tally { usage, files }) in
            self.healthy().tallies().chain(self.dropped().tallies())
        {
            let (database, name) = gauges.collection_names(collection);
            let [database, collection, name, state_label]: [(_, &dyn ToString); _] = [
                ("db_name", &database),
                ("collection_id", &collection),
                ("collection_name", &name),
                ("segment_state", &state),
            ];
            let class = [state_label, ("segment_level", &level), ("segment_is_sorted", &is_sorted)];
            gauges.add("milvus_datacoord_segment_num", &class, usage.segments as f64);
            if state.is_healthy() {
                gauges.add(
                    "milvus_datacoord_stored_rows_num",
                    &[database, collection, name, state_label],
                    usage.rows as f64,
                );
                gauges.add(
                    "milvus_datacoord_stored_binlog_size",
                    &[database, collection, state_label],
                    usage.size as f64,
                );
                gauges.add(
                    "milvus_datacoord_segment_binlog_file_count",
                    &[collection],
                    files as f64,
                );
                gauges.add(
                    "milvus_datacoord_l0_delete_entries_num",
                    &[database, collection],
                    usage.level_zero_deletes as f64,
                );
            }
        }
    }
}

impl SegmentMeta {
    /// Every list that is stored under `key`, with or without a record.
    pub(crate) fn stored_logs(&self, key: SegmentKey) -> PackedLogs {
        let recorded =
            self.get(key.segment).filter(|segment| segment.key() == key).map(Segment::packed_logs);
        recorded.or_else(|| self.orphans.get(&key)).cloned().unwrap_or_default()
    }
}

/// Decodes a record, and appends the frames of any lists inside it to `frames`.
pub(crate) fn decode_record(
    key: SegmentKey,
    value: &[u8],
    intern: impl FnOnce(&Channel) -> Channel,
    frames: &mut Vec<u8>,
) -> Result<Segment, DecodeError> {
    let mut info = SegmentInfo::decode(value)?;
    if SegmentKey::of(&info) != key {
        return Err(DecodeError::new(format_args!(
            "the value belongs under {}",
            SegmentKey::of(&info).key_of(Part::Record)
        )));
    }
    let mut inline = Logs::take_from(&mut info).tidied();
    LogKind::ALL
        .into_iter()
        .try_for_each(|kind| inline[kind].iter_mut().try_for_each(modernize))?;
    inline.lists().for_each(|(kind, list)| packed::pack(key.segment, kind, true, list, frames));
    info.insert_channel = intern(&info.insert_channel);
    Ok(Segment::pack(info))
}

/// Decodes the value of a log key, appends its frame to `frames`, and returns its totals.
pub(crate) fn decode_logs(
    key: SegmentKey,
    kind: LogKind,
    field: FieldId,
    value: &[u8],
    frames: &mut Vec<u8>,
) -> Result<LogTotals, DecodeError> {
    let mut list = FieldBinlog::decode(value)?;
    // The field is part of the files' paths, except for delta logs.
    if list.field_id != field && kind != LogKind::Delta && !list.binlogs.is_empty() {
        return Err(DecodeError::new(format_args!(
            "the value lists the logs of field {}",
            list.field_id
        )));
    }
    list.field_id = field;
    modernize(&mut list)?;
    packed::pack(key.segment, kind, false, &list, frames);
    let mut totals = LogTotals::default();
    list.binlogs.iter().for_each(|log| totals.count(kind, log));
    Ok(totals)
}

pub(crate) fn stored_twice(key: SegmentKey) -> DecodeError {
    DecodeError::new(format_args!(
        "segment {} is also stored under another collection or partition",
        key.segment
    ))
}
