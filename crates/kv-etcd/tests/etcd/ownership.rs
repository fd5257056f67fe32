//! One owner at a time, and a standby.

use crate::proxy::{Mode, Proxy};
use crate::support::*;

async fn owner_lease(etcd: &Etcd) -> i64 {
    admin(etcd).await.get(OWNER_KEY, None).await.unwrap().kvs()[0].lease()
}

/// Resolves once somebody besides the owner has a lease, and waits for the lock.
async fn until_contended(etcd: &Etcd) {
    until(async || admin(etcd).await.leases().await.unwrap().leases().len() > 1).await;
}

#[tokio::test]
async fn a_second_opener_is_refused_or_waits() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    let first = builder().open(kv.clone()).await.unwrap();
    let before = revision(&etcd).await;
    let refused = builder().open(kv.clone()).await;
    let Err(Error::Backend(KvError::Locked { holder, .. })) = refused else {
        panic!("{refused:?}")
    };
    assert!(holder.contains(&std::process::id().to_string()));
    assert_eq!(revision(&etcd).await, before);

    let second = tokio::spawn(builder().wait_for_ownership().open(kv));
    until_contended(&etcd).await;
    mark(&first, [1], "a").await.unwrap();
    assert!(!second.is_finished());
    first.close().await;
    assert_eq!(count(&soon(second).await.unwrap().unwrap().snapshot()), 1);
}

#[tokio::test]
async fn a_revoked_lease_fences_the_owner_and_the_standby_does_not_reload() {
    const BYTES: usize = 1_000_000;
    let etcd = Etcd::start();
    let owner = builder().open(connect(&etcd).await).await.unwrap();
    mark(&owner, [1], &"t".repeat(BYTES)).await.unwrap();
    let standby = builder().follow(connect(&etcd).await).await.unwrap();
    // Once this has arrived, the watch has nothing old left to send.
    mark(&owner, [2], "a").await.unwrap();
    until_equal(&standby, &owner).await;
    let sent = || metric(&etcd, "etcd_network_client_grpc_sent_bytes_total");
    let before = sent();

    admin(&etcd).await.lease_revoke(owner_lease(&etcd).await).await.unwrap();
    soon(standby.promote()).await.unwrap();
    assert!(sent() - before < BYTES as f64);
    assert_fails!(mark(&owner, [3], "late").await, Fenced);
    mark(&standby, [4], "a").await.unwrap();
    assert_eq!(count(&standby.snapshot()), 3);
    assert!(stored(&connect(&etcd).await).await == labels(&standby));
}

#[tokio::test]
async fn an_owner_that_is_cut_off_is_replaced_and_learns_it_while_idle() {
    let etcd = Etcd::start();
    let proxy = Proxy::to(&etcd).await;
    let standby = builder().follow(connect(&etcd).await).await.unwrap();
    let settings = config(proxy.endpoints()).lease_ttl(Duration::from_secs(3));
    let owner = builder().open(EtcdKv::connect(settings).await.unwrap()).await.unwrap();
    proxy.set(Mode::Closed);
    soon(standby.promote()).await.unwrap();
    proxy.set(Mode::Open);
    assert_matches!(soon(owner.stopped()).await, Error::Fenced);
    mark(&standby, [1], "a").await.unwrap();
}

#[tokio::test]
async fn a_restart_of_etcd_changes_neither_owner_nor_standby() {
    let mut etcd = Etcd::start();
    let owner = builder().open(connect(&etcd).await).await.unwrap();
    let standby = builder().follow(connect(&etcd).await).await.unwrap();
    let lease = owner_lease(&etcd).await;
    let promotion = tokio::spawn({
        let standby = standby.clone();
        async move { standby.promote().await }
    });
    until_contended(&etcd).await;

    restart(&mut etcd);
    until_renewed(&etcd).await;
    until(async || mark(&owner, [1], "a").await.is_ok()).await;
    until_equal(&standby, &owner).await;
    assert_eq!((owner_lease(&etcd).await, standby.role()), (lease, Role::Follower));
    owner.close().await;
    soon(promotion).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_unleased_copy_of_the_owner_key_blocks_nobody() {
    let etcd = Etcd::start();
    let kv = connect(&etcd).await;
    put(&kv, OWNER_KEY, "restored from a backup").await.unwrap();
    let _owner = builder().open(kv.clone()).await.unwrap();
    assert_matches!(builder().open(kv).await, Err(Error::Backend(KvError::Locked { .. })));
}
