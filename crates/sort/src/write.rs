//! From columns to the outputs' files.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use segmeta_binlog::{
    BloomKind, Bm25Stats, Codec, Column, ColumnGroup, InsertLog, KeyStats, Origin,
};
use segmeta_coordinator::Output;
use segmeta_model::{Binlog, FieldBinlog, FieldId, LogId};
use segmeta_segment::{LogKind, SegmentKey};

use crate::Result;
use crate::buffers::file_capacity;
use crate::cut::{Batch, Cuts};
use crate::layout::Layout;
use crate::load::{Columns, Selection};
use crate::schema::{COLUMN_GROUPS, Slot};
use crate::workers::{Transit, Workers};

pub(crate) struct Writer<'a> {
    workers: &'a Workers<'a>,
    layout: &'a Arc<Layout>,
    pub(crate) cuts: Arc<Cuts>,
    codec: Codec,
    /// By segment, kind and field or group.
    written: Mutex<BTreeMap<(usize, LogKind, FieldId), Vec<Binlog>>>,
    /// By segment and field.
    bm25: Mutex<BTreeMap<(usize, FieldId), Bm25Stats>>,
}

/// All that a thread needs to encode one file.
struct File {
    layout: Arc<Layout>,
    cuts: Arc<Cuts>,
    group: usize,
    batch: usize,
    columns: Vec<Arc<Column>>,
    selection: Selection,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(
        workers: &'a Workers<'a>,
        layout: &'a Arc<Layout>,
        cuts: Cuts,
        codec: Codec,
    ) -> Self {
        let stats = layout.schema.stats_files();
        let filled = cuts.segments.iter().filter(|segment| !segment.places.is_empty()).count();
        let files = cuts.batches.len() * layout.groups.len() + filled * stats;
        workers.monitor.progress.send_modify(|progress| progress.files_to_write = files);
        Self {
            workers,
            layout,
            cuts: Arc::new(cuts),
            codec,
            written: Mutex::default(),
            bm25: Mutex::default(),
        }
    }

    /// Writes these `batches` of every group in `columns`, which hold the selected rows.
    pub(crate) async fn insert_logs(
        &self,
        columns: &Columns,
        selection: &Selection,
        batches: Range<usize>,
        transit: &Transit,
    ) -> Result<()> {
        let mut sizings = Vec::new();
        for (group, members) in self.layout.groups.iter().enumerate() {
            let Some(columns) = members
                .slots
                .iter()
                .map(|slot| columns.get(slot).cloned())
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            for batch in batches.clone() {
                let (layout, cuts) = (self.layout.clone(), self.cuts.clone());
                let file = File {
                    layout,
                    cuts,
                    group,
                    batch,
                    columns: columns.clone(),
                    selection: selection.clone(),
                };
                sizings.push(self.workers.compute(move || Ok((file.capacity(), file))));
            }
        }
        // The largest go first: like sizes can share buffers, and small files fill the last gaps.
        let mut files = try_join_all(sizings).await?;
        files.sort_by_key(|(capacity, _)| std::cmp::Reverse(*capacity));
        let mut writes = Vec::new();
        for (capacity, file) in files {
            writes.push(self.insert_log(file, capacity, transit));
        }
        try_join_all(writes).await.map(drop)
    }

    async fn insert_log(&self, file: File, capacity: usize, transit: &Transit) -> Result<()> {
        let _room = transit.admit(capacity).await?;
        let (segment, group, codec) =
            (self.cuts.batches[file.batch].segment, self.layout.groups[file.group].id, self.codec);
        let pool = transit.pool.clone();
        let encode = move || {
            let (mut buffer, rows) = (pool.take(capacity), file.rows());
            let log = file.encode(&mut buffer.bytes, &rows, codec)?;
            Ok((buffer, log, file.bm25(&rows)?))
        };
        let (buffer, log, bm25) = self.workers.compute(encode).await?;
        for (field, stats) in bm25 {
            self.bm25.lock().entry((segment, field)).or_default().merge(&stats);
        }
        self.put(segment, LogKind::Insert, group, log, Bytes::from_owner(buffer)).await
    }

    pub(crate) async fn key_stats(&self, keys: &Arc<Column>, kind: BloomKind) -> Result<()> {
        let schema = &self.layout.schema;
        let (field, key_type) = (schema.id(schema.key), schema.key_type);
        for (place, segment) in self.cuts.segments.iter().enumerate() {
            let (cuts, keys, places) = (self.cuts.clone(), keys.clone(), segment.places.clone());
            if places.is_empty() {
                continue;
            }
            let build = move || {
                let mut stats = KeyStats::new(field, key_type, kind, places.len());
                for key in cuts.order[places].iter().filter_map(|row| keys.get(*row as usize)) {
                    stats.insert(key);
                }
                Ok(stats.encode())
            };
            let file = self.workers.compute(build).await?;
            self.put_stats(place, LogKind::Stats, field, segment.stats, file).await?;
        }
        Ok(())
    }

    /// Writes the BM25 statistics, which need all insert logs, and describes the outputs.
    pub(crate) async fn finish(self) -> Result<Vec<Output>> {
        let mut ids: Vec<LogId> = self.cuts.segments.iter().map(|segment| segment.stats).collect();
        let bm25 = std::mem::take(&mut *self.bm25.lock());
        for ((segment, field), stats) in bm25 {
            ids[segment].0 += 1;
            self.put_stats(segment, LogKind::Bm25, field, ids[segment], stats.encode()).await?;
        }
        let storage_version = self.layout.storage_version;
        let mut outputs = Vec::from_iter(self.cuts.segments.iter().map(|segment| Output {
            id: segment.key.segment,
            rows: segment.places.len() as i64,
            is_sorted: true,
            storage_version,
            ..Output::default()
        }));
        for ((segment, kind, id), mut logs) in self.written.into_inner() {
            logs.sort_by_key(|log| log.log_id);
            let mut list = FieldBinlog::new(id, logs);
            if kind == LogKind::Insert && storage_version == COLUMN_GROUPS {
                let slots = self
                    .layout
                    .groups
                    .iter()
                    .filter(|group| group.id == id)
                    .flat_map(|group| &group.slots);
                list.child_fields = slots.map(|slot| self.layout.schema.id(*slot)).collect();
            }
            outputs[segment].logs[kind].push(list);
        }
        Ok(outputs)
    }

    async fn put_stats(
        &self,
        segment: usize,
        kind: LogKind,
        field: FieldId,
        id: LogId,
        file: Vec<u8>,
    ) -> Result<()> {
        let log =
            Binlog::new(id, self.cuts.segments[segment].places.len() as i64, file.len() as i64);
        self.put(segment, kind, field, log, file.into()).await
    }

    async fn put(
        &self,
        segment: usize,
        kind: LogKind,
        field: FieldId,
        mut log: Binlog,
        file: Bytes,
    ) -> Result<()> {
        let path = kind.path(self.cuts.segments[segment].key, field, log.log_id);
        log.log_size = self.workers.put(path, file).await?;
        self.written.lock().entry((segment, kind, field)).or_default().push(log);
        Ok(())
    }
}

impl File {
    fn batch(&self) -> &Batch {
        &self.cuts.batches[self.batch]
    }

    fn fields(&self) -> impl Iterator<Item = (&Slot, &Column)> {
        let slots = self.layout.groups[self.group]
            .slots
            .iter()
            .map(|slot| &self.layout.schema.slots[*slot]);
        slots.zip(self.columns.iter().map(Arc::as_ref))
    }

    /// Its rows in order, as its columns number them.
    fn rows(&self) -> Cow<'_, [u32]> {
        let rows = &self.cuts.order[self.batch().places.clone()];
        match &self.selection {
            Some(kept) => {
                rows.iter().map(|row| kept.partition_point(|other| other < row) as u32).collect()
            }
            None => rows.into(),
        }
    }

    fn capacity(&self) -> usize {
        let size = |(slot, column): (&Slot, &Column)| match slot.is_variable() {
            true => slot.field.memory_size(column, &self.rows()),
            false => slot.fixed_bytes() * self.batch().places.len(),
        };
        file_capacity(self.fields().map(size).sum())
    }

    fn encode(&self, out: &mut Vec<u8>, rows: &[u32], codec: Codec) -> Result<Binlog> {
        let (batch, schema) = (self.batch(), &self.layout.schema);
        let mut log = Binlog::new(LogId(batch.log.0 + self.group as i64), rows.len() as i64, 0);
        (log.timestamp_from, log.timestamp_to) = batch.times.clone().into_inner();
        let columns: Vec<_> = self.fields().map(|(slot, column)| (&slot.field, column)).collect();
        let memory_size = if self.layout.storage_version == COLUMN_GROUPS {
            for (field, column) in &columns {
                let is_null = |row: &&u32| column.get(**row as usize).is_none();
                let nulls =
                    if column.has_nulls() { rows.iter().filter(is_null).count() } else { 0 };
                log.field_null_counts.insert(field.id(), nulls as i64);
            }
            let ids = self
                .layout
                .groups
                .iter()
                .map(|group| group.slots.iter().map(|slot| schema.id(*slot)).collect());
            ColumnGroup::write(out, &columns, &ids.collect::<Vec<_>>(), rows, codec)?
        } else {
            let SegmentKey { collection, partition, segment } =
                self.cuts.segments[batch.segment].key;
            let origin = Origin { collection, partition, segment, times: batch.times.clone() };
            InsertLog::write(out, &origin, columns[0].0, columns[0].1, rows, codec)?
        };
        log.memory_size = memory_size as i64;
        Ok(log)
    }

    fn bm25(&self, rows: &[u32]) -> Result<Vec<(FieldId, Bm25Stats)>> {
        let count = |(slot, column): (&Slot, &Column)| {
            let mut stats = Bm25Stats::default();
            for row in rows {
                let counted = stats.add_row(column.get(*row as usize).unwrap_or_default());
                counted.map_err(|fault| segmeta_binlog::Error::Write {
                    field: slot.field.id(),
                    fault,
                })?;
            }
            Ok((slot.field.id(), stats))
        };
        self.fields().filter(|(slot, _)| slot.has_bm25).map(count).collect()
    }
}
