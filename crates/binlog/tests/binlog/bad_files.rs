//! A bad file gives an error that names it.

use segmeta_binlog::{
    BloomKind, Bm25Stats, Codec, Column, ColumnGroup, DeltaLog, Error, InsertLog, KeyStats, Limits,
};
use segmeta_model::DataType;

use crate::samples::*;
use crate::small_logs::stats_of;

pub(crate) type Parser = fn(&[u8]) -> Result<(), Error>;

const LIMITS: Limits = Limits { rows: 10_000, bytes: 1 << 20 };
pub(crate) const INSERT: Parser =
    |file| InsertLog::read("a/7", file.to_vec().into(), LIMITS).map(drop);
pub(crate) const GROUP: Parser =
    |file| ColumnGroup::read("a/7", file.to_vec().into(), LIMITS).map(drop);
pub(crate) const DELTA: Parser =
    |file| DeltaLog::read("a/7", file.to_vec().into(), LIMITS).map(drop);
pub(crate) const BM25: Parser = |file| Bm25Stats::read("a/7", file).map(drop);
pub(crate) const STATS: Parser = |file| {
    KeyStats::read("a/7", file)
        .map(|all| all.into_iter().for_each(|mut stats| stats.insert(b"eight by")))
};

#[track_caller]
fn assert_refused(parse: Parser, file: &[u8], reason: &str) {
    let message = parse(file).unwrap_err().to_string();
    assert!(message.contains("\"a/7\"") && message.contains(reason), "{message}");
}

fn numbers(rows: i64) -> Vec<u8> {
    v1(&field(DataType::Int64, false), &Column::from_int64(0..rows), Codec::Uncompressed)
}

#[test]
fn truncation_at_any_length_is_noticed() {
    let text = field(DataType::VarChar, true);
    for (parse, file) in [
        (INSERT, numbers(9)),
        (GROUP, v2(&text, &values(&text, 9), Codec::Zstd(3))),
        (DELTA, text_deletes(&["1,2"])),
        (STATS, stats_of(BloomKind::Blocked, 1, &[b"a"]).encode()),
        (BM25, Bm25Stats::default().encode()),
    ] {
        parse(&file).unwrap();
        (0..file.len()).for_each(|length| assert_refused(parse, &file[..length], ""));
    }
}

#[test]
fn wrong_magic_and_lying_lengths_are_noticed() {
    let file = numbers(9);
    let extras = int32_at(&file, 81);
    for offset in [0, 13, 81, 94 + extras, 118 + extras, file.len() - 8, file.len() - 4] {
        for lie in [0, 16, 1 << 20, i32::MAX, -1] {
            let mut file = file.clone();
            file[offset..offset + 4].copy_from_slice(&lie.to_le_bytes());
            assert_refused(INSERT, &file, "");
        }
    }
    assert_refused(DELTA, &file, "event of type 1");
}

#[test]
fn row_counts_that_disagree_are_noticed() {
    // The page, the file, the column and the row group each count 61 rows, in the only such bytes.
    let file = numbers(61);
    let is_count = |&at: &usize| matches!(file[at - 1..=at], [0x15 | 0x16, 122]);
    let counts: Vec<_> = (118 + int32_at(&file, 81)..file.len()).filter(is_count).collect();
    assert_eq!(counts.len(), 4);
    for at in counts {
        for lie in [120, 124] {
            let mut file = file.clone();
            file[at] = lie;
            assert_refused(INSERT, &file, "");
        }
    }
}

#[test]
fn encrypted_files_are_refused() {
    assert_refused(INSERT, &container(1, r#"{"edek":"a","encryption_zone":1}"#, &[]), "encrypted");
    assert_refused(GROUP, b"PARE\0\0\0\0PARE", "encrypted");
}

#[test]
fn limits_span_events_and_are_reported_whole() {
    let part = payload(&numbers(6000));
    assert_refused(INSERT, &container(1, "{}", &[&part, &part]), "more than 10000 rows");
    let text = field(DataType::VarChar, false);
    let column = Column::from_values(text.shape(), [Some([0; 1 << 16]); 1].repeat(17));
    assert_refused(INSERT, &v1(&text, &column, Codec::Zstd(1)), "more than 1048576 bytes");
}

#[test]
fn an_unreadable_delete_fails_its_log() {
    for row in [
        "",
        "a,1",
        "{}",
        r#"{"pk":1.5,"ts":1}"#,
        r#"{"pk":"a","ts":1}"#,
        r#"{"pk":1,"ts":1,"pkType":21}"#,
    ] {
        assert_refused(DELTA, &text_deletes(&["1,2", row]), "");
    }
}

#[test]
fn a_filter_that_lies_about_its_size_is_refused() {
    for (kind, filter) in [
        (3, r#""m":18446744073709551615,"k":1,"b":"__________8=""#),
        (3, r#""m":0,"k":1,"b":"AAAAAAAAAAA=""#),
        (3, r#""m":44,"k":99999999999,"b":"AAAAAAAAACwAAASidTxUXw==""#),
        (4, r#""k":1,"b":[]"#),
        (4, r#""k":1,"b":["AAAA"]"#),
    ] {
        let file =
            format!(r#"{{"fieldID":100,"max":1,"min":0,"bfType":{kind},"bf":{{{filter}}}}}"#);
        assert_refused(STATS, file.as_bytes(), "bloom filter");
    }
}

#[test]
fn a_deeply_nested_schema_does_not_overflow_the_stack() {
    for (depth, reason) in [(32, "missing"), (1024, "missing"), (50_000, "50000 elements")] {
        let mut footer = vec![0x15, 2, 0x19, 0xfc];
        buffa::encoding::encode_varint(depth, &mut footer);
        // Required groups named `a` of one child each, and a last one of none.
        footer.extend([0x35, 0, 0x18, 1, b'a', 0x15, 2, 0].repeat(depth as usize - 1));
        footer.extend([0x35, 0, 0x18, 1, b'a', 0, 0]);
        let length = (footer.len() as u32).to_le_bytes();
        assert_refused(GROUP, &[b"PAR1", &footer[..], &length, b"PAR1"].concat(), reason);
    }
}
