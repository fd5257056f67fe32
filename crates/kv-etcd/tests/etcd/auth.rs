//! Users, passwords and tokens.

use std::fmt::{Debug, Write as _};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use etcd_client::{ConnectOptions, Permission};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber, span};

use crate::support::*;

const PASSWORD: &str = "correct-horse";

/// A server on which `app` may use the default root and nothing else.
async fn guarded(flags: &[&str]) -> Etcd {
    let etcd = Etcd::start_with(1, &[&["--bcrypt-cost=4"], flags].concat());
    let mut admin = admin(&etcd).await;
    for name in ["root", "app"] {
        admin.user_add(name, PASSWORD, None).await.unwrap();
        admin.role_add(name).await.unwrap();
        admin.user_grant_role(name, name).await.unwrap();
    }
    let root_path = Permission::read_write("by-dev/").with_prefix();
    admin.role_grant_permission("app", root_path).await.unwrap();
    admin.auth_enable().await.unwrap();
    etcd
}

async fn log_in(etcd: &Etcd, password: &str) -> Result<EtcdKv, KvError> {
    EtcdKv::connect(config(etcd.endpoints()).user("app", password)).await
}

/// This also voids the user's tokens.
async fn set_password(etcd: &Etcd, password: &str) {
    let options = ConnectOptions::new().with_user("root", PASSWORD);
    let mut root = Client::connect(etcd.endpoints(), Some(options)).await.unwrap();
    root.user_change_password("app", password).await.unwrap();
}

#[tokio::test]
async fn a_role_limited_to_the_root_does_everything_there_and_nothing_elsewhere() {
    let etcd = guarded(&[]).await;
    let kv = log_in(&etcd, PASSWORD).await.unwrap();
    let owner = builder().open(kv.clone()).await.unwrap();
    mark(&owner, 0..4200, "journalled").await.unwrap();
    let follower = builder().follow(kv.clone()).await.unwrap();
    owner.close().await;
    follower.promote().await.unwrap();
    assert_eq!(count(&follower.snapshot()), 4200);
    assert!(kv.scan(Vec::new()).await.unwrap().try_next().await.unwrap().is_some());

    assert_matches!(put(&kv, "other/key", "1").await, Err(KvError::Denied(_)));
    assert_matches!(kv.get(b"other/key").await, Err(KvError::Denied(_)));
    // The first begins where the user may read.
    for range in
        [KeyRange { start: "by-dev/".into(), end: Some("c".into()) }, KeyRange::prefix("other/")]
    {
        assert_matches!(kv.watch(range, Revision(1)).await.err(), Some(KvError::Denied(_)));
    }
    let elsewhere = builder().root("other").open(kv).await;
    assert_matches!(elsewhere, Err(Error::Backend(KvError::Denied(_))));
}

#[tokio::test]
async fn a_wrong_missing_or_changed_password_is_denied() {
    let etcd = guarded(&[]).await;
    assert_matches!(log_in(&etcd, "wrong").await, Err(KvError::Denied(_)));
    assert_matches!(EtcdKv::connect(config(etcd.endpoints())).await, Err(KvError::Denied(_)));

    let owner = builder().open(log_in(&etcd, PASSWORD).await.unwrap()).await.unwrap();
    set_password(&etcd, "changed").await;
    assert_matches!(mark(&owner, [1], "a").await, Err(Error::Backend(KvError::Denied(_))));
    set_password(&etcd, PASSWORD).await;
    mark(&owner, [2], "a").await.unwrap();
    assert_eq!(count(&owner.snapshot()), 1);
}

#[tokio::test]
async fn a_lost_token_is_replaced_for_commits_watches_and_leases() {
    let mut etcd = guarded(&[]).await;
    let kv = log_in(&etcd, PASSWORD).await.unwrap();
    let owner = builder().open(kv.clone()).await.unwrap();
    let follower = builder().follow(log_in(&etcd, PASSWORD).await.unwrap()).await.unwrap();

    set_password(&etcd, PASSWORD).await;
    until_renewed(&etcd).await;
    mark(&owner, [1], "voided").await.unwrap();
    until_equal(&follower, &owner).await;

    restart(&mut etcd);
    until_renewed(&etcd).await;
    mark(&owner, [2], "restarted").await.unwrap();
    until_equal(&follower, &owner).await;

    set_password(&etcd, PASSWORD).await;
    owner.close().await;
    assert_eq!(kv.get(OWNER_KEY.as_bytes()).await, Ok(None));
    follower.promote().await.unwrap();
}

#[tokio::test]
async fn an_expired_token_is_replaced() {
    let etcd = guarded(&["--auth-token-ttl=2"]).await;
    let (writer, watcher) = (log_in(&etcd, PASSWORD).await, log_in(&etcd, PASSWORD).await);
    // Any use would extend the tokens, so their end cannot be polled for.
    tokio::time::sleep(Duration::from_secs(4)).await;
    let written = put(&writer.unwrap(), "by-dev/key", "1").await.unwrap();
    let mut pages = watcher.unwrap().watch(KeyRange::prefix("by-dev/"), Revision(1)).await.unwrap();
    assert_eq!(soon(pages.try_next()).await.unwrap().unwrap().revision(), written);
}

/// Keeps every field of every span and event of one thread.
struct Recorder(ThreadId, Arc<Mutex<String>>);

impl Recorder {
    fn visitor(&self) -> impl FnMut(&Field, &dyn Debug) {
        |_, value| write!(self.1.lock(), "{value:?} ").unwrap()
    }
}

impl Subscriber for Recorder {
    fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        thread::current().id() == self.0
    }

    fn new_span(&self, span: &span::Attributes<'_>) -> span::Id {
        span.record(&mut self.visitor());
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, values: &span::Record<'_>) {
        values.record(&mut self.visitor());
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut self.visitor());
    }

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test]
async fn passwords_are_never_shown() {
    let mut etcd = guarded(&[]).await;
    let log = Arc::<Mutex<String>>::default();
    tracing::subscriber::set_global_default(Recorder(thread::current().id(), log.clone())).unwrap();

    let settings = config(etcd.endpoints()).user("app", PASSWORD).retry_for(Duration::ZERO);
    let in_address = config([format!("http://app:{PASSWORD}@{}", etcd.endpoints()[0])]);
    let kv = EtcdKv::connect(settings.clone()).await.unwrap();
    let owner = builder().open(kv.clone()).await.unwrap();
    let mut errors = vec![
        log_in(&etcd, &format!("{PASSWORD}-not")).await.unwrap_err(),
        EtcdKv::connect(in_address.clone()).await.unwrap_err(),
        put(&kv, "other", "1").await.unwrap_err(),
    ];
    etcd.kill(0);
    errors.push(kv.get(b"by-dev/key").await.unwrap_err());

    let shown = format!("{settings:?} {in_address:?} {kv:?} {owner:?} {errors:?} {}", log.lock());
    assert!(shown.contains("took ownership") && shown.contains("an etcd request failed"));
    assert!(!shown.contains(PASSWORD));
}
