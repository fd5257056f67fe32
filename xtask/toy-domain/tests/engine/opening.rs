//! The ways to open a store, and to be refused.

use std::assert_matches;

use futures::{StreamExt, stream};
use mockall::Sequence;
use segmeta_kv::{Fault, Guard, KvError, Limits, MockKv, Page, Revision};
use segmeta_model::{CollectionId, SegmentId};
use segmeta_store::{Error, Role};
use segmeta_testkit::{Site, assert_fails, on_each_backend};
use toy_domain::{Label, LabelMeta};

use crate::support::*;
use crate::tap::Tap;

on_each_backend!(
    b5_similar_roots_are_kept_apart,
    readers_write_nothing,
    an_undecodable_value_fails_all_but_a_tolerant_open,
    a_newer_format_is_refused,
    a_second_opener_is_refused_or_waits,
    an_open_outlasts_a_lost_reply,
    a_dropped_store_can_be_opened_again_at_once,
);

async fn b5_similar_roots_are_kept_apart(site: Site) {
    let a = builder().root("a").open(site.kv().await).await.unwrap();
    let ab = builder().root("ab").open(site.kv().await).await.unwrap();
    mark(&a, [1, 10, 100]).await.unwrap();
    mark(&ab, [1, 2]).await.unwrap();
    a.commit(|tx| tx.edit::<LabelMeta>()?.remove(SegmentId(1))).await.unwrap();
    for (root, segments) in [("a", [10, 100]), ("a/", [10, 100]), ("ab", [1, 2])] {
        let reader = builder().root(root).open_read_only(site.kv().await).await.unwrap();
        assert_eq!(marked(&reader.snapshot()), segments);
    }
    assert_fails!(builder().root("/").open(site.kv().await).await, Invalid);
}

async fn readers_write_nothing(site: Site) {
    let (owner, _) = open(&site).await;
    mark(&owner, [1]).await.unwrap();
    let other = Label { collection: CollectionId(10), ..label(2, "a") };
    owner.commit(|tx| set(tx, &other)).await.unwrap();

    let kv = Tap::on(&site).await;
    let reader = builder().open_read_only(kv.clone()).await.unwrap();
    let partial = builder().open_collection(kv.clone(), CollectionId(1)).await.unwrap();
    mark(&owner, [3]).await.unwrap();
    assert_eq!((marked(&reader.snapshot()), marked(&partial.snapshot())), (vec![1, 2], vec![1]));
    assert_eq!(reader.role(), Role::Reader);
    assert_fails!(mark(&reader, [4]).await, ReadOnly);
    assert_fails!(reader.promote().await, ReadOnly);
    assert_eq!(kv.take_requests(), []);
}

async fn an_undecodable_value_fails_all_but_a_tolerant_open(site: Site) {
    plant(&site, "toy/labels/1/1", r#"[1,1,"sound"]"#).await;
    plant(&site, "toy/labels/1/2", "not JSON").await;
    plant(&site, "toy/labels/1/3", r#"[1,4,"misplaced"]"#).await;
    let kv = Tap::on(&site).await;
    for refused in [builder().open(kv.clone()).await, builder().open_read_only(kv.clone()).await] {
        assert_matches!(refused, Err(Error::Corrupt { key, .. }) if key == "by-dev/toy/labels/1/2");
    }
    assert_eq!(kv.take_requests(), []);

    let store = builder().tolerant().open(kv).await.unwrap();
    let damaged = || Vec::from_iter(store.snapshot().undecodable().map(|found| found.key.clone()));
    assert_eq!(damaged(), ["by-dev/toy/labels/1/2", "by-dev/toy/labels/1/3"]);
    assert_eq!(marked(&store.snapshot()), [1]);
    mark(&store, [2, 3]).await.unwrap();
    assert!(damaged().is_empty());
    assert_marked(&store, &site, &[1, 2, 3]).await;
}

async fn a_newer_format_is_refused(site: Site) {
    plant(&site, "segmeta/store/head", r#"{"format":2,"epoch":"of another kind"}"#).await;
    plant(&site, "toy/labels/1/1", "in that format").await;
    let kv = Tap::on(&site).await;
    assert_fails!(builder().open(kv.clone()).await, NewerFormat);
    assert_fails!(builder().tolerant().open(kv.clone()).await, NewerFormat);
    assert_fails!(builder().open_read_only(kv.clone()).await, NewerFormat);
    assert_eq!(kv.take_requests(), []);
}

async fn a_second_opener_is_refused_or_waits(site: Site) {
    let (first, _) = open(&site).await;
    let kv = Tap::on(&site).await;
    assert_matches!(builder().open(kv.clone()).await, Err(Error::Backend(KvError::Locked { .. })));
    let waiting = begin(builder().wait_for_ownership().open(kv.clone()));
    mark(&first, [1]).await.unwrap();
    assert_eq!(kv.take_requests(), []);
    first.close().await;
    assert_marked(&waiting.await.unwrap(), &site, &[1]).await;
}

async fn an_open_outlasts_a_lost_reply(site: Site) {
    let kv = Tap::on(&site).await;
    for (id, fault) in (1..).zip([Fault::LoseReply, Fault::LandLate(0), Fault::LandLate(1)]) {
        kv.faults.inject(fault);
        let store = builder().open(kv.clone()).await.unwrap();
        mark(&store, [id]).await.unwrap();
        assert_marked(&store, &site, &Vec::from_iter(1..=id)).await;
        store.close().await;
    }
}

async fn a_dropped_store_can_be_opened_again_at_once(site: Site) {
    for id in 1..=4 {
        let (store, _) = open(&site).await;
        assert_eq!(marked(&store.snapshot()), Vec::from_iter(1..id));
        mark(&store, [id]).await.unwrap();
    }
}

#[tokio::test]
async fn an_owner_locks_loads_and_claims_before_it_writes() {
    let (mut kv, mut order) = (MockKv::new(), Sequence::new());
    let head = b"by-dev/segmeta/store/head";
    kv.expect_limits().return_const(Limits::NONE);
    let nothing = |_| Ok(stream::iter([Ok(Page::default())]).boxed());
    kv.expect_scan().once().in_sequence(&mut order).returning(nothing);
    kv.expect_lock().once().in_sequence(&mut order).returning(|_, _| Ok(Box::new(())));
    kv.expect_scan().times(2).in_sequence(&mut order).returning(nothing);
    kv.expect_commit()
        .withf(move |txn| txn.writes.len() == 1 && txn.guards.contains(&Guard::absent(head)))
        .once()
        .in_sequence(&mut order)
        .return_const(Ok(Revision(1)));
    kv.expect_commit()
        .withf(move |txn| {
            let on_head = |guard: &Guard| matches!(guard, Guard::Value { key, value: Some(_) } if key == head);
            txn.writes[0].key == b"by-dev/toy/labels/1/1" && txn.guards.iter().any(on_head)
        })
        .once()
        .in_sequence(&mut order)
        .return_const(Ok(Revision(2)));

    let store = builder().open(kv).await.unwrap();
    mark(&store, [1]).await.unwrap();
    assert_eq!(marked(&store.snapshot()), [1]);
}
