//! Delta logs, key statistics and BM25 statistics.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE;
use segmeta_binlog::{
    BloomKind, Bm25Stats, Column, DeltaLog, KeyStats, KeyType, Limits, Origin, Shape,
};
use segmeta_model::{FieldId, Timestamp};
use serde_json::{Value, json};

use crate::samples::*;

const KEYS: [&[u8]; 3] = [&1i64.to_le_bytes(), &(-1i64).to_le_bytes(), b"milvus"];

fn deletes(file: Vec<u8>) -> DeltaLog {
    DeltaLog::read("deletes", file.into(), Limits::default()).unwrap()
}

#[test]
fn all_three_forms_of_delta_log_read() {
    let times = vec![Timestamp(449_000_000_000_000_001), Timestamp(2)];
    let numbers =
        DeltaLog { key_type: KeyType::Int64, keys: Column::from_int64([i64::MAX, -7]), times };
    let keys = Column::from_values(Shape::Bytes, [Some("é<\""), Some("")]);
    let strings = DeltaLog { key_type: KeyType::VarChar, keys, ..numbers.clone() };
    let json = r#"{"pk":9223372036854775807,"ts":449000000000000001,"pkType":5}"#;
    assert_eq!(deletes(text_deletes(&[json, "-7,2"])), numbers);
    let json = [
        r#"{"pk":"é\u003c\"","ts":449000000000000001,"pkType":21}"#,
        r#"{"pk":"","ts":2,"pkType":21}"#,
    ];
    assert_eq!(deletes(text_deletes(&json)), strings);

    let columns: [ArrayRef; 2] = [
        Arc::new(Int64Array::from(vec![i64::MAX, -7])),
        Arc::new(StringArray::from(vec!["é<\"", ""])),
    ];
    for (keys, log) in columns.into_iter().zip([numbers, strings]) {
        let times = Arc::new(Int64Array::from(vec![449_000_000_000_000_001, 2]));
        let file = container(2, r#"{"version":"MULTI_FIELD"}"#, &[&parquet_of(vec![keys, times])]);
        assert_eq!(deletes(file), log);
        let mut file = Vec::new();
        log.write(&mut file, &Origin::default()).unwrap();
        assert_eq!((&file[45..53], int32_at(&file, 69)), (&[0xff; 8][..], 20));
        assert_eq!(deletes(file), log);
    }
}

pub(crate) fn stats_of(kind: BloomKind, capacity: usize, keys: &[&[u8]]) -> KeyStats {
    let mut stats = KeyStats::new(FieldId(100), KeyType::VarChar, kind, capacity);
    keys.iter().for_each(|key| stats.insert(key));
    stats
}

fn filter(kind: BloomKind, capacity: usize, keys: &[&[u8]]) -> Value {
    serde_json::from_slice::<Value>(&stats_of(kind, capacity, keys).encode()).unwrap()["bf"].take()
}

#[test]
fn whole_filters_equal_those_of_the_go_libraries() {
    assert_eq!(
        filter(BloomKind::Basic, 3, &KEYS),
        json!({"m": 44, "k": 11, "b": "AAAAAAAAACwAAASidTxUXw=="})
    );
    let block =
        "-4uaiIuHpcTqDoLTvpqKy68IbMiuibooiJGLLI582wqKnIq6gIqCiNRhuoqSUZWpj-beZEioiJCKqIicy-jOnA==";
    assert_eq!(filter(BloomKind::Blocked, 3, &KEYS), json!({"k": 119, "b": [block]}));
}

#[test]
fn filters_for_a_million_keys_set_the_bits_of_the_test_vectors() {
    let decode = |text: &Value| URL_SAFE.decode(text.as_str().unwrap()).unwrap();
    let basic = filter(BloomKind::Basic, 1_000_000, &KEYS);
    assert_eq!((&basic["m"], &basic["k"]), (&json!(14_377_588), &json!(10)));
    let bytes = decode(&basic["b"]);
    let bits = [
        [2136598, 9626652, 3090014, 5172051],
        [7563239, 8898882, 11334325, 4818126],
        [10372345, 8356452, 1942233, 11937720],
    ];
    for bit in bits.concat() {
        assert_eq!(bytes[8 + ((bit / 8) ^ 7)] >> (bit % 8) & 1, 1, "{bit}");
    }
    let blocked = filter(BloomKind::Blocked, 1_000_000, &KEYS);
    assert_eq!((blocked["b"].as_array().unwrap().len(), &blocked["k"]), (33_204, &json!(12)));
    for (block, bits) in
        [(13081, [99, 402, 195, 503]), (16273, [503, 11, 33, 58]), (24800, [299, 328, 359, 393])]
    {
        let bytes = decode(&blocked["b"][block]);
        assert!(bits.iter().all(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1), "{block}");
    }
}

#[test]
fn statistics_read_back_and_pass_their_keys_and_few_others() {
    for kind in [BloomKind::Basic, BloomKind::Blocked] {
        let empty = KeyStats::new(FieldId(100), KeyType::Int64, kind, 2000);
        let mut stats = empty.clone();
        (-1000..1000i64).for_each(|key| stats.insert(&(2 * key).to_le_bytes()));
        let passing = |odd: i64| {
            (-1000..1000).filter(|key| stats.may_contain(&(2 * key + odd).to_le_bytes())).count()
        };
        assert!(passing(0) == 2000 && passing(1) < 10);
        assert!(stats.encode().starts_with(br#"{"fieldID":100,"max":0,"min":0,"bfType":"#));
        assert!(stats.encode().ends_with(br#""pkType":5,"maxPk":1998,"minPk":-2000}"#));
        assert!(empty.encode().ends_with(br#""maxPk":null,"minPk":null}"#));
        let all = [stats, empty, stats_of(kind, 0, &[b"b", b"a"])];
        assert_eq!(KeyStats::read("single", &all[0].encode()).unwrap(), all[..1]);
        assert_eq!(KeyStats::read("compound", &KeyStats::encode_compound(&all)).unwrap(), all);
    }
}

#[test]
fn obsolete_bounds_hold_an_always_true_filter_in() {
    let stats =
        &KeyStats::read("old", br#"{"fieldID":100,"max":9,"min":3,"bfType":2}"#).unwrap()[0];
    assert_eq!(stats.bloom_kind(), None);
    assert_eq!(
        [2, 3, 9, 10i64].map(|key| stats.may_contain(&key.to_le_bytes())),
        [false, true, true, false]
    );
}

#[test]
fn bm25_statistics_count_rows_and_whole_tokens() {
    let pair = |token: u32, count: f32| [token.to_le_bytes(), count.to_le_bytes()].concat();
    let mut stats = Bm25Stats::default();
    stats.add_row(&[pair(3, 1.9), pair(7, 2.9)].concat()).unwrap();
    stats.add_row(&pair(7, 1.0)).unwrap();
    assert!(stats.add_row(&[0; 9]).is_err());
    stats.merge(&stats.clone());
    assert_eq!((stats.rows(), stats.tokens(), stats.rows_with(7)), (4, 8, 4));
    assert_eq!(stats.encode(), [0, 4, 0, 8, 0, 3, 2, 7, 4].map(i32::to_le_bytes).concat());
    assert_eq!(Bm25Stats::read("bm25", &stats.encode()).unwrap(), stats);
}
