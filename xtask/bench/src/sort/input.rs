//! A flushed segment of shuffled rows, stored as Milvus stores it.

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_binlog::{Codec, Column, DeltaLog, Field, InsertLog, KeyType, Origin};
use segmeta_model::{
    Binlog, CollectionId, CollectionSchema, DataType, FieldBinlog, FieldId, FieldSchema,
    KeyValuePair, LogId, PartitionId, SegmentId, SegmentInfo, Timestamp,
};
use segmeta_segment::{LogKind, SegmentKey};
use segmeta_sort::Job;

const ROW_ID: FieldId = FieldId(0);
const TIME: FieldId = FieldId(1);
pub(super) const KEY: FieldId = FieldId(100);
pub(super) const VECTOR: FieldId = FieldId(101);

const BATCH_BYTES: usize = 64 << 20;
const TEXT_KEY_BYTES: usize = 32;
/// Ids and timestamps are as large as Milvus's.
const BASE: i64 = 450_000_000_000_000_000;

/// What the segment holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Recipe {
    pub(super) rows: usize,
    pub(super) dimensions: usize,
    pub(super) key: KeyType,
    /// Further columns of random integers below a million.
    pub(super) scalars: usize,
    pub(super) deleted: usize,
}

impl Recipe {
    pub(super) fn batch_rows(self) -> usize {
        let key = if self.key == KeyType::Int64 { 8 } else { TEXT_KEY_BYTES };
        BATCH_BYTES / (key + 4 * self.dimensions + 8 * (2 + self.scalars))
    }

    fn schema(self) -> CollectionSchema {
        let field = |id, data_type| FieldSchema::new(id, format!("field{id}"), data_type);
        let key = if self.key == KeyType::Int64 { DataType::Int64 } else { DataType::VarChar };
        let type_params = vec![KeyValuePair::new("dim", self.dimensions.to_string())];
        let mut fields = vec![
            field(ROW_ID, DataType::Int64),
            field(TIME, DataType::Int64),
            FieldSchema { is_primary_key: true, ..field(KEY, key) },
            FieldSchema { type_params, ..field(VECTOR, DataType::FloatVector) },
        ];
        let scalars = (VECTOR.0 + 1..).take(self.scalars);
        fields.extend(scalars.map(|id| field(FieldId(id), DataType::Int64)));
        CollectionSchema { fields, ..CollectionSchema::default() }
    }

    fn keys(self, numbers: &[i64]) -> Column {
        let text = |number: &i64| {
            Some(format!("{:032x}", fastrand::Rng::with_seed(*number as u64).u128(..)))
        };
        match self.key {
            KeyType::Int64 => Column::from_int64(numbers.iter().copied()),
            KeyType::VarChar => Column::from_values(self.key.shape(), numbers.iter().map(text)),
        }
    }

    /// The log of one field for the rows from `first`, whose keys are made from `numbers`.
    fn log(self, field: &Field, first: usize, numbers: &[i64]) -> Result<(Bytes, usize)> {
        let mut random = fastrand::Rng::with_seed(field.id().0 as u64);
        let rows = (first as i64..).take(numbers.len());
        let column = match field.id() {
            ROW_ID => Column::from_int64(rows.map(|row| BASE + row)),
            TIME => Column::from_int64(rows.map(|row| BASE + row / 1000)),
            KEY => self.keys(numbers),
            VECTOR => {
                let vector = |_| {
                    let floats = (0..self.dimensions).map(|_| random.f32().to_le_bytes());
                    Some(Vec::from_iter(floats).into_flattened())
                };
                Column::from_values(field.shape(), rows.map(vector))
            }
            _ => Column::from_int64(rows.map(|_| random.i64(0..1_000_000))),
        };
        let (mut file, order) = (Vec::new(), Vec::from_iter(0..numbers.len() as u32));
        let size = InsertLog::write(
            &mut file,
            &Origin::default(),
            field,
            &column,
            &order,
            Codec::Zstd(3),
        )?;
        Ok((file.into(), size))
    }
}

/// A stored segment.
pub(super) struct Input {
    pub(super) recipe: Recipe,
    pub(super) job: Job,
    /// The paths of its files, those of the vectors first.
    pub(super) paths: Vec<String>,
    /// The uncompressed size of its insert logs.
    pub(super) bytes: usize,
}

impl Input {
    pub(super) async fn write(recipe: Recipe, objects: &dyn ObjectStore) -> Result<Self> {
        let mut segment = SegmentInfo::growing(SegmentId(3), CollectionId(1), PartitionId(2), "c");
        segment.num_of_rows = recipe.rows as i64;
        let (key, schema) = (SegmentKey::of(&segment), recipe.schema());
        let mut numbers = Vec::from_iter((BASE..).take(recipe.rows));
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);

        let (mut files, mut bytes) = (Vec::new(), 0);
        for source in &schema.fields {
            let (field, mut logs) = (Field::new(source)?, Vec::new());
            let mut by_length = BTreeMap::new();
            for (batch, numbers) in numbers.chunks(recipe.batch_rows()).enumerate() {
                // Random values are compressed once and stored for every batch, which saves
                // most of the setting up and makes no reader's work any smaller.
                let (file, size) = match by_length.remove(&numbers.len()) {
                    Some(log) if field.id() >= VECTOR => log,
                    _ => recipe.log(&field, batch * recipe.batch_rows(), numbers)?,
                };
                by_length.insert(numbers.len(), (file.clone(), size));
                let id = LogId(1000 + batch as i64);
                logs.push(Binlog::new(id, numbers.len() as i64, size as i64));
                files.push((LogKind::Insert.path(key, field.id(), id), file));
                bytes += size;
            }
            segment.binlogs.push(FieldBinlog::new(field.id(), logs));
        }
        if recipe.deleted > 0 {
            fastrand::Rng::with_seed(2).shuffle(&mut numbers);
            let keys = recipe.keys(&numbers[..recipe.deleted]);
            let times = vec![Timestamp((BASE as usize + recipe.rows) as u64); recipe.deleted];
            let (mut file, id) = (Vec::new(), LogId(999));
            let size = DeltaLog { key_type: recipe.key, keys, times }
                .write(&mut file, &Origin::default())?;
            let log = Binlog::new(id, recipe.deleted as i64, size as i64);
            segment.deltalogs.push(FieldBinlog::new(ROW_ID, [log]));
            files.push((LogKind::Delta.path(key, ROW_ID, id), file.into()));
        }

        files.sort_by_key(|(_, file)| std::cmp::Reverse(file.len()));
        let mut paths = Vec::new();
        for (path, file) in files {
            objects.put(&path.as_str().into(), file.into()).await?;
            paths.push(path);
        }
        let job = Job { schema, inputs: vec![segment], ids: 10_000..100_000, ..Job::default() };
        Ok(Self { recipe, job, paths, bytes })
    }
}
