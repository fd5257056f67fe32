//! The files of a real Milvus 2.3.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_binlog::{BloomKind, DeltaLog, KeyStats, Limits};
use segmeta_coordinator::Meta;
use segmeta_model::{CollectionId, DataType, SegmentState};
use segmeta_segment::{LogKind, Segment};
use segmeta_sort::{Monitor, Options, Plan, Sorter, open_folder};
use segmeta_testkit::{Fixture, Site};
use serde_json::{Value, json};

use crate::files::{Row, TIME, get, number, read_rows};

#[tokio::test]
async fn sorting_everything_keeps_what_milvus_answered() {
    let folder = tempfile::tempdir().unwrap();
    sort_and_compare(open_folder(&folder).unwrap()).await;
}

/// Copies the files into an empty store, sorts them there, and compares with Milvus's answers.
pub(crate) async fn sort_and_compare(objects: Arc<dyn ObjectStore>) {
    let original = open_folder(Fixture::MILVUS_2_3.path("files")).unwrap();
    for file in original.list(None).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = get(&*original, file.location.as_ref()).await;
        objects.put(&file.location, bytes.into()).await.unwrap();
    }
    let site = Site::memory();
    let kv = site.kv().await;
    Fixture::MILVUS_2_3.restore(&*kv).await;
    let meta = Meta::open(kv).await.unwrap();
    let file_errors = async || {
        meta.snapshot()
            .check_files(&*objects)
            .await
            .unwrap()
            .errors()
            .map(|found| found.count)
            .sum::<usize>()
    };
    let missing_index_files = file_errors().await;

    let plan = Plan::of(&meta.snapshot());
    assert_eq!((plan.sortable.len(), plan.refused.len()), (12, 2), "{:?}", plan.refused);
    assert!(plan.sortable.iter().any(|candidate| candidate.indexes_to_rebuild.len() == 2));
    let sorter = Sorter::new(objects.clone(), Options::default());
    for candidate in plan.sortable {
        sorter.sort(&meta, candidate.segment, &Monitor::new()).await.unwrap();
    }
    let snapshot = meta.snapshot();
    assert_eq!(snapshot.check().errors().count(), 0, "{:?}", snapshot.check());
    assert!(file_errors().await <= missing_index_files);
    assert_eq!((snapshot.compactions.iter().count(), Plan::of(&snapshot).sortable.len()), (0, 0));

    for expected in Fixture::MILVUS_2_3.json("expected.json")["collections"].as_array().unwrap() {
        let id = CollectionId(expected["id"].as_i64().unwrap());
        let schema = snapshot.collections.require(id).unwrap().schema();
        let key = schema.primary_key().unwrap();
        let key_of = |row: &Row| shown(key.data_type, &row[&key.field_id.0]).unwrap();
        let mut rows = BTreeMap::new();
        for segment in
            snapshot.segments.by_collection(id).filter(|segment| segment.state().is_healthy())
        {
            let own = live_rows(&*objects, segment, key.field_id.0).await;
            if segment.state() == SegmentState::Flushed {
                assert!(
                    own.iter()
                        .map(key_of)
                        .is_sorted_by_key(|key| (key.as_i64(), key.as_str().map(String::from)))
                );
                assert!(segment.files(LogKind::Delta).is_empty());
                let path = segment
                    .logs()
                    .paths(segment.key())
                    .find(|file| file.0 == LogKind::Stats)
                    .unwrap()
                    .1;
                let stats = KeyStats::read(&path, &get(&*objects, &path).await).unwrap();
                assert_eq!(stats[0].bloom_kind(), Some(BloomKind::Basic));
            }
            for row in own {
                assert_eq!(rows.insert(key_of(&row).to_string(), row), None, "a row is doubled");
            }
        }
        let mut keys = Vec::from_iter(
            expected["primary_keys"].as_array().unwrap().iter().map(Value::to_string),
        );
        keys.sort();
        assert!(rows.keys().eq(&keys));
        for sample in expected["sample_rows"].as_array().unwrap() {
            let row = &rows[&sample[&key.name].to_string()];
            for field in schema.fields.iter().filter(|field| !sample[&field.name].is_null()) {
                let (stored, wanted) = (&row[&field.field_id.0], &sample[&field.name]);
                match shown(field.data_type, stored) {
                    Some(value) => {
                        assert!(is_close(&value, wanted), "{}: {value} {wanted}", field.name)
                    }
                    None => assert!(
                        wanted
                            .as_array()
                            .unwrap()
                            .iter()
                            .filter_map(Value::as_str)
                            .all(|text| String::from_utf8_lossy(stored).contains(text))
                    ),
                }
            }
        }
    }
}

/// Growing segments are not sorted, so their deletes are still to apply.
async fn live_rows(objects: &dyn ObjectStore, segment: &Segment, key: i64) -> Vec<Row> {
    let logs = segment.logs();
    let mut rows = read_rows(objects, segment.key(), &logs, 0).await;
    for (_, path, _) in logs.paths(segment.key()).filter(|file| file.0 == LogKind::Delta) {
        let log = DeltaLog::read(&path, get(objects, &path).await, Limits::default()).unwrap();
        for (deleted, time) in log.keys.iter().zip(log.times.iter()) {
            rows.retain(|row| deleted != Some(&row[&key]) || number(&row[&TIME]) as u64 >= time.0);
        }
    }
    rows
}

/// A value as Milvus's API shows it; `None` for an array, which is a protobuf message.
fn shown(data_type: DataType, bytes: &[u8]) -> Option<Value> {
    let float = |bytes: &[u8]| json!(f64::from(f32::from_le_bytes(bytes.try_into().unwrap())));
    Some(match data_type {
        DataType::Bool => json!(bytes == [1]),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => {
            json!(i32::from_le_bytes(bytes.try_into().unwrap()))
        }
        DataType::Int64 => json!(number(bytes)),
        DataType::Float => float(bytes),
        DataType::Double => json!(f64::from_bits(number(bytes) as u64)),
        DataType::VarChar => json!(str::from_utf8(bytes).unwrap()),
        DataType::Json => serde_json::from_slice(bytes).unwrap(),
        DataType::FloatVector => bytes.chunks(4).map(float).collect(),
        DataType::BinaryVector => {
            json!([String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))])
        }
        _ => return None,
    })
}

/// Parsing JSON can be off in a float's last bit.
fn is_close(one: &Value, other: &Value) -> bool {
    let floats = one.as_f64().zip(other.as_f64()).filter(|_| one.is_f64());
    one == other || floats.is_some_and(|(one, other)| (one - other).abs() <= one.abs() * 1e-15)
}
