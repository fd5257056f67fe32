//! Which file holds which rows of which fields, in the inputs and in the outputs.
//!
//! Rows are numbered through all inputs in order. A field of storage version 1 and a column group
//! of version 2 are both a group: a list of files with the same fields.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use segmeta_binlog::Span;
use segmeta_model::{Binlog, FieldBinlog, FieldId, SegmentInfo, Timestamp};
use segmeta_segment::{LogKind, SegmentKey};

use crate::schema::{COLUMN_GROUPS, INSERT_LOGS, Schema};
use crate::spans::SplitFile;
use crate::{Error, Refusal, Result};

/// Sizes in the metadata are cut off here, so that their sums cannot overflow.
const MAX_FILE_BYTES: i64 = 1 << 36;

/// One insert log of an input, or one span of it.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) path: String,
    pub(crate) is_column_group: bool,
    pub(crate) slots: Vec<usize>,
    pub(crate) rows: Range<usize>,
    /// What it takes when decoded, which is also about the most that it takes when stored.
    pub(crate) bytes: usize,
    /// An import's commit time, which replaces that of each row.
    pub(crate) commit_time: Option<Timestamp>,
    pub(crate) span: Option<(Arc<SplitFile>, Span)>,
}

/// Fields that share their output files.
pub(crate) struct Group {
    pub(crate) id: FieldId,
    pub(crate) slots: Vec<usize>,
}

/// Fields that must be in memory together, because they share files in an input or the output.
pub(crate) struct Unit {
    pub(crate) slots: Vec<usize>,
    pub(crate) sources: Vec<Source>,
    pub(crate) bytes: usize,
    pub(crate) decides_order: bool,
    pub(crate) is_variable: bool,
}

pub(crate) struct Input {
    pub(crate) key: SegmentKey,
    pub(crate) rows: Range<usize>,
    /// Each delta log, and the deletes that its record counts.
    pub(crate) deltas: BTreeMap<String, i64>,
    /// The statistics that show which kind of bloom filter its Milvus writes.
    pub(crate) stats: Option<String>,
}

pub(crate) struct Layout {
    pub(crate) schema: Schema,
    pub(crate) inputs: Vec<Input>,
    pub(crate) units: Vec<Unit>,
    /// By rising id.
    pub(crate) groups: Vec<Group>,
    pub(crate) storage_version: i64,
    pub(crate) rows: usize,
    /// What the footers of the files that are read in spans take.
    pub(crate) footer_bytes: usize,
}

impl Layout {
    /// Column groups must list their fields.
    pub(crate) fn new(schema: Schema, segments: &[SegmentInfo]) -> Result<Self> {
        let (mut inputs, mut sources, mut rows) = (Vec::new(), Vec::new(), 0);
        for segment in segments {
            let end = u32::try_from(segment.num_of_rows).ok().and_then(|own| own.checked_add(rows));
            let end =
                end.ok_or(Error::InvalidJob("the inputs must have from 0 to 2^32 - 1 rows"))?;
            let range = rows as usize..end as usize;
            sources.extend(
                sources_of(&schema, segment, &range).map_err(|reason| reason.of(segment.id))?,
            );
            inputs.push(input(segment, range));
            rows = end;
        }
        let template = segments
            .first()
            .filter(|_| segments.iter().all(|segment| segment.storage_version == COLUMN_GROUPS));
        let groups = groups(&schema, template.map_or(&[], |segment| &segment.binlogs));
        Ok(Self {
            units: units(&schema, &sources, &groups, rows as usize),
            storage_version: template.map_or(INSERT_LOGS, |_| COLUMN_GROUPS),
            rows: rows as usize,
            footer_bytes: 0,
            schema,
            inputs,
            groups,
        })
    }
}

pub(crate) fn memory_size(log: &Binlog) -> usize {
    log.memory_size.max(log.log_size).clamp(0, MAX_FILE_BYTES) as usize
}

fn input(segment: &SegmentInfo, rows: Range<usize>) -> Input {
    let key = SegmentKey::of(segment);
    let path = |kind: LogKind, (field, log): (FieldId, &Binlog)| kind.path(key, field, log.log_id);
    let deltas =
        entries(&segment.deltalogs).map(|entry| (path(LogKind::Delta, entry), entry.1.entries_num));
    // Where the compound log exists, Milvus relies on no other.
    let stats =
        entries(&segment.statslogs).min_by_key(|(_, log)| (log.log_id.0 != 1, log.log_size));
    Input {
        key,
        rows,
        deltas: deltas.collect(),
        stats: stats.map(|entry| path(LogKind::Stats, entry)),
    }
}

pub(crate) fn entries(lists: &[FieldBinlog]) -> impl Iterator<Item = (FieldId, &Binlog)> {
    lists.iter().flat_map(|list| list.binlogs.iter().map(|log| (list.field_id, log)))
}

/// The files of a segment, once they are seen to cover each row of each field that needs it.
pub(crate) fn sources_of(
    schema: &Schema,
    segment: &SegmentInfo,
    rows: &Range<usize>,
) -> Result<Vec<Source>, Refusal> {
    let is_column_group = segment.storage_version == COLUMN_GROUPS;
    let mut lists: BTreeMap<_, (BTreeSet<usize>, BTreeMap<_, _>)> = BTreeMap::new();
    for list in &segment.binlogs {
        let (slots, logs) = lists.entry(list.field_id).or_default();
        let fields = if is_column_group {
            &list.child_fields[..]
        } else {
            std::slice::from_ref(&list.field_id)
        };
        slots.extend(fields.iter().filter_map(|field| schema.slot_of(*field)));
        // A log can be listed twice, and it is its id that gives its place.
        logs.extend(list.binlogs.iter().map(|log| (log.log_id, log)));
    }
    lists.retain(|_, (slots, logs)| !slots.is_empty() && !logs.is_empty());

    let miscount = |field, listed| Refusal::RowCount { field, rows: segment.num_of_rows, listed };
    let (mut sources, mut seen, mut starts) = (Vec::new(), BTreeSet::new(), Vec::new());
    for (id, (slots, logs)) in lists {
        if let Some(&twice) = slots.iter().find(|slot| !seen.insert(**slot)) {
            return Err(Refusal::AmbiguousField(schema.id(twice)));
        }
        let slots = Vec::from_iter(slots);
        let listed = logs.values().map(|log| log.entries_num).fold(0, i64::saturating_add);
        let may_be_short = slots.iter().all(|slot| schema.slots[*slot].may_be_absent());
        if logs.values().any(|log| log.entries_num < 0)
            || listed > segment.num_of_rows
            || (listed < segment.num_of_rows && !may_be_short)
        {
            return Err(miscount(id, listed));
        }
        // A field that was added later has only the last rows.
        let mut next = rows.end - listed as usize;
        starts.push((id, listed, next));
        let is_variable = slots.iter().any(|slot| schema.slots[*slot].is_variable());
        for log in logs.into_values() {
            let count = log.entries_num as usize;
            let fixed = count
                .saturating_mul(schema.fixed_bytes(slots.iter().copied()))
                .min(MAX_FILE_BYTES as usize);
            let bytes = if is_variable { fixed + memory_size(log) } else { fixed };
            sources.push(Source {
                path: LogKind::Insert.path(SegmentKey::of(segment), id, log.log_id),
                is_column_group,
                slots: slots.clone(),
                rows: next..next + count,
                // The file of a group can also hold fields that were dropped.
                bytes: if is_column_group { bytes.max(memory_size(log)) } else { bytes },
                commit_time: Some(segment.commit_timestamp).filter(|time| time.0 != 0),
                span: None,
            });
            next += count;
        }
    }
    // A short list that does not begin with a batch has lost a file, and would shift its values.
    let of_key = sources.iter().filter(|source| source.slots.contains(&schema.key));
    let bounds: BTreeSet<_> = of_key.map(|source| source.rows.end).chain([rows.start]).collect();
    let misplaced = starts.into_iter().find(|(_, _, start)| !bounds.contains(start));
    if let Some((id, listed, _)) = misplaced.filter(|_| !is_column_group) {
        return Err(miscount(id, listed));
    }
    let is_missing = |slot: &usize| !seen.contains(slot) && !schema.slots[*slot].may_be_absent();
    match (0..schema.slots.len()).find(is_missing) {
        Some(slot) if !rows.is_empty() => Err(miscount(schema.id(slot), 0)),
        _ => Ok(sources),
    }
}

/// The grouping of `template`, with each field that it lacks on its own.
fn groups(schema: &Schema, template: &[FieldBinlog]) -> Vec<Group> {
    let grouped = template.iter().flat_map(|list| {
        list.child_fields.iter().filter_map(|field| Some((list.field_id, schema.slot_of(*field)?)))
    });
    let (mut groups, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for (id, slot) in grouped.chain((0..schema.slots.len()).map(|slot| (schema.id(slot), slot))) {
        if seen.insert(slot) {
            groups.entry(id).or_default().push(slot);
        }
    }
    groups.into_iter().map(|(id, slots)| Group { id, slots }).collect()
}

fn units(schema: &Schema, sources: &[Source], groups: &[Group], rows: usize) -> Vec<Unit> {
    let mut labels: Vec<usize> = (0..schema.slots.len()).collect();
    let together =
        sources.iter().map(|source| &source.slots).chain(groups.iter().map(|group| &group.slots));
    for pair in together.flat_map(|slots| slots.windows(2)) {
        let (kept, replaced) = (labels[pair[0]], labels[pair[1]]);
        if kept != replaced {
            labels.iter_mut().filter(|label| **label == replaced).for_each(|label| *label = kept);
        }
    }
    let unit = |&label: &usize| {
        let slots: Vec<_> = (0..labels.len()).filter(|slot| labels[*slot] == label).collect();
        let sources: Vec<_> =
            sources.iter().filter(|source| labels[source.slots[0]] == label).cloned().collect();
        let filler = |&slot: &usize| {
            let listed: usize = sources
                .iter()
                .filter(|source| source.slots.contains(&slot))
                .map(|source| source.rows.len())
                .sum();
            let slot = &schema.slots[slot];
            (rows - listed)
                .saturating_mul(slot.fixed_bytes() + slot.default.as_ref().map_or(0, Vec::len))
        };
        Unit {
            bytes: sources
                .iter()
                .map(|source| source.bytes)
                .chain(slots.iter().map(filler))
                .fold(0, usize::saturating_add),
            decides_order: slots.iter().any(|slot| schema.decides_order(*slot)),
            is_variable: slots.iter().any(|slot| schema.slots[*slot].is_variable()),
            slots,
            sources,
        }
    };
    BTreeSet::from_iter(labels.iter().copied()).iter().map(unit).collect()
}
