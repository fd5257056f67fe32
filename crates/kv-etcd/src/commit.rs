//! Guarded atomic writes as etcd transactions.

use etcd_client::{Compare, CompareOp, GetOptions, TxnOp};
use segmeta_kv::{Guard, KvError, Limits, Revision, Txn, Write};

use crate::EtcdConfig;
use crate::cluster::{Cluster, revision_of};

/// Covers Raft's envelope and the nested transactions' own.
const ENVELOPE_BYTES: usize = 8 << 10;

/// etcd lets a nested transaction have as many operations as the outer one leaves unused. Half and
/// half holds the most: 4,096 writes by default, still at one revision.
fn nest_size(config: &EtcdConfig) -> usize {
    config.max_txn_ops / 2
}

pub(crate) fn limits(config: &EtcdConfig) -> Limits {
    Limits {
        max_writes: nest_size(config).saturating_pow(2),
        max_bytes: config.max_request_bytes.saturating_sub(ENVELOPE_BYTES),
    }
}

pub(crate) async fn commit(cluster: &Cluster, txn: &Txn) -> Result<Revision, KvError> {
    let config = &cluster.config;
    let sending = cluster.send(config.request_timeout, false, |client| async move {
        // A reply that is too long to read would make an applied write look refused.
        client.kv_client().max_decoding_message_size(usize::MAX).txn(translate(config, txn)).await
    });
    match sending.await {
        Ok(answer) if answer.succeeded() => Ok(revision_of(answer.header())),
        Ok(_) => Err(KvError::GuardFailed),
        // The write that crosses the quota can be applied and reported as refused all the same.
        Err(KvError::OutOfSpace(detail)) => match stored_at(cluster, &txn.writes).await {
            Ok(Some(revision)) => Ok(revision),
            Ok(None) if is_overtaken(cluster, txn).await == Ok(false) => {
                Err(KvError::OutOfSpace(detail))
            }
            _ => Err(KvError::OutcomeUnknown(detail)),
        },
        Err(error) => Err(error),
    }
}

/// The revision at which the store holds all of `writes`, if it does. It reads key by key, since a
/// full etcd 3.4 refuses even transactions that only read.
async fn stored_at(cluster: &Cluster, writes: &[Write]) -> Result<Option<Revision>, KvError> {
    let mut written = None;
    for Write { key, value } in writes.iter().rev() {
        let answer = cluster.get(key, GetOptions::new()).await?;
        let stored = answer.kvs().first();
        if stored.map(|stored| stored.value()) != value.as_deref() {
            return Ok(None);
        }
        written.get_or_insert(
            stored.map_or(revision_of(answer.header()), |stored| {
                Revision(stored.mod_revision() as u64)
            }),
        );
    }
    Ok(written)
}

/// Whether a key that `txn` both tests and writes has moved on. Then `txn` may have been applied,
/// and overwritten before we looked.
async fn is_overtaken(cluster: &Cluster, txn: &Txn) -> Result<bool, KvError> {
    for guard in &txn.guards {
        if let Guard::Value { key, value } = guard
            && txn.writes.iter().any(|write| write.key == *key)
        {
            let answer = cluster.get(key, GetOptions::new()).await?;
            if answer.kvs().first().map(|stored| stored.value()) != value.as_deref() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn translate(config: &EtcdConfig, txn: &Txn) -> etcd_client::Txn {
    let operations = |writes: &[Write]| -> Vec<TxnOp> { writes.iter().map(operation).collect() };
    let nested = |writes| TxnOp::txn(etcd_client::Txn::new().and_then(operations(writes)));
    let all = if txn.writes.len() <= config.max_txn_ops {
        operations(&txn.writes)
    } else {
        txn.writes.chunks(nest_size(config)).map(nested).collect()
    };
    etcd_client::Txn::new()
        .when(txn.guards.iter().map(comparison).collect::<Vec<_>>())
        .and_then(all)
}

fn operation(Write { key, value }: &Write) -> TxnOp {
    match value {
        Some(value) => TxnOp::put(key.as_slice(), value.as_slice(), None),
        None => TxnOp::delete(key.as_slice(), None),
    }
}

fn comparison(guard: &Guard) -> Compare {
    match guard {
        Guard::Value { key, value: Some(value) } => {
            Compare::value(key.as_slice(), CompareOp::Equal, value.as_slice())
        }
        Guard::Value { key, value: None } => Compare::version(key.as_slice(), CompareOp::Equal, 0),
        // Over a range it must hold for every key, and it holds if there is none.
        Guard::Unleased(prefix) => {
            Compare::lease(prefix.as_slice(), CompareOp::Equal, 0).with_prefix()
        }
    }
}
