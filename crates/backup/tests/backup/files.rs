//! Damaged backups, and the forms that a dump comes in.

use std::assert_matches;
use std::fs;
use std::path::Path;

use segmeta_backup::{Archive, BackupError, find_roots, restore};
use segmeta_coordinator::{Config, Meta};
use segmeta_kv::{FaultyKv, MemoryKv};
use segmeta_store::{Error, Root};
use segmeta_testkit::Fixture;
use serde_json::{Value, json};

use crate::{ROOT, backup_of, contents, numbered, scratch};

/// Why both ways of reading refuse `bytes`.
async fn refusal(file: &Path, bytes: &[u8]) -> String {
    fs::write(file, bytes).unwrap();
    let kv = FaultyKv::new(MemoryKv::new());
    assert_matches!(Archive::open(file).await, Err(BackupError::BadFile { .. }));
    let refused = restore(&kv, ROOT, file, |_| ()).await;
    assert_eq!(kv.traffic().commits, 0);
    match refused {
        Err(BackupError::BadFile { reason, .. }) => reason,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn o1_every_truncation_and_every_flipped_bit_is_refused() {
    let (_, _folder, file) = backup_of(numbered(5)).await;
    let whole = fs::read(&file).unwrap();
    for at in 0..whole.len() {
        refusal(&file, &whole[..at]).await;
        for bit in 0..8 {
            let mut flipped = whole.clone();
            flipped[at] ^= 1 << bit;
            refusal(&file, &flipped).await;
        }
    }
    refusal(&file, &[&whole[..], b"\n"].concat()).await;
}

#[tokio::test]
async fn a_dump_opens_read_only_with_its_leases() {
    let dump = Archive::open(Fixture::MILVUS_2_3.path("etcd.json")).await.unwrap();
    assert_eq!(find_roots(&dump).await.unwrap(), [ROOT]);
    assert_eq!(contents(&dump, ROOT).await.len(), Fixture::MILVUS_2_3.writes().len());
    let locked = Root::new(ROOT).unwrap().lock(&dump).await;
    assert_matches!(locked.err(), Some(Error::MilvusRunning { .. }));

    let store = Meta::builder().open_read_only(dump).await.unwrap();
    let meta = Meta::new(store, Config::default()).unwrap().snapshot();
    assert!(!meta.segments.is_empty());
    assert_eq!(meta.check().errors().count(), 0);
}

#[tokio::test]
async fn a_dump_from_windows_reads_the_same_or_says_what_to_change() {
    let (_folder, file) = scratch();
    let expected =
        contents(&Archive::open(Fixture::MODERN.path("etcd.json")).await.unwrap(), ROOT).await;
    let text = format!("\u{feff}{:#}\n", Fixture::MODERN.json("etcd.json")).replace('\n', "\r\n");
    fs::write(&file, &text).unwrap();
    assert_eq!(contents(&Archive::open(&file).await.unwrap(), ROOT).await, expected);

    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(refusal(&file, &wide).await.contains("save it as UTF-8"));
}

#[tokio::test]
async fn an_incomplete_dump_is_refused() {
    let (_folder, file) = scratch();
    let pair = json!({"key": "YnktZGV2L2E=", "value": "MQ=="});
    let cases: [(Value, &str); 5] = [
        (json!({"kvs": [pair], "more": true}), "--limit"),
        (json!({"kvs": [{"key": pair["key"]}]}), "--keys-only"),
        (json!({"header": {"revision": 1}, "count": 3}), "no keys"),
        (json!({"kvs": [{"key": "?"}]}), "not the output"),
        (json!([pair]), "neither"),
    ];
    for (dump, hint) in cases {
        let reason = refusal(&file, dump.to_string().as_bytes()).await;
        assert!(reason.contains(hint), "{reason}");
    }
    let whole = json!({"kvs": [pair]}).to_string();
    assert!(refusal(&file, &whole.as_bytes()[..whole.len() - 1]).await.contains("cut short"));
}
