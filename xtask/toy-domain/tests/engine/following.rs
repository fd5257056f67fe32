//! Followers and their promotion.

use std::assert_matches;

use segmeta_kv::{Kv, MemoryKv, Txn, Write};
use segmeta_model::CollectionId;
use segmeta_store::{Error, Role, Snapshot, Store};
use segmeta_testkit::{Site, assert_fails};
use toy_domain::Label;

use crate::support::*;
use crate::tap::Tap;

/// As `on_each_backend!`, for the backends that can watch.
macro_rules! on_each_watching_backend {
    (@on $backend:ident: $($test:ident),*) => {
        mod $backend {$(
            #[tokio::test]
            async fn $test() {
                super::$test(segmeta_testkit::Site::$backend()).await;
            }
        )*}
    };
    ($($test:ident),* $(,)?) => {
        on_each_watching_backend!(@on memory: $($test),*);
        on_each_watching_backend!(@on etcd: $($test),*);
    };
}

on_each_watching_backend!(
    a_follower_never_shows_half_a_commit,
    a_follower_keeps_up_with_a_record_that_moves,
    a_follower_sees_foreign_writes_and_stops_at_an_undecodable_one,
    promotion_waits_for_the_owner_and_catches_up,
    promotion_finishes_a_sealed_journal,
    closing_during_a_promotion_frees_the_root,
    a_follower_takes_back_a_journal_that_milvus_ran_on,
);

async fn follow(site: &Site) -> (Store, Tap) {
    let kv = Tap::on(site).await;
    (builder().follow(kv.clone()).await.unwrap(), kv)
}

async fn until(follower: &Store, is_reached: impl Fn(&Snapshot) -> bool) -> Snapshot {
    let (mut snapshot, mut feed) = follower.subscribe(1024);
    while !is_reached(&snapshot) {
        snapshot = feed.next().await.unwrap().after;
    }
    snapshot
}

async fn a_follower_never_shows_half_a_commit(site: Site) {
    let ((owner, _), (follower, kv)) = (open(&site).await, follow(&site).await);
    let (_, mut feed) = follower.subscribe(1024);
    let mut history = vec![contents(&owner.snapshot())];
    for (round, labels) in (1..).zip([3, 30, 7, 90, 1]) {
        let text = round.to_string().repeat(50);
        let edit = owner.commit(|tx| {
            (0..labels).try_for_each(|id| set(tx, &label(id, &text))).and(add_task(tx, round))
        });
        edit.await.unwrap();
        history.push(contents(&owner.snapshot()));
    }
    let mut reached = 0;
    while reached < 5 {
        let snapshot = feed.next().await.unwrap().after;
        assert!(snapshot.commit_number() >= reached);
        reached = snapshot.commit_number();
        assert_eq!(contents(&snapshot), history[reached as usize]);
    }
    assert_fails!(mark(&follower, [1]).await, ReadOnly);
    assert_eq!(kv.take_requests(), []);
}

async fn a_follower_keeps_up_with_a_record_that_moves(site: Site) {
    let ((owner, _), (follower, _)) = (open(&site).await, follow(&site).await);
    mark(&owner, [1]).await.unwrap();
    let moved = Label { collection: CollectionId(2), ..label(1, "moved") };
    owner.commit(|tx| set(tx, &moved)).await.unwrap();
    let followed = until(&follower, |snapshot| snapshot.commit_number() == 2).await;
    assert_eq!(contents(&followed), contents(&owner.snapshot()));
}

async fn a_follower_sees_foreign_writes_and_stops_at_an_undecodable_one(site: Site) {
    let (follower, _) = follow(&site).await;
    plant(&site, "toy/labels/1/1", r#"[1,1,"foreign"]"#).await;
    until(&follower, |snapshot| marked(snapshot) == [1]).await;
    plant(&site, "toy/labels/1/1", "not JSON").await;
    assert_matches!(follower.stopped().await, Error::Corrupt { key, .. } if key.ends_with("/1/1"));
    assert_eq!(marked(&follower.snapshot()), [1]);
}

async fn promotion_waits_for_the_owner_and_catches_up(site: Site) {
    let ((owner, _), (follower, _)) = (open(&site).await, follow(&site).await);
    let promotion = begin(follower.promote());
    mark(&owner, [1]).await.unwrap();
    assert_eq!(follower.role(), Role::Follower);
    owner.close().await;
    promotion.await.unwrap();
    assert_eq!(follower.role(), Role::Owner);
    mark(&follower, [2]).await.unwrap();
    assert_marked(&follower, &site, &[1, 2]).await;
}

async fn promotion_finishes_a_sealed_journal(site: Site) {
    let ((owner, kv), (follower, _)) = (open(&site).await, follow(&site).await);
    crash_half_way(owner, kv).await;
    let parts = async || dump(&site, "by-dev/segmeta/store/journal/").await.len();
    assert_eq!((dump(&site, "by-dev/toy/").await.len(), parts().await), (7, 1));
    follower.promote().await.unwrap();
    assert_eq!((dump(&site, "by-dev/toy/").await.len(), parts().await), (20, 0));
    mark(&follower, [21]).await.unwrap();
    assert_marked(&follower, &site, &Vec::from_iter(1..=21)).await;
}

async fn closing_during_a_promotion_frees_the_root(site: Site) {
    let (follower, kv) = follow(&site).await;
    let stall = kv.stall().await;
    let close = async {
        kv.stalled().await;
        follower.clone().close().await;
        drop(stall);
    };
    assert_fails!(tokio::join!(follower.promote(), close).0, Closed);
    assert_eq!(open(&site).await.0.role(), Role::Owner);
}

async fn a_follower_takes_back_a_journal_that_milvus_ran_on(site: Site) {
    let ((owner, kv), (follower, _)) = (open(&site).await, follow(&site).await);
    crash_half_way(owner, kv).await;
    until(&follower, |snapshot| marked(snapshot).len() == 20).await;
    start_milvus(&site).await;
    let snapshot = until(&follower, |snapshot| !snapshot.conflicting_journal().is_empty()).await;
    assert_eq!(marked(&snapshot).len(), 7);
    assert_fails!(follower.promote().await, JournalConflict);
    assert_eq!(follower.role(), Role::Follower);
}

#[tokio::test]
async fn a_follower_reloads_when_its_history_is_compacted() {
    let kv = MemoryKv::new();
    let follower = builder().follow(kv.clone()).await.unwrap();
    // None of this yields, so the follower's task first runs when the history is gone.
    kv.commit(Txn::new([Write::put("by-dev/toy/labels/1/1", r#"[1,1,"missed"]"#)])).await.unwrap();
    kv.compact();
    assert!(marked(&follower.snapshot()).is_empty());
    until(&follower, |snapshot| marked(snapshot) == [1]).await;

    mark(&builder().open(kv).await.unwrap(), [2]).await.unwrap();
    until(&follower, |snapshot| marked(snapshot) == [1, 2]).await;
}
