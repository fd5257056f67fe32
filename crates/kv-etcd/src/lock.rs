//! A lock that is a key with a lease.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};
use futures::future::{self, BoxFuture};
use segmeta_kv::{KeyRange, KvError, Lock, LockWait};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::failure::LEASE_GONE;
use crate::watch::Watch;

/// A dropped lock is released in the background, so even an impatient caller waits this long.
const RELEASE_TIME: Duration = Duration::from_millis(500);
/// A waiter looks again this often, in case its watch has stalled.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub(crate) async fn lock(
    cluster: &Arc<Cluster>,
    key: Vec<u8>,
    wait: LockWait,
) -> Result<Box<dyn Lock>, KvError> {
    // Granted ahead of time, so that a standby needs one write once the lock is free.
    let mut lease = Lease::grant(cluster).await?;
    let mut has_waited = false;
    loop {
        let attempt = match lease.take(&key).await {
            Ok(None) => return Ok(Box::new(lease)),
            Ok(Some(holder)) if wait == LockWait::Refuse && has_waited => {
                Box::new(lease).release().await;
                return Err(KvError::Locked {
                    name: String::from_utf8_lossy(&key).into_owned(),
                    holder,
                });
            }
            Ok(Some(_)) if wait == LockWait::Refuse => {
                timeout(RELEASE_TIME, until_free(cluster, &key)).await.unwrap_or(Ok(()))
            }
            Ok(Some(_)) => until_free(cluster, &key).await,
            Err(error) if is_lease_gone(&error) => {
                Lease::grant(cluster).await.map(|new| lease = new)
            }
            Err(error) => Err(error),
        };
        has_waited = true;
        match attempt {
            // A standby outlasts an outage.
            Err(KvError::Unreachable(_)) if wait == LockWait::UntilFree => sleep(LOOK_AGAIN).await,
            // The watch fell behind, and a new look makes up for it.
            Err(KvError::Compacted) => {}
            attempt => attempt?,
        }
    }
}

async fn until_free(cluster: &Cluster, key: &[u8]) -> Result<(), KvError> {
    // Opened before the look, so that no release falls between them.
    let mut watch = Watch::open(cluster, &KeyRange::key(key), None).await?;
    while cluster.get(key, GetOptions::new()).await?.kvs().iter().any(|held| held.lease() != 0) {
        if let Ok(changed) = timeout(LOOK_AGAIN, watch.next()).await {
            return changed.map(drop);
        }
    }
    Ok(())
}

fn is_lease_gone(error: &KvError) -> bool {
    matches!(error, KvError::Failed(text) if text == LEASE_GONE)
}

/// A lease that is renewed until it is released or dropped.
struct Lease {
    cluster: Arc<Cluster>,
    /// `None` once it is revoked.
    id: Option<i64>,
    expired: watch::Receiver<bool>,
    renewal: JoinHandle<()>,
    runtime: tokio::runtime::Handle,
}

impl Lease {
    async fn grant(cluster: &Arc<Cluster>) -> Result<Self, KvError> {
        let seconds = cluster.config.lease_ttl.as_secs().clamp(1, u64::from(u32::MAX)) as i64;
        // A second grant only leaves an unused lease to expire.
        let granted = cluster
            .read(|mut client| async move { client.lease_grant(seconds, None).await })
            .await?;
        let (expiry, expired) = watch::channel(false);
        // etcd raises a time to live that is shorter than its elections.
        let interval = Duration::from_secs(granted.ttl().max(1) as u64) / 4;
        let renewal = tokio::spawn(renew(cluster.clone(), granted.id(), interval, expiry));
        Ok(Self {
            cluster: cluster.clone(),
            id: Some(granted.id()),
            expired,
            renewal,
            runtime: tokio::runtime::Handle::current(),
        })
    }

    /// Takes `key` under this lease, or says who has it.
    async fn take(&self, key: &[u8]) -> Result<Option<String>, KvError> {
        let id = self.id.unwrap_or_default();
        let host = std::fs::read_to_string("/etc/hostname").unwrap_or_default();
        let holder = format!("process {} on {:?}", std::process::id(), host.trim());
        // A key without a lease is a copy that some restore made, and belongs to nobody.
        let txn = Txn::new()
            .when([Compare::lease(key, CompareOp::Equal, 0)])
            .and_then([TxnOp::put(key, holder, Some(PutOptions::new().with_lease(id)))])
            .or_else([TxnOp::get(key, None)]);
        let txn = &txn;
        let answer =
            self.cluster.read(|mut client| async move { client.txn(txn.clone()).await }).await?;
        // An earlier sending of this request may have taken it.
        Ok(answer.op_responses().into_iter().find_map(|response| match response {
            etcd_client::TxnOpResponse::Get(found) => {
                found.kvs().iter().find(|held| held.lease() != id).map(|held| {
                    String::from_utf8_lossy(held.value()).replace(char::is_control, " ")
                })
            }
            _ => None,
        }))
    }
}

/// Only etcd's word ends it. Through an outage the lease may well survive, as a new leader renews all.
async fn renew(cluster: Arc<Cluster>, id: i64, interval: Duration, expiry: watch::Sender<bool>) {
    loop {
        sleep(interval).await;
        let renewing = cluster.send(interval, true, |mut client| async move {
            client.lease_keep_alive(id).await.map(drop)
        });
        match renewing.await {
            Ok(()) => {}
            Err(error) if is_lease_gone(&error) => break,
            Err(error) => tracing::warn!(%error, "could not renew the lock's lease"),
        }
    }
    expiry.send_replace(true);
}

async fn revoke(cluster: Arc<Cluster>, id: i64) {
    // If this fails, the lease runs out by itself.
    let _ = cluster.read(|mut client| async move { client.lease_revoke(id).await }).await;
}

#[async_trait]
impl Lock for Lease {
    fn lost(&self) -> BoxFuture<'static, ()> {
        let mut expired = self.expired.clone();
        Box::pin(async move {
            if expired.wait_for(|expired| *expired).await.is_err() {
                // Released, not lost.
                future::pending::<()>().await;
            }
        })
    }

    async fn release(mut self: Box<Self>) {
        self.renewal.abort();
        if let Some(id) = self.id {
            revoke(self.cluster.clone(), id).await;
            self.id = None;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewal.abort();
        if let Some(id) = self.id {
            self.runtime.spawn(revoke(self.cluster.clone(), id));
        }
    }
}
