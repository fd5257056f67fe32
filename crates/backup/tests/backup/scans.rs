//! Taking backups, and finding roots.

use std::assert_matches;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use segmeta_backup::{Archive, BackupError, backup, find_roots, restore};
use segmeta_kv::{
    Entry, KeyRange, Kv, KvError, KvExt, Limits, MemoryKv, MockKv, Page, Revision, Txn, Write,
};
use segmeta_testkit::{Etcd, Fixture, Site, on_each_backend};

use crate::{ROOT, backup_of, contents, numbered, scratch};

on_each_backend!(
    o1_a_backup_beside_a_writer_shows_one_revision,
    o4_an_empty_root_is_reported_with_those_that_exist,
);

const KEYS: usize = 50_000;

/// One commit, at both ends of the key space.
fn round(number: u64) -> Txn {
    let ends = ["a", "z"].map(|end| Write::put(format!("{ROOT}/{end}"), number.to_string()));
    Txn::new(ends)
}

async fn o1_a_backup_beside_a_writer_shows_one_revision(site: Site) {
    let (kv, (_folder, file)) = (site.kv().await, scratch());
    kv.write_non_atomically(numbered(KEYS)).await.unwrap();
    kv.commit(round(0)).await.unwrap();
    let is_done = AtomicBool::new(false);
    let (summary, ()) = tokio::join!(
        async {
            let summary = backup(&*kv, ROOT, &file, |_| ()).await;
            is_done.store(true, Ordering::Relaxed);
            summary.unwrap()
        },
        async {
            for number in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                kv.commit(round(number)).await.unwrap();
                tokio::task::yield_now().await;
            }
        }
    );
    assert_eq!(summary.keys, KEYS as u64 + 2);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let mut reported = 0;
    restore(&*kv, "copy", &file, |progress| reported = progress.keys).await.unwrap();
    assert_eq!(reported, summary.keys);
    let (mut copy, mut original) = (contents(&*kv, "copy").await, contents(&*kv, ROOT).await);
    assert_eq!(copy.remove(&b"a"[..]).unwrap(), copy.remove(&b"z"[..]).unwrap());
    original.retain(|key, _| key.len() > 1);
    assert!(copy == original);
}

#[tokio::test(flavor = "current_thread")]
async fn o1_a_backup_outlasts_the_compaction_of_its_revision() {
    let (etcd, (_folder, file)) = (Etcd::start(), scratch());
    let kv = Arc::new(etcd.kv().await);
    kv.write_non_atomically(numbered(KEYS)).await.unwrap();
    let pages = kv.scan(vec![KeyRange::prefix("by-dev/")]).await.unwrap();

    // This blocks the scan's only thread, while keys change at both ends and all history goes.
    let endpoints = etcd.endpoints();
    let disturb = async move {
        let mut client = etcd_client::Client::connect(endpoints, None).await.unwrap();
        client.delete("by-dev/meta/n/000000", None).await.unwrap();
        client.put("by-dev/meta/n/049999", "changed", None).await.unwrap();
        client.put("by-dev/z", "1", None).await.unwrap();
        let latest = client.put("by-dev/z", "2", None).await.unwrap();
        client.compact(latest.header().unwrap().revision(), None).await.unwrap();
    };
    let other = std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(disturb);
    });
    other.join().unwrap();
    let mut source = MockKv::new();
    source.expect_scan().return_once(|_| Ok(pages));

    assert_eq!(backup(&source, ROOT, &file, |_| ()).await.unwrap().changes, 4);
    let (expected, copy) = (contents(&*kv, ROOT).await, MemoryKv::new());
    restore(&copy, ROOT, &file, |_| ()).await.unwrap();
    assert!(contents(&copy, ROOT).await == expected);
    assert!(contents(&Archive::open(&file).await.unwrap(), ROOT).await == expected);
}

#[tokio::test]
async fn o1_a_failed_scan_leaves_the_earlier_backup_and_nothing_else() {
    let (_, folder, file) = backup_of(numbered(3)).await;
    let earlier = fs::read(&file).unwrap();
    let mut page = Page::of_keys(Revision(1));
    page.push(Entry { key: b"by-dev/a", value: Some(b"1"), leased: false });
    let mut kv = MockKv::new();
    kv.expect_scan().return_once(|_| Ok(stream::iter([Ok(page), Err(KvError::Compacted)]).boxed()));

    assert_matches!(backup(&kv, ROOT, &file, |_| ()).await, Err(BackupError::Store(_)));
    assert_eq!(fs::read(&file).unwrap(), earlier);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[tokio::test]
async fn only_a_backup_is_overwritten() {
    let (kv, folder, file) = backup_of(numbered(3)).await;
    backup(&kv, ROOT, &file, |_| ()).await.unwrap();
    fs::write(&file, "notes").unwrap();
    for path in [&file, folder.path()] {
        let refused = backup(&kv, ROOT, path, |_| ()).await;
        assert_matches!(refused, Err(BackupError::WouldOverwrite(_)));
    }
    assert_eq!(fs::read(&file).unwrap(), b"notes");
}

async fn o4_an_empty_root_is_reported_with_those_that_exist(site: Site) {
    let (kv, (_folder, file)) = (site.kv().await, scratch());
    assert_eq!(find_roots(&*kv).await.unwrap(), [""; 0]);
    Fixture::MILVUS_2_3.restore(&*kv).await;
    let others = ["/registry/pods/a", "by-dev/inner/segmeta/store/head", "team/a/meta/session/id"];
    kv.write_non_atomically(others.map(|key| Write::put(key, "1")).into()).await.unwrap();

    match backup(&*kv, "by-de", &file, |_| ()).await {
        Err(BackupError::EmptyRoot { found, .. }) => {
            assert_eq!(found, [ROOT, "by-dev/inner", "team/a"])
        }
        other => panic!("{other:?}"),
    }
    assert!(!file.exists());
}

#[tokio::test]
async fn roots_are_found_behind_many_foreign_keys() {
    let kv = MemoryKv::with_limits(Limits::NONE);
    let foreign = (0..30_000).map(|n| Write::put(format!("/registry/pods/{n}"), ""));
    kv.commit(Txn::new(foreign.chain([Write::put("z/meta/session/id", "1")]))).await.unwrap();
    assert_eq!(find_roots(&kv).await.unwrap(), ["z"]);
}

#[tokio::test]
async fn keys_that_share_any_number_of_bytes_come_back_whole() {
    let (kv, copy, (_folder, file)) = (MemoryKv::new(), MemoryKv::new(), scratch());
    let keys = (0..300).flat_map(|length| ["", "b"].map(|end| "a".repeat(length) + end));
    let writes = keys.map(|key| Write::put(format!("{ROOT}/{key}"), key));
    kv.write_non_atomically(writes.collect()).await.unwrap();
    backup(&kv, ROOT, &file, |_| ()).await.unwrap();
    restore(&copy, ROOT, &file, |_| ()).await.unwrap();
    assert!(contents(&copy, ROOT).await == contents(&kv, ROOT).await);
}
