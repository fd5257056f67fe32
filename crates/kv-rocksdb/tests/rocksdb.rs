//! `RocksKv` on real directories.

use std::assert_matches;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use segmeta_kv::{KeyRange, Kv, KvError, KvExt, Txn, Write};
use segmeta_kv_rocksdb::RocksKv;
use tempfile::{TempDir, tempdir};

fn fresh() -> (RocksKv, TempDir) {
    let directory = tempdir().unwrap();
    (RocksKv::open(&directory).unwrap(), directory)
}

segmeta_kv::conformance_tests!(fresh(), without_watch);

fn files(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
        .collect()
}

#[test]
fn an_open_directory_is_refused_under_any_spelling() {
    let (_owner, directory) = fresh();
    for path in [directory.path().to_owned(), directory.path().join(".")] {
        assert_matches!(RocksKv::open(path), Err(KvError::Locked { .. }));
    }
}

#[test]
fn other_folders_are_left_alone() {
    let directory = tempdir().unwrap();
    let (notes, missing) = (directory.path().join("notes.txt"), directory.path().join("missing"));
    fs::write(&notes, "mine").unwrap();
    for path in [directory.path(), &notes] {
        assert_eq!(RocksKv::open(path).unwrap_err(), KvError::NotAStore(path.to_owned()));
    }
    assert_eq!(RocksKv::open_read_only(&missing).unwrap_err(), KvError::NotAStore(missing));
    assert_eq!(files(directory.path()).len(), 1);
}

#[tokio::test]
async fn a_reader_changes_no_file() {
    let (owner, directory) = fresh();
    owner.commit(Txn::new([Write::put("a", "1")])).await.unwrap();
    drop(owner);
    let before = files(directory.path());

    let reader = RocksKv::open_read_only(&directory).unwrap();
    assert_eq!(reader.get(b"a").await, Ok(Some(b"1".to_vec())));
    assert_matches!(
        reader.commit(Txn::new([Write::delete("a")])).await,
        Err(KvError::Unsupported(_))
    );
    assert_eq!(files(directory.path()), before);
}

#[tokio::test]
async fn a_reader_beside_a_flushing_owner_sees_whole_commits_without_gaps() {
    let (owner, directory) = fresh();
    let reader = RocksKv::open_read_only(&directory).unwrap();
    // Enough bytes to fill the memory table twice.
    let writing = tokio::spawn(async move {
        for number in 0..150u8 {
            let writes = [
                Write::put([b'n', number], ""),
                Write::put("n", [number]),
                Write::put("z", vec![number; 1 << 20]),
            ];
            owner.commit(Txn::new(writes)).await.unwrap();
        }
    });
    let mut finished = false;
    while !finished {
        finished = writing.is_finished();
        let seen = reader.read(KeyRange::prefix("n")).await.unwrap();
        let expected = seen.get(b"n".as_slice()).map_or(0, |last| usize::from(last[0]) + 2);
        assert_eq!(seen.len(), expected);
        assert!(!finished || expected == 151);
    }
}

#[tokio::test]
async fn damage_inside_the_log_fails_the_open() {
    let (owner, directory) = fresh();
    for key in ["a", "b", "c"] {
        owner.commit(Txn::new([Write::put(key, [7; 100])])).await.unwrap();
    }
    drop(owner);
    let (name, mut log) =
        files(directory.path()).into_iter().rfind(|(name, _)| name.ends_with(".log")).unwrap();
    log[50] ^= 1;
    fs::write(directory.path().join(name), log).unwrap();
    assert_matches!(RocksKv::open(&directory), Err(KvError::Failed(_)));
}

#[tokio::test]
async fn closing_leaves_no_long_log_to_replay() {
    let (owner, directory) = fresh();
    let value = vec![7; 8 << 20];
    owner.commit(Txn::new([Write::put("a", value.clone())])).await.unwrap();
    drop(owner);
    let logs = files(directory.path()).into_iter().filter(|(name, _)| name.ends_with(".log"));
    assert_eq!(logs.map(|(_, bytes)| bytes.len()).sum::<usize>(), 0);
    assert!(RocksKv::open_read_only(&directory).unwrap().get(b"a").await.unwrap() == Some(value));
}
