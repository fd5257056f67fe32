//! From the inputs' files to columns.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use segmeta_binlog::{BloomKind, Column, ColumnGroup, DeltaLog, InsertLog, KeyStats, Limits};
use segmeta_model::SegmentInfo;
use segmeta_segment::{LogKind, SegmentKey};

use crate::layout::{Layout, Source, Unit};
use crate::schema::{COLUMN_GROUPS, Schema, Slot};
use crate::workers::{Transit, Workers};
use crate::{Error, Result};

/// Older records understate sizes, so a file may always unpack to this much.
const LEAST_LIMIT: usize = 256 << 20;

/// Whole fields, by slot.
pub(crate) type Columns = BTreeMap<usize, Arc<Column>>;

/// Consecutive rows of one field.
pub(crate) struct Piece {
    slot: usize,
    first: usize,
    column: Column,
}

/// The rows to keep, rising, or `None` for all. Those kept are numbered afresh from 0.
pub(crate) type Selection = Option<Arc<Vec<u32>>>;

/// Fills in the fields of the column groups whose records are too old to list them.
pub(crate) async fn name_children(workers: &Workers<'_>, segment: &mut SegmentInfo) -> Result<()> {
    let (key, is_grouped) = (SegmentKey::of(segment), segment.storage_version == COLUMN_GROUPS);
    for list in &mut segment.binlogs {
        let smallest = list.binlogs.iter().min_by_key(|log| log.entries_num);
        let Some(log) = smallest.filter(|_| is_grouped && list.child_fields.is_empty()) else {
            continue;
        };
        let path = LogKind::Insert.path(key, list.field_id, log.log_id);
        list.child_fields = workers.footer(&path).await?.fields().to_vec();
    }
    Ok(())
}

pub(crate) fn limits(expected_bytes: usize) -> Limits {
    Limits { bytes: expected_bytes.saturating_mul(4).max(LEAST_LIMIT), ..Limits::default() }
}

pub(crate) struct Loader<'a> {
    pub(crate) workers: &'a Workers<'a>,
    pub(crate) layout: &'a Arc<Layout>,
    pub(crate) transit: Transit,
}

impl Loader<'_> {
    /// The selected rows of every file of `units`.
    pub(crate) async fn pieces(
        &self,
        units: &[&Unit],
        selection: &Selection,
    ) -> Result<Vec<Piece>> {
        let mut loads = Vec::new();
        for source in units.iter().flat_map(|unit| &unit.sources) {
            let (selection, rows) = (selection.clone(), source.rows.clone());
            if selection.as_ref().is_some_and(|kept| places(kept, &rows).is_empty()) {
                continue;
            }
            let copies = 1 + usize::from(selection.is_some());
            loads.push(self.decoded(source, copies, move |piece| match &selection {
                Some(kept) => {
                    let places = places(kept, &rows);
                    let values = kept[places.clone()]
                        .iter()
                        .map(|row| piece.column.get(*row as usize - rows.start));
                    Piece {
                        slot: piece.slot,
                        first: places.start,
                        column: Column::from_values(piece.column.shape(), values),
                    }
                }
                None => piece,
            }));
        }
        Ok(try_join_all(loads).await?.into_iter().flatten().collect())
    }

    /// Joins pieces into columns of `rows` rows, in which the gaps have the field's default.
    pub(crate) async fn join(
        &self,
        units: &[&Unit],
        mut pieces: Vec<Piece>,
        rows: usize,
    ) -> Result<Columns> {
        let slots: Vec<usize> = units.iter().flat_map(|unit| unit.slots.iter().copied()).collect();
        let layout = self.layout.clone();
        let join = move || {
            pieces.sort_by_key(|piece| (piece.first, piece.column.len()));
            let empty = |slot: usize| Column::new(layout.schema.slots[slot].field.shape());
            let ends = slots.iter().map(|&slot| Piece { slot, first: rows, column: empty(slot) });
            let mut columns = BTreeMap::new();
            for Piece { slot, first, column } in pieces.into_iter().chain(ends) {
                let whole = columns.entry(slot).or_insert_with(|| empty(slot));
                let default = layout.schema.slots[slot].default.as_ref();
                let gap =
                    Column::from_values(whole.shape(), repeat_n(default, first - whole.len()));
                whole
                    .append(gap)
                    .and_then(|()| whole.append(column))
                    .expect("shapes are checked when decoding");
            }
            Ok(columns.into_iter().map(|(slot, column)| (slot, Arc::new(column))).collect())
        };
        self.workers.compute(join).await
    }

    /// The bytes in each row's values of variable width. Those not in `loaded` are read and dropped.
    pub(crate) async fn row_sizes(&self, loaded: &Columns) -> Result<Vec<u32>> {
        let layout = self.layout;
        let sizes = Arc::new(Mutex::new(vec![0; layout.rows]));
        for unit in layout.units.iter().filter(|unit| unit.is_variable) {
            if loaded.contains_key(&unit.slots[0]) {
                for slot in &unit.slots {
                    let (sizes, column) = (sizes.clone(), loaded[slot].clone());
                    let measure = move || {
                        add_sizes(&mut sizes.lock(), &column);
                        Ok(())
                    };
                    self.workers.compute(measure).await?;
                }
                continue;
            }
            let mut loads = Vec::new();
            for source in &unit.sources {
                let sizes = sizes.clone();
                loads.push(self.decoded(source, 2, move |piece| {
                    add_sizes(&mut sizes.lock()[piece.first..], &piece.column)
                }));
            }
            try_join_all(loads).await?;
            for slot in unit.slots.iter().filter(|slot| layout.schema.slots[**slot].is_variable()) {
                let default = layout.schema.slots[*slot].default.as_ref().map_or(0, Vec::len);
                let listed = unit.sources.iter().filter(|source| source.slots.contains(slot));
                let (mut sizes, mut next) = (sizes.lock(), 0);
                for rows in listed
                    .map(|source| source.rows.clone())
                    .chain(std::iter::once(layout.rows..layout.rows))
                {
                    sizes[next..rows.start].iter_mut().for_each(|size| grow(size, default));
                    next = rows.end;
                }
            }
        }
        Ok(std::mem::take(&mut *sizes.lock()))
    }

    /// The delta logs of each input.
    pub(crate) async fn deletes(&self) -> Result<Vec<Vec<DeltaLog>>> {
        let mut inputs = Vec::new();
        for input in &self.layout.inputs {
            inputs.push(try_join_all(Vec::from_iter(
                input.deltas.iter().map(|(path, listed)| self.delta_log(path, *listed)),
            )));
        }
        try_join_all(inputs).await
    }

    async fn delta_log(&self, path: &str, listed: i64) -> Result<DeltaLog> {
        let (_room, key_type) = (self.transit.admit(0).await?, self.layout.schema.key_type);
        let log = self
            .workers
            .read(path, |name, file| Ok(DeltaLog::read(name, file, Limits::default())?))
            .await?;
        let reason = match log.times.len() {
            1.. if log.key_type != key_type => "its keys are of another type".into(),
            // Rows would come back. Finding more does no harm, and a record may lack the count.
            found if (found as i64) < listed => format!("it has {found} deletes, not {listed}"),
            _ => return Ok(log),
        };
        Err(Error::Mismatch { file: path.into(), reason })
    }

    /// Every Milvus reads the basic filter, so the blocked one needs every input to show it.
    pub(crate) async fn bloom_kind(&self) -> Result<BloomKind> {
        for input in &self.layout.inputs {
            let Some(path) = &input.stats else { return Ok(BloomKind::Basic) };
            let is_blocked = |name: &str, file: Bytes| {
                let stats = KeyStats::read(name, &file)?;
                Ok(!stats.is_empty()
                    && stats.iter().all(|stats| stats.bloom_kind() == Some(BloomKind::Blocked)))
            };
            if !self.workers.read(path, is_blocked).await? {
                return Ok(BloomKind::Basic);
            }
        }
        Ok(BloomKind::Blocked)
    }

    /// Maps each piece of one file, while there is room for so many `copies` of it.
    async fn decoded<T: Send + 'static>(
        &self,
        source: &Source,
        copies: usize,
        map: impl Fn(Piece) -> T + Send + 'static,
    ) -> Result<Vec<T>> {
        let _room = self.transit.admit(source.bytes.saturating_mul(copies)).await?;
        let (layout, owned) = (self.layout.clone(), source.clone());
        let decode = move |_: &str, file| {
            Ok(decode(&layout.schema, &owned, file)?.into_iter().map(map).collect())
        };
        let receive = |download| self.transit.pool.receive(download, source.bytes);
        let range = source.span.as_ref().map(|(_, span)| span.stored.clone());
        self.workers.read_with(&source.path, range, receive, decode).await
    }
}

fn places(kept: &[u32], rows: &Range<usize>) -> Range<usize> {
    let place = |bound| kept.partition_point(|row| (*row as usize) < bound);
    place(rows.start)..place(rows.end)
}

fn add_sizes(sizes: &mut [u32], column: &Column) {
    if column.shape().width().is_none() {
        sizes
            .iter_mut()
            .zip(column.iter())
            .for_each(|(size, value)| grow(size, value.map_or(0, <[u8]>::len)));
    }
}

fn grow(size: &mut u32, bytes: usize) {
    *size = size.saturating_add(u32::try_from(bytes).unwrap_or(u32::MAX));
}

fn decode(schema: &Schema, source: &Source, file: Bytes) -> Result<Vec<Piece>> {
    let limits = Limits { rows: source.rows.len(), ..limits(source.bytes) };
    let mut columns = if let Some((split, span)) = &source.span {
        BTreeMap::from_iter(split.read(span, file)?.columns)
    } else if source.is_column_group {
        BTreeMap::from_iter(ColumnGroup::read(&source.path, file, limits)?.columns)
    } else {
        let log = InsertLog::read(&source.path, file, limits)?;
        BTreeMap::from([(log.field, log.column)])
    };
    let piece = |&slot: &usize| {
        let found = columns.remove(&schema.id(slot)).ok_or_else(|| "is missing".to_owned());
        let column =
            found.and_then(|column| conform(&schema.slots[slot], column, source.rows.len()));
        let mut column = column.map_err(|fault| Error::Mismatch {
            file: source.path.clone(),
            reason: format!("field {} {fault}", schema.id(slot)),
        })?;
        if let Some(time) = source.commit_time.filter(|_| slot == schema.time) {
            column = Column::from_int64(repeat_n(time.0 as i64, column.len()));
        }
        Ok(Piece { slot, first: source.rows.start, column })
    };
    source.slots.iter().map(piece).collect()
}

fn conform(slot: &Slot, column: Column, rows: usize) -> Result<Column, String> {
    let shape = slot.field.shape();
    match &slot.default {
        _ if column.len() != rows => Err(format!("has {} rows, not {rows}", column.len())),
        _ if column.shape() != shape => {
            Err(format!("is stored as {:?}, not {shape:?}", column.shape()))
        }
        _ if !column.has_nulls() => Ok(column),
        Some(default) => {
            Ok(Column::from_values(shape, column.iter().map(|value| value.or(Some(default)))))
        }
        None if slot.field.is_nullable() => Ok(column),
        None => Err("has nulls, and is not nullable".into()),
    }
}
