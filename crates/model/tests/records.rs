//! The stored messages against what Milvus and its schema wrote.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use segmeta_model::*;
use serde::Serialize;
use serde_json::Value;

/// Field 999 with the bytes `future`, and field 1000 with the number 42.
const FUTURE_FIELDS: &[u8] = b"\xba\x3e\x06future\xc0\x3e\x2a";

/// Decodes a value, and gives its readable form and its new encoding.
type Codec = fn(&[u8]) -> Result<(Value, Vec<u8>), DecodeError>;

fn recode<M: Stored + Serialize + PartialEq + Debug>(
    bytes: &[u8],
) -> Result<(Value, Vec<u8>), DecodeError> {
    let message = M::decode(bytes)?;
    let encoded = message.encode();
    assert_eq!(M::decode(&encoded).as_ref(), Ok(&message));
    Ok((serde_json::to_value(&message).unwrap(), encoded))
}

const FAMILIES: &[(&str, Codec)] = &[
    (keys::SEGMENT, recode::<SegmentInfo>),
    (keys::INSERT_LOG, recode::<FieldBinlog>),
    (keys::DELTA_LOG, recode::<FieldBinlog>),
    (keys::STATS_LOG, recode::<FieldBinlog>),
    (keys::BM25_LOG, recode::<FieldBinlog>),
    (keys::CHECKPOINT, recode::<MsgPosition>),
    (keys::INDEX, recode::<FieldIndex>),
    (keys::BUILD, recode::<SegmentIndex>),
    (keys::COMPACTION_TASK, recode::<CompactionTask>),
    (keys::ANALYZE_TASK, recode::<AnalyzeTask>),
    (keys::STATS_TASK, recode::<StatsTask>),
    (keys::PARTITION_STATS, recode::<PartitionStatsInfo>),
    (keys::DATABASE, recode::<DatabaseInfo>),
    (keys::COLLECTION, recode::<CollectionInfo>),
    (keys::FIELD, recode::<FieldSchema>),
    (keys::PARTITION, recode::<PartitionInfo>),
];

fn json(file: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata").join(file);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The values of a data set that are messages, by key.
fn messages(set: &str) -> BTreeMap<String, (Codec, Vec<u8>)> {
    let bytes = |text: &Value| BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).unwrap();
    let message = |pair: &Value| {
        let (key, value) = (String::from_utf8(bytes(&pair["key"])).unwrap(), bytes(&pair["value"]));
        let relative = key.strip_prefix("by-dev/")?;
        let (_, codec) = FAMILIES.iter().find(|(prefix, _)| relative.starts_with(prefix))?;
        (value != keys::TOMBSTONE).then_some((key, (*codec, value)))
    };
    json(&format!("{set}/etcd.json"))["kvs"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(message)
        .collect()
}

/// Hides the difference between Milvus's field names and their snake_case forms.
fn with_plain_names(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(with_plain_names).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.to_lowercase().replace('_', ""), with_plain_names(field)))
            .collect(),
        _ => value.clone(),
    }
}

#[test]
fn modern_records_decode_as_the_schema_says_and_keep_unknown_fields() {
    let (mut messages, decoded) = (messages("modern-records"), json("modern-records/decoded.json"));
    let records = decoded.as_object().unwrap().iter();
    for (key, record) in records.filter(|(_, record)| record["message"].is_string()) {
        let (codec, stored) = messages.remove(key).expect(key);
        let (readable, encoded) = codec(&stored).expect(key);
        assert_eq!(with_plain_names(&readable), with_plain_names(&record["value"]), "{key}");
        assert_eq!(encoded.ends_with(FUTURE_FIELDS), record["unknown_fields"].is_array(), "{key}");
        // The entries of a map have no fixed order, so only the lengths must agree.
        assert_eq!(encoded.len(), stored.len(), "{key}");
    }
    assert!(messages.is_empty(), "not compared: {:?}", messages.keys());
}

#[test]
fn milvus_2_3_values_encode_to_the_same_bytes() {
    let messages = messages("milvus-2.3");
    assert!(messages.len() > 400);
    for (key, (codec, stored)) in messages {
        assert_eq!(codec(&stored).expect(&key).1, stored, "{key}");
    }
}

#[test]
fn unknown_enum_numbers_and_nested_fields_survive_an_update() {
    // The id, state 99, a start position with only unknown fields, and level -1.
    let stored = |id: u8| {
        let position = [&[0x4a, FUTURE_FIELDS.len() as u8], FUTURE_FIELDS].concat();
        [&[0x08, id, 0x30, 99][..], &position, &[0xa0, 0x01], &[0xff; 9], &[0x01], FUTURE_FIELDS]
            .concat()
    };
    let segment = SegmentInfo::decode(&stored(1)).unwrap();
    assert_eq!((segment.state, segment.level), (SegmentState(99), SegmentLevel(-1)));
    assert_eq!(serde_json::to_value(&segment).unwrap()["state"], 99);
    assert_eq!(SegmentInfo { id: SegmentId(2), ..segment }.encode(), stored(2));
}

#[test]
fn damaged_bytes_are_refused_or_decode_to_something_stable() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut accepted, mut refused) = (0, 0);
    for (codec, stored) in
        ["modern-records", "milvus-2.3"].map(messages).iter().flat_map(BTreeMap::values)
    {
        for _ in 0..40 {
            let mut bytes = stored.clone();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(..=bytes.len());
                match (rng.u8(..4), bytes.get_mut(at)) {
                    (0, _) => bytes.truncate(at),
                    (1, Some(byte)) => *byte ^= 1 << rng.u8(..8),
                    (2, _) => drop(bytes.splice(at..at, vec![0xff; rng.usize(1..12)])),
                    _ => bytes.insert(at, rng.u8(..)),
                }
            }
            match codec(&bytes) {
                Ok(_) => accepted += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
fn endless_nesting_is_refused() {
    // Each pair of bytes opens a group in field 999.
    assert!(SegmentInfo::decode(&b"\xbb\x3e".repeat(200_000)).is_err());
}
