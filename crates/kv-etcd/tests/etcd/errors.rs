//! Unreachable, out of space and outcome unknown.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use futures::future::join_all;

use crate::proxy::{MARKER, Mode, Proxy};
use crate::support::*;

const QUOTA: &str = "--quota-backend-bytes=2097152";

async fn impatient(endpoints: impl IntoIterator<Item: AsRef<str>>) -> EtcdKv {
    EtcdKv::connect(config(endpoints).retry_for(Duration::ZERO)).await.unwrap()
}

#[tokio::test]
async fn a_dead_or_mute_endpoint_is_unreachable_and_passed_over() {
    let etcd = Etcd::start();
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for bad in [free_address(), mute.local_addr().unwrap()] {
        let alone = EtcdConfig::new([bad.to_string()]).connect_timeout(Duration::from_millis(100));
        let failed = soon(EtcdKv::connect(alone.retry_for(Duration::from_millis(200)))).await;
        assert_matches!(failed, Err(KvError::Unreachable(_)));

        let both = EtcdConfig::new([bad.to_string(), etcd.endpoints().remove(0)]);
        let kv = soon(EtcdKv::connect(both.retry_for(Duration::MAX))).await.unwrap();
        put(&kv, "key", "1").await.unwrap();
    }
}

#[tokio::test]
async fn bad_settings_are_refused() {
    let address = [free_address().to_string()];
    let none: [&str; 0] = [];
    for bad in [config(none), config([""]), config(["a b"]), config(address).server_limits(1, 0)] {
        assert_matches!(EtcdKv::connect(bad).await, Err(KvError::Failed(_)));
    }
}

#[tokio::test]
async fn a_write_to_a_server_known_to_be_dead_is_not_applied() {
    let mut etcd = Etcd::start();
    let (kv, idle) = (impatient(etcd.endpoints()).await, impatient(etcd.endpoints()).await);
    let owner = builder().open(kv.clone()).await.unwrap();
    etcd.kill(0);
    assert_matches!(kv.get(b"key").await, Err(KvError::Unreachable(_)));
    assert_matches!(mark(&owner, [1], "a").await, Err(Error::Backend(KvError::Unreachable(_))));
    // This one has sent nothing since, and has only seen its connection close.
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_matches!(put(&idle, "key", "1").await, Err(KvError::Unreachable(_)));

    restart(&mut etcd);
    mark(&owner, [2], "a").await.unwrap();
    assert_eq!((count(&owner.snapshot()), stored(&kv).await), (1, labels(&owner)));
}

#[tokio::test]
async fn an_owner_and_a_follower_move_on_when_their_member_dies() {
    let mut etcd = Etcd::start_with(3, &[]);
    let kv = EtcdKv::connect(etcd.config().retry_for(Duration::from_secs(60))).await.unwrap();
    let owner = builder().open(kv.clone()).await.unwrap();
    let follower = builder().follow(kv.clone()).await.unwrap();
    etcd.kill(0);
    until(async || mark(&owner, [1], "a").await.is_ok()).await;
    until_equal(&follower, &owner).await;
    assert_eq!(stored(&kv).await, labels(&owner));
}

#[tokio::test]
async fn a_request_that_is_cut_is_unknown_and_the_store_settles_it() {
    let etcd = Etcd::start();
    let proxy = Proxy::to(&etcd).await;
    let kv = impatient(proxy.endpoints()).await;
    proxy.set(Mode::CutsAtMarker);
    assert_matches!(put(&kv, "key", MARKER).await, Err(KvError::OutcomeUnknown(_)));
    assert_eq!(kv.get(b"key").await, Ok(None));

    let owner = builder().open(kv.clone()).await.unwrap();
    assert_matches!(mark(&owner, [1], MARKER).await, Err(Error::Backend(KvError::Unreachable(_))));
    mark(&owner, [2], "whole").await.unwrap();
    assert_eq!((count(&owner.snapshot()), stored(&kv).await), (1, labels(&owner)));
}

#[tokio::test]
async fn a_lost_reply_is_unknown_until_the_server_is_back() {
    let etcd = Etcd::start();
    let (proxy, direct) = (Proxy::to(&etcd).await, connect(&etcd).await);
    let settings = config(proxy.endpoints()).lease_ttl(Duration::from_secs(600));
    let kv = EtcdKv::connect(settings.retry_for(Duration::ZERO)).await.unwrap();
    let owner = builder().open(kv).await.unwrap();
    proxy.set(Mode::DropsReplies);
    let cut = async {
        until(async || stored(&direct).await != labels(&owner)).await;
        proxy.set(Mode::Closed);
    };
    assert_fails!(tokio::join!(mark(&owner, [1], "a"), cut).0, OutcomeUnknown);
    assert_eq!(count(&owner.snapshot()), 0);

    proxy.set(Mode::Open);
    until(async || mark(&owner, [2], "a").await.is_ok()).await;
    assert_eq!((count(&owner.snapshot()), stored(&direct).await), (2, labels(&owner)));
}

#[tokio::test]
async fn a_full_store_is_readable_and_resumes_once_space_is_freed() {
    let etcd = Etcd::start_with(1, &[QUOTA]);
    let kv = connect(&etcd).await;
    let owner = builder().open(kv.clone()).await.unwrap();
    let mut round = 1000;
    let error = loop {
        round += 1;
        let (text, before) = (round.to_string().repeat(25_000), labels(&owner));
        if let Err(error) = mark(&owner, [1], &text).await {
            assert!(labels(&owner) == before);
            break error;
        }
    };
    assert_matches!(error, Error::Backend(KvError::OutOfSpace(_)));
    assert_matches!(mark(&owner, [2], "a").await, Err(Error::Backend(KvError::OutOfSpace(_))));
    assert!(stored(&kv).await == labels(&owner));
    let follower = builder().follow(connect(&etcd).await).await.unwrap();
    assert_eq!(kv.read(KeyRange::prefix("by-dev/toy/")).await.unwrap().len(), 1);

    let mut admin = admin(&etcd).await;
    let physical = etcd_client::CompactionOptions::new().with_physical();
    admin.compact(revision(&etcd).await, Some(physical)).await.unwrap();
    admin.defragment().await.unwrap();
    let mut member = AlarmOptions::new();
    member.with_member(admin.status().await.unwrap().header().unwrap().member_id());
    admin.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await.unwrap();
    mark(&owner, [2], "a").await.unwrap();
    until_equal(&follower, &owner).await;
}

/// Writes that pass etcd's first look at the quota together are applied, and then called refused.
#[tokio::test]
async fn writes_that_cross_the_quota_are_reported_truthfully() {
    let etcd = Etcd::start_with(1, &[QUOTA, "--backend-batch-limit=1"]);
    let (kv, value) = (connect(&etcd).await, "v".repeat(50_000));
    let keys: Vec<_> = (0..100).map(|number| format!("key{number}")).collect();
    let mut results = Vec::new();
    for wave in keys.chunks(70) {
        results.extend(join_all(wave.iter().map(|key| put(&kv, key, &value))).await);
    }
    let held = kv.read(KeyRange::prefix("key")).await.unwrap();
    assert!(!held.is_empty() && held.len() < keys.len());
    for (key, result) in keys.iter().zip(results) {
        let outcome = (held.contains_key(key.as_bytes()), result);
        assert_matches!(outcome, (true, Ok(_)) | (false, Err(KvError::OutOfSpace(_))));
    }

    // Somebody else has written this key, perhaps on top of the very write that is in question.
    let key = held.keys().next().unwrap().clone();
    let overtaken = Txn::new([Write::put(key.clone(), "ours")]).when(Guard::absent(key));
    assert_matches!(kv.commit(overtaken).await, Err(KvError::OutcomeUnknown(_)));
}
