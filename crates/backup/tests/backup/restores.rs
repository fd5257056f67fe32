//! Restores: what they write, what they refuse, and interruptions.

use std::assert_matches;
use std::time::Duration;

use object_store::memory::InMemory;
use segmeta_backup::{BackupError, backup, restore};
use segmeta_coordinator::{ADOPTION_KEY, GarbageError, Meta};
use segmeta_kv::{Fault, FaultyKv, Kv, KvError, KvExt, Limits, MemoryKv, Txn, Write};
use segmeta_store::{Error, Order, Root};
use segmeta_testkit::{Etcd, Fixture, Site, assert_fails, on_each_backend};

use crate::{ROOT, backup_of, contents, numbered, scratch};

on_each_backend!(
    both_fixtures_move_between_backends,
    a_restore_can_be_run_again_after_an_interruption_at_each_request,
    lost_replies_and_late_requests_do_no_harm,
    a_root_in_use_is_refused,
    a_second_run_waits_for_the_lock_of_the_first,
    a_half_applied_commit_is_finished,
    a_restored_store_deletes_no_file_until_it_adopts,
);

async fn both_fixtures_move_between_backends(site: Site) {
    let (kv, (_folder, file)) = (site.kv().await, scratch());
    for (fixture, root) in [(Fixture::MILVUS_2_3, ROOT), (Fixture::MODERN, "team/other")] {
        let (expected, moved) = (MemoryKv::new(), Site::rocksdb());
        fixture.restore(&expected).await;
        let restored = restore(&*kv, root, fixture.path("etcd.json"), |_| ()).await.unwrap();
        assert_eq!((&*restored.from_root, restored.keys), (ROOT, fixture.writes().len() as u64));

        let moved = moved.kv().await;
        backup(&*kv, root, &file, |_| ()).await.unwrap();
        restore(&*moved, ROOT, &file, |_| ()).await.unwrap();
        assert!(contents(&*moved, ROOT).await == contents(&expected, ROOT).await);
        let meta = Meta::open(moved).await.unwrap();
        assert_eq!(meta.snapshot().check().errors().count(), 0);
        meta.close().await;
    }
}

/// Enough keys for a few commits, with Milvus's server id counter.
fn several_commits(kv: &dyn Kv) -> Vec<Write> {
    let mut writes = numbered(kv.limits().max_writes.min(200) * 3);
    writes.push(Write::put("by-dev/meta/session/id", "7"));
    writes
}

async fn a_restore_can_be_run_again_after_an_interruption_at_each_request(site: Site) {
    let kv = site.kv().await;
    let (original, _folder, file) = backup_of(several_commits(&*kv)).await;
    let (_, folder, other) = backup_of(numbered(1)).await;
    for requests in 1.. {
        let (root, crashing) = (format!("try-{requests}"), FaultyKv::new(kv.clone()));
        crashing.go_down_after(requests);
        let is_whole = restore(&crashing, &root, &file, |_| ()).await.is_ok();
        if !is_whole {
            let builder = || Meta::builder().root(&root).tolerant();
            assert_fails!(builder().open(kv.clone()).await, HalfRestored);
            assert_fails!(builder().open_read_only(kv.clone()).await, HalfRestored);
            let saved = backup(&*kv, &root, folder.path().join("half"), |_| ()).await;
            assert_matches!(saved, Err(BackupError::Store(Error::HalfRestored { .. })));
            let mixed = restore(&*kv, &root, &other, |_| ()).await;
            assert_matches!(mixed, Err(BackupError::OtherRestore { .. }));
            assert!(restore(&*kv, &root, &file, |_| ()).await.unwrap().resumed);
        }
        assert_eq!(contents(&*kv, &root).await, contents(&original, ROOT).await);
        if is_whole {
            return assert!(requests > 2);
        }
    }
}

async fn lost_replies_and_late_requests_do_no_harm(site: Site) {
    let kv = site.kv().await;
    let (original, _folder, file) = backup_of(several_commits(&*kv)).await;
    let stall = Fault::Stall(std::time::Duration::ZERO);
    for (number, fault) in [Fault::LoseReply, Fault::LandLate(usize::MAX)].into_iter().enumerate() {
        for earlier in 0..3 {
            let (root, faulty) = (format!("try-{number}-{earlier}"), FaultyKv::new(kv.clone()));
            std::iter::repeat_n(stall, earlier).chain([fault]).for_each(|it| faulty.inject(it));
            if restore(&faulty, &root, &file, |_| ()).await.is_err() {
                restore(&*kv, &root, &file, |_| ()).await.unwrap();
            }
            faulty.deliver_late().await;
            assert_eq!(contents(&*kv, &root).await, contents(&original, ROOT).await, "{root}");
        }
    }
}

async fn a_second_run_waits_for_the_lock_of_the_first(site: Site) {
    let kv = site.kv().await;
    let (_, _folder, file) = backup_of(several_commits(&*kv)).await;
    let root = Root::new(ROOT).unwrap();
    for requests in 1..100 {
        let crashing = FaultyKv::new(kv.clone());
        crashing.go_down_after(requests);
        restore(&crashing, ROOT, &file, |_| ()).await.unwrap_err();
        if kv.get(&root.restore_marker()).await.unwrap().is_some() {
            break;
        }
    }
    let lock = root.lock(&*kv).await.unwrap();
    let lapsing = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        lock.release().await;
    };
    assert!(tokio::join!(restore(&*kv, ROOT, &file, |_| ()), lapsing).0.unwrap().resumed);
}

async fn a_root_in_use_is_refused(site: Site) {
    let (kv, (_, _folder, file)) = (site.kv().await, backup_of(numbered(3)).await);
    let owner = Meta::open(kv.clone()).await.unwrap();
    let before = contents(&*kv, ROOT).await;
    let refused = restore(&*kv, ROOT, &file, |_| ()).await;
    assert_matches!(refused, Err(BackupError::Store(Error::Backend(KvError::Locked { .. }))));
    owner.close().await;
    assert_matches!(restore(&*kv, ROOT, &file, |_| ()).await, Err(BackupError::NotEmpty { .. }));
    assert_eq!(contents(&*kv, ROOT).await, before);
}

#[tokio::test]
async fn a_running_milvus_is_refused() {
    let (etcd, (_, _folder, file)) = (Etcd::start(), backup_of(numbered(3)).await);
    let mut milvus = etcd_client::Client::connect(etcd.endpoints(), None).await.unwrap();
    let lease = milvus.lease_grant(600, None).await.unwrap().id();
    let options = etcd_client::PutOptions::new().with_lease(lease);
    milvus.put("by-dev/meta/session/datacoord", "{}", Some(options)).await.unwrap();

    let kv = etcd.kv().await;
    let refused = restore(&kv, ROOT, &file, |_| ()).await;
    assert_matches!(refused, Err(BackupError::Store(Error::MilvusRunning { .. })));
    assert!(contents(&kv, ROOT).await.is_empty());
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_refused_before_any_write() {
    let (_, _folder, file) = backup_of(vec![Write::put("by-dev/large", [7; 5000])]).await;
    let kv = MemoryKv::with_limits(Limits { max_writes: 8, max_bytes: 4096 });
    let refused = restore(&kv, ROOT, &file, |_| ()).await;
    assert_matches!(refused, Err(BackupError::Store(Error::TooLarge { .. })));
    assert!(contents(&kv, ROOT).await.is_empty());
}

async fn a_half_applied_commit_is_finished(site: Site) {
    let source = MemoryKv::with_limits(Limits { max_writes: 8, max_bytes: 16 << 10 });
    let crashing = FaultyKv::new(source.clone());
    let store = Meta::builder().open(crashing.clone()).await.unwrap();
    // One request seals the journal, and the next applies seven of its writes.
    crashing.go_down_after(2);
    let flags = (0..30).map(|n| format!("{ROOT}/meta/datacoord-meta/channel-removal/c{n}"));
    let keys = flags.chain([format!("{ROOT}/{ADOPTION_KEY}")]);
    let mut writes = keys.map(|key| Write::put(key, "non-removed"));
    store.commit(|tx| writes.try_for_each(|it| tx.write_raw(Order::Record, it))).await.unwrap();
    store.close().await;
    assert_eq!(contents(&source, "by-dev/meta").await.len(), 7);

    let (kv, (_folder, file)) = (site.kv().await, scratch());
    backup(&source, ROOT, &file, |_| ()).await.unwrap();
    restore(&*kv, "copy", &file, |_| ()).await.unwrap();
    assert_eq!(contents(&*kv, "copy/meta").await.len(), 30);
    assert_eq!(Vec::from_iter(contents(&*kv, "copy/segmeta").await.into_keys()), [b"store/head"]);
    Meta::builder().root("copy").open(kv.clone()).await.unwrap().close().await;

    // Once Milvus has run on it, finishing it could overwrite Milvus's changes.
    source.commit(Txn::new([Write::put("by-dev/meta/session/id", "1")])).await.unwrap();
    backup(&source, ROOT, &file, |_| ()).await.unwrap();
    restore(&*kv, ROOT, &file, |_| ()).await.unwrap();
    assert_eq!(contents(&*kv, ROOT).await, contents(&source, ROOT).await);
    assert_fails!(Meta::open(kv).await, JournalConflict);
}

async fn a_restored_store_deletes_no_file_until_it_adopts(site: Site) {
    let (source, objects, (_folder, file)) = (MemoryKv::new(), InMemory::new(), scratch());
    let original = Meta::open(source.clone()).await.unwrap();
    original.adopt_objects(&objects).await.unwrap();
    backup(&source, ROOT, &file, |_| ()).await.unwrap();

    let kv = site.kv().await;
    restore(&*kv, ROOT, &file, |_| ()).await.unwrap();
    assert_eq!(kv.get(format!("{ROOT}/{ADOPTION_KEY}").as_bytes()).await.unwrap(), None);
    let copy = Meta::open(kv).await.unwrap();
    assert_matches!(copy.collect_garbage(&objects).await, Err(GarbageError::NotAdopted { .. }));
    original.collect_garbage(&objects).await.unwrap();
    copy.adopt_objects(&objects).await.unwrap();
    copy.collect_garbage(&objects).await.unwrap();
}
