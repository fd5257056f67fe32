//! Sharing a root with Milvus.

use etcd_client::PutOptions;

use crate::support::*;

const SESSION: &str = "by-dev/meta/session/datacoord";
const COUNTER: &str = "by-dev/meta/session/id";

/// Registers as a Milvus process does, and returns the lease.
async fn register(etcd: &Etcd, key: &str) -> i64 {
    let mut admin = admin(etcd).await;
    let lease = admin.lease_grant(600, None).await.unwrap().id();
    admin.put(key, "{}", Some(PutOptions::new().with_lease(lease))).await.unwrap();
    lease
}

#[track_caller]
fn assert_blames<T>(result: Result<T, Error>, expected: &str) {
    match result.map(drop) {
        Err(Error::MilvusRunning { key }) => assert_eq!(key, expected),
        other => panic!("expected MilvusRunning, got {other:?}"),
    }
}

#[tokio::test]
async fn a_running_milvus_can_be_read_and_followed_but_not_written() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    put(&kv, COUNTER, "3").await.unwrap();
    let lease = register(&etcd, SESSION).await;
    let before = revision(&etcd).await;
    let follower = builder().follow(kv.clone()).await.unwrap();
    put(&kv, "by-dev/toy/labels/1/1", r#"[1,1,"foreign"]"#).await.unwrap();
    until(async || count(&follower.snapshot()) == 1).await;
    assert_eq!(stored(&kv).await, labels(&follower));
    assert_eq!(revision(&etcd).await, before + 1);

    assert_blames(builder().open(kv.clone()).await, SESSION);
    assert_blames(follower.promote().await, SESSION);
    assert!(kv.read(KeyRange::prefix("by-dev/segmeta/")).await.unwrap().is_empty());

    admin(&etcd).await.lease_revoke(lease).await.unwrap();
    register(&etcd, "by-dev2/meta/session/datacoord").await;
    follower.promote().await.unwrap();
    mark(&follower, [2], "ours").await.unwrap();
}

#[tokio::test]
async fn a_milvus_that_starts_stops_the_owner() {
    for key in [SESSION, COUNTER] {
        let etcd = Etcd::start();
        let kv = connect(&etcd).await;
        // Unleased keys on both sides, since the guard must test every key.
        put(&kv, "by-dev/meta/session/a", "").await.unwrap();
        put(&kv, COUNTER, "3").await.unwrap();
        let owner = builder().open(kv.clone()).await.unwrap();
        mark(&owner, [1], "a").await.unwrap();
        if key == SESSION {
            register(&etcd, SESSION).await;
        } else {
            put(&kv, COUNTER, "4").await.unwrap();
        }
        assert_blames(mark(&owner, 2..300, "a").await, key);
        assert_blames(Err::<(), _>(soon(owner.stopped()).await), key);
        assert_eq!((count(&owner.snapshot()), stored(&kv).await), (1, labels(&owner)));
    }
}
