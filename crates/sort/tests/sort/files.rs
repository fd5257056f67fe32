//! Segments written and read row by row.

use std::collections::BTreeMap;

use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_binlog::{
    Codec, Column, ColumnGroup, DeltaLog, Field, InsertLog, KeyType, Limits, Origin,
};
use segmeta_model::{
    Binlog, CollectionSchema, DataType, FieldBinlog, FieldId, FieldSchema, KeyValuePair, LogId,
    SegmentInfo, Timestamp,
};
use segmeta_segment::{LogKind, Logs, SegmentKey};

/// Values by field id. A null is absent.
pub(crate) type Row = BTreeMap<i64, Vec<u8>>;

pub(crate) const TIME: i64 = 1;
pub(crate) const KEY: i64 = 100;
pub(crate) const VECTOR: i64 = 101;

pub(crate) fn int(number: i64) -> Vec<u8> {
    number.to_le_bytes().into()
}

pub(crate) fn number(bytes: &[u8]) -> i64 {
    i64::from_le_bytes(bytes.try_into().unwrap())
}

pub(crate) fn field(id: i64, data_type: DataType) -> FieldSchema {
    FieldSchema::new(FieldId(id), format!("f{id}"), data_type)
}

pub(crate) fn schema(key: DataType, dimension: usize) -> CollectionSchema {
    let type_params = vec![KeyValuePair::new("dim", dimension.to_string())];
    let fields = vec![
        field(0, DataType::Int64),
        field(TIME, DataType::Int64),
        FieldSchema { is_primary_key: true, ..field(KEY, key) },
        FieldSchema { type_params, ..field(VECTOR, DataType::FloatVector) },
    ];
    CollectionSchema { fields, ..CollectionSchema::default() }
}

/// A row whose id and vector both tell `id`.
pub(crate) fn row(id: usize, key: Vec<u8>, time: i64, dimension: usize) -> Row {
    let vector = (id as f32).to_le_bytes().repeat(dimension);
    Row::from([(0, int(id as i64)), (TIME, int(time)), (KEY, key), (VECTOR, vector)])
}

/// Adds one batch of every field of `schema`, in the segment's storage version.
pub(crate) async fn add_batch(
    objects: &dyn ObjectStore,
    segment: &mut SegmentInfo,
    schema: &CollectionSchema,
    rows: &[Row],
) {
    // From 9, so that the ids' order as text is not their order as numbers.
    let id = LogId(9 + segment.binlogs.first().map_or(0, |list| list.binlogs.len()) as i64);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for source in &schema.fields {
        let (field, own) = (Field::new(source).unwrap(), source.field_id.0);
        let column = Column::from_values(field.shape(), rows.iter().map(|row| row.get(&own)));
        let is_shared = segment.storage_version == 2 && own <= VECTOR + 1 && own != VECTOR;
        groups.entry(FieldId(if is_shared { 0 } else { own })).or_default().push((field, column));
    }
    let ids = |members: &Vec<(Field, Column)>| {
        Vec::from_iter(members.iter().map(|(field, _)| field.id()))
    };
    let (all, order) =
        (Vec::from_iter(groups.values().map(ids)), Vec::from_iter(0..rows.len() as u32));
    for (&group, members) in &groups {
        let columns = Vec::from_iter(members.iter().map(|(field, column)| (field, column)));
        let (mut file, codec) = (Vec::new(), Codec::Zstd(1));
        let size = match segment.storage_version {
            2 => ColumnGroup::write(&mut file, &columns, &all, &order, codec),
            _ => InsertLog::write(
                &mut file,
                &Origin::default(),
                columns[0].0,
                columns[0].1,
                &order,
                codec,
            ),
        };
        let log = Binlog::new(id, rows.len() as i64, size.unwrap() as i64);
        let path = LogKind::Insert.path(SegmentKey::of(segment), group, id);
        objects.put(&path.into(), file.into()).await.unwrap();
        match segment.binlogs.iter_mut().find(|list| list.field_id == group) {
            Some(list) => list.binlogs.push(log),
            None => {
                let child_fields =
                    if segment.storage_version == 2 { ids(members) } else { Vec::new() };
                segment
                    .binlogs
                    .push(FieldBinlog { child_fields, ..FieldBinlog::new(group, [log]) });
            }
        }
    }
    segment.num_of_rows += rows.len() as i64;
}

pub(crate) async fn write_deletes(
    objects: &dyn ObjectStore,
    segment: SegmentKey,
    id: LogId,
    key_type: KeyType,
    deletes: &[(Vec<u8>, i64)],
) -> Logs {
    let keys = Column::from_values(key_type.shape(), deletes.iter().map(|(key, _)| Some(key)));
    let times = deletes.iter().map(|(_, time)| Timestamp(*time as u64)).collect();
    let mut file = Vec::new();
    DeltaLog { key_type, keys, times }.write(&mut file, &Origin::default()).unwrap();
    let log = Binlog::new(id, deletes.len() as i64, file.len() as i64);
    objects.put(&LogKind::Delta.path(segment, FieldId(0), id).into(), file.into()).await.unwrap();
    Logs::deltas([log])
}

pub(crate) async fn get(objects: &dyn ObjectStore, path: &str) -> bytes::Bytes {
    objects.get(&path.into()).await.unwrap().bytes().await.unwrap()
}

pub(crate) async fn read_rows(
    objects: &dyn ObjectStore,
    segment: SegmentKey,
    logs: &Logs,
    version: i64,
) -> Vec<Row> {
    let mut rows = Vec::new();
    for list in &logs.insert {
        let (mut files, mut first) = (list.binlogs.clone(), 0);
        files.sort_by_key(|log| log.log_id);
        for log in files {
            let path = LogKind::Insert.path(segment, list.field_id, log.log_id);
            let file = get(objects, &path).await;
            let columns = match version {
                2 => ColumnGroup::read(&path, file, Limits::default()).unwrap().columns,
                _ => vec![(
                    list.field_id,
                    InsertLog::read(&path, file, Limits::default()).unwrap().column,
                )],
            };
            for (field, column) in columns {
                assert_eq!(column.len() as i64, log.entries_num);
                rows.resize(rows.len().max(first + column.len()), Row::new());
                for (row, value) in rows[first..].iter_mut().zip(column.iter()) {
                    row.extend(value.map(|value| (field.0, value.to_vec())));
                }
            }
            first += log.entries_num as usize;
        }
    }
    rows
}
